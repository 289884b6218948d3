"""What `--vad` does to sounds with no speech, and to speech, beside faster-whisper with and without its own filter.

python -m benchmarks.voice FLOAT_MODEL MODEL [--noise FILE...] [--data SRC]... [--ring SRC]... [--limit N]

Targets with --vad: no text on ring tones, noise and silence, and a ring tone before a clip changes no language.
The tones and knocks are synthetic. Nothing is timed.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

import whisperq
from benchmarks.accuracy import error_change
from benchmarks.peer_models import ctranslate2_model
from whisperq.audio.decode import load_audio
from whisperq.audio.degrade import through_phone
from whisperq.audio.waveform import SAMPLE_RATE, Floats
from whisperq.checkpoint import open_checkpoint
from whisperq.data.clip import Clip
from whisperq.data.selection import selecting
from whisperq.reporting.markdown import table
from whisperq.system.machine import package_versions
from whisperq.system.tables import Table

# (audio, language or None) -> (text, language)
Program = Callable[[Floats, str | None], tuple[str, str | None]]

SECONDS = 40  # of each sound, so that it takes two windows
RINGING = 12  # seconds before a clip
# (frequencies in Hz, seconds on and off by turns)
TONES = {
    "German ring": ((425,), (1, 4)),
    "American ring": ((440, 480), (2, 4)),
    "British ring": ((400, 450), (0.4, 0.2, 0.4, 2)),
    "busy": ((480, 620), (0.5, 0.5)),
    "keypad": ((770, 1336), (0.15, 0.25)),
}


def tone(name: str, seconds: float) -> Floats:
    frequencies, cadence = TONES[name]
    times = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    on = np.searchsorted(np.cumsum(cadence), times % sum(cadence), "right") % 2 == 0
    return np.asarray(0.15 * on * sum(np.sin(2 * np.pi * each * times) for each in frequencies), np.float32)


def knock() -> Floats:
    times = np.arange(SAMPLE_RATE // 5) / SAMPLE_RATE
    wood = np.sin(2 * np.pi * 180 * times) + np.random.default_rng(0).standard_normal(len(times)) / 3
    return np.asarray(0.5 * wood * np.exp(-40 * times), np.float32)


def sounds(noises: Sequence[Path]) -> Iterator[tuple[str, Floats]]:
    """(kind, audio)"""
    size = SECONDS * SAMPLE_RATE
    white = np.random.default_rng(0).standard_normal(size, np.float32)
    for name in TONES:
        yield "tones", tone(name, SECONDS)
        yield "tones", through_phone(tone(name, SECONDS) + white / np.float32(300))
    for gap in (1, 7):
        yield "knocks", np.resize(np.pad(knock(), (gap * SAMPLE_RATE, 0)), size) + white / np.float32(1000)
    for level in (0, 0.001, 0.03, 0.3):
        yield "silence and white noise", white * np.float32(level)
    for audio in map(load_audio, noises):
        yield from (("recorded noise", audio[start : start + size]) for start in range(0, len(audio), size))


def programs(arguments: argparse.Namespace) -> dict[str, tuple[Program, Program]]:
    """Each without its filter, and with it."""
    from faster_whisper import WhisperModel

    folder = ctranslate2_model(open_checkpoint(arguments.float_model))
    peer = WhisperModel(str(folder), "cpu", compute_type="int8", cpu_threads=arguments.threads)

    def ours(vad: bool) -> Program:
        model = whisperq.load(arguments.model, threads=arguments.threads, vad=vad)

        def run(audio: Floats, language: str | None) -> tuple[str, str | None]:
            result = model.transcribe(audio, language)
            return result.text, result.language

        return run

    def theirs(vad: bool) -> Program:
        def run(audio: Floats, language: str | None) -> tuple[str, str | None]:
            segments, facts = peer.transcribe(audio, language, beam_size=1, temperature=0, vad_filter=vad)
            return "".join(segment.text for segment in segments), facts.language

        return run

    return {"whisperq": (ours(False), ours(True)), "faster-whisper": (theirs(False), theirs(True))}


def invented(pairs: dict[str, tuple[Program, Program]], noises: Sequence[Path]) -> Table:
    kinds: dict[str, list[Floats]] = {}
    for kind, audio in sounds(noises):
        kinds.setdefault(kind, []).append(audio)
    runs = [run for pair in pairs.values() for run in pair]
    rows = [
        [kind, str(len(audios)), *(str(sum(bool(run(each, None)[0].strip()) for each in audios)) for run in runs)]
        for kind, audios in kinds.items()
    ]
    return Table(["got text", "recordings", *(name + vad for name in pairs for vad in ("", ", filtered"))], rows)


def errors(pairs: dict[str, tuple[Program, Program]], clips: Sequence[Clip], rung: bool) -> Table:
    """After a ring, the language is detected."""
    lead = tone("German ring", RINGING * rung)
    rows = []
    for name, pair in pairs.items():
        heard = [
            [run(np.concatenate([lead, clip.audio()]), None if rung else clip.language) for clip in clips]
            for run in pair
        ]
        wrong = (sum(found != clip.language for (_, found), clip in zip(part, clips, strict=True)) for part in heard)
        texts = ([text for text, _ in part] for part in heard)
        rows.append([name, *error_change(clips, *texts), " and ".join(map(str, wrong)) if rung else "given"])
    return Table(["program", "WER %", "filtered", "change, points", "wrong languages"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("float_model")
    parser.add_argument("model")
    parser.add_argument("--noise", type=Path, nargs="+", help="recordings with no speech; the tones are run with them")
    parser.add_argument("--data", action="append", default=[], help="transcribed speech that names its language")
    parser.add_argument("--ring", action="append", default=[], help=f"the same, to follow {RINGING} s of ringing")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    pairs = programs(arguments)
    if arguments.noise:
        print(f"{table(invented(pairs, arguments.noise))}\n", flush=True)
    with selecting() as select:
        for source, rung in [*((each, False) for each in arguments.data), *((each, True) for each in arguments.ring)]:
            clips = select.evaluation(source, arguments.limit).clips
            title = f"{Path(source).name}, {len(clips)} clips{', after ringing' * rung}"
            print(f"{title}\n\n{table(errors(pairs, clips, rung))}\n", flush=True)
    print(package_versions("faster-whisper"))


if __name__ == "__main__":
    main()
