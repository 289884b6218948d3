"""The `profile` job: why is this model so slow?"""

from collections.abc import Sequence

from whisperq.checkpoint.locate import full_name
from whisperq.diagnose.profile import Profile, compare_profiles, profile_in_turns
from whisperq.errors import InputError, check_positive
from whisperq.options import AudioOptions, PathLike, Placement, listed
from whisperq.system.gpu import check_torch_device, default_device, gpu_name
from whisperq.system.machine import cpu_name, default_threads


def profile(
    *models: PathLike | Sequence[PathLike],
    text: str | None = None,
    audio: PathLike | None = None,
    language: str | None = None,
    max_tokens: int = 200,
    device: str | None = None,
    threads: int | None = None,
    channel: int | None = None,
    track: int | None = None,
) -> Profile:
    """Profiles any transformers encoder-decoders on one input. They take turns, and each time is a median."""
    check_positive(max_tokens=max_tokens)
    Placement(threads=threads)  # for its refusals
    named, heard = [full_name(model) for model in listed(models)], AudioOptions(channel=channel, track=track)
    if not named or (text is not None and audio is not None):
        raise InputError("Give at least one model, and either --text or --audio.")
    if audio is None and (channel, track) != (None, None):
        raise InputError("--channel and --track choose within the file of --audio. Give that, or drop them.")

    import torch

    from whisperq.diagnose.generation import Generator, hears_audio

    for model in named:
        if (text if hears_audio(model) else audio) is not None:
            wanted, given = ("--text", "--audio") if text is None else ("--audio", "--text")
            raise InputError(f"{model} takes {wanted}, not {given}.")
    device, threads = device or default_device(timed=True), threads or default_threads()
    check_torch_device(device)
    torch.set_num_threads(threads)
    generators = [Generator(model, text, audio, language, device, heard) for model in named]
    profiles = tuple(profile_in_turns(list(map(str, named)), generators, max_tokens))
    fastest = min(profiles, key=lambda found: found.total_ms)
    hardware = gpu_name(device) if device.startswith("cuda") else f"{cpu_name()}, {threads} thread(s)"
    comparisons = tuple(compare_profiles(found, fastest) for found in profiles if found is not fastest)
    return Profile(hardware=str(hardware) if device != "mps" else device, models=profiles, comparisons=comparisons)
