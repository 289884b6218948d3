"""`--current SPEC`: what the user runs today, as a variant."""

import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from whisperq.audio.decode import load_audio
from whisperq.audio.waveform import SAMPLE_RATE
from whisperq.decoding.techniques import Techniques
from whisperq.errors import InputError, WhisperqError, first_line, missing_extra
from whisperq.evaluation import worker
from whisperq.evaluation.plan import LOCAL_SETTINGS, SERVER_SETTINGS, check_settings, is_url, split_settings
from whisperq.options import PathLike, Placement, typed_as
from whisperq.runtimes import Endpoint, Variant, find_model, place, runtime_of
from whisperq.runtimes.external import ExternalRuntime
from whisperq.runtimes.loading import find_external
from whisperq.runtimes.placing import choose_runtime
from whisperq.runtimes.process.parent import WorkerProcess
from whisperq.system.files import shipped
from whisperq.system.gpu import check_card, gpu_name
from whisperq.system.machine import default_threads

CURRENT = "current"
_SWITCHES = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_EXPECTED = {bool: "true or false", int: "a whole number", float: "a number"}


def place_current(spec: PathLike, placement: Placement, base_model: PathLike | None, batch_size: int) -> Variant:
    """The run's threads apply to it. So does the run's device, where the spec names none and it can use that one."""
    with _blamed("--current"):
        model, settings = split_settings(spec)
        if not model:
            raise InputError("It names no model. Give a model, a CTranslate2 folder, a ggml file or a URL.")
        if is_url(model):
            given = _typed("A server", settings, dict.fromkeys(SERVER_SETTINGS, str))
            variant = place(
                Variant(Endpoint.parse(str(model), given.get("served-model"), given.get("key-env"))), placement
            )
        elif found := find_external(model):
            variant = _place_external(str(model), *found, settings, placement)
        else:
            variant = _place_checkpoint(model, base_model, settings, placement, batch_size)
    return replace(variant, batch_size=batch_size, label=CURRENT, candidate=False, current=True)


def check_runs(variant: Variant, prompt: str | None = None) -> None:
    """Loads it in a worker, and has it transcribe a second of speech. Silence might never reach the model."""
    speech = load_audio(min((shipped("calibration") / "demo" / "evaluation").glob("*.opus")))[:SAMPLE_RATE]
    with _blamed(f"--current {variant.model.name} cannot run"):
        runtime_of(variant).prepare(variant)
        with closing(WorkerProcess.of_module("it", worker)) as process:
            process.ask(worker.to_message(variant) | {"probing": True})
            process.ask({"languages": [None], "batch_size": 1, "concurrency": None, "prompt": prompt}, [speech])


def _place_external(
    name: str, runtime: ExternalRuntime, path: Path, settings: Mapping[str, str], placement: Placement
) -> Variant:
    given = _typed(runtime.kind, settings, {**runtime.settings, "device": str})
    if not runtime.is_installed():
        raise missing_extra(runtime.extra, runtime.kind, runtime.packages[0])
    if (device := given.pop("device", None)) is None:
        device = _usable(placement.device or ("cuda" if gpu_name() else "cpu"), runtime.devices)
    elif device.partition(":")[0] not in runtime.devices:
        able = " or ".join(f",device={each}" for each in runtime.devices)
        raise InputError(f"{runtime.name} cannot use the device '{device}' here. Write {able}.")
    check_card(device)
    return Variant(runtime.read(name, path, given), runtime.name, device, placement.threads or default_threads())


def _place_checkpoint(
    model: PathLike, base_model: PathLike | None, settings: Mapping[str, str], placement: Placement, batch_size: int
) -> Variant:
    given = _typed("A checkpoint", settings, _checkpoint_settings())
    options = {key.replace("-", "_"): value for key, value in given.items()}
    techniques = Techniques(**{name: value for name, value in options.items() if hasattr(Techniques, name)})
    variant = Variant(find_model(model, base_model), given.get("runtime", ""), quantization=given.get("quantization"))
    variant = replace(variant, batch_size=batch_size, techniques=techniques)
    placement = replace(placement, device=given.get("device", placement.device))
    runtime = choose_runtime(variant, placement)
    if placement.device and "device" not in given:
        placement = replace(placement, device=_usable(placement.device, runtime.devices))
    return place(replace(variant, runtime=runtime.name), placement)


def _checkpoint_settings() -> dict[str, type]:
    kinds: dict[str, Any] = {each.name.replace("_", "-"): typed_as(each) for each in Techniques.options()}
    return dict.fromkeys((*LOCAL_SETTINGS, "device"), str) | kinds


def _usable(device: str, kinds: tuple[str, ...]) -> str:
    return device if device.partition(":")[0] in kinds else kinds[0]


def _typed(kind: str, settings: Mapping[str, str], types: Mapping[str, type]) -> dict[str, Any]:
    check_settings(kind, settings, types)
    values = {}
    for key, text in settings.items():
        if not text:
            raise InputError(f"The setting '{key}' has no value. Give it one, or drop it.")
        try:
            values[key] = _SWITCHES[text.lower()] if types[key] is bool else types[key](text)
        except (KeyError, ValueError):
            raise InputError(f"{key} must be {_EXPECTED[types[key]]}, not '{text}'.") from None
    return values


@contextmanager
def _blamed(lead: str) -> Iterator[None]:
    """The messages of the rooms below speak of the run's flags, which are settings here."""
    try:
        yield
    except WhisperqError as error:
        message = re.sub(r"(?<!\S)--(device|runtime) ", r",\1=", str(error))
        message = re.sub(rf"(?<!\S)--({'|'.join(_checkpoint_settings())})(?![\w-])", r"\1", message)
        raise InputError(f"{lead}: {message}") from error
    except OSError as error:
        raise InputError(f"{lead}: {first_line(error)}. Check that its files are there, and can be read.") from error
