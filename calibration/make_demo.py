"""Makes the `demo` source: `sentences.txt` spoken by three Piper voices that were trained on public-domain audio.

    pip install '.[voices]' && python calibration/make_demo.py

Piper draws noise that cannot be seeded, so each run gives slightly different audio.
"""

import csv
from pathlib import Path

import av
import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice

HERE = Path(__file__).parent
VOICES = {
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "john": "en/en_US/john/medium/en_US-john-medium.onnx",
    "cori": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}
CALIBRATION_CLIPS = 16
BIT_RATE = 24_000  # keeps the set under 3 MB


def load_voice(path: str) -> PiperVoice:
    model, config = (hf_hub_download("rhasspy/piper-voices", name) for name in (path, f"{path}.json"))
    return PiperVoice.load(model, config)


def speak(voice: PiperVoice, sentence: str, path: Path) -> None:
    samples = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(sentence)])
    frame = av.AudioFrame.from_ndarray(0.7 * samples[None].astype(np.float32), format="flt", layout="mono")
    frame.sample_rate = voice.config.sample_rate
    with av.open(path, "w") as container:
        stream = container.add_stream("libopus", rate=16_000, layout="mono", bit_rate=BIT_RATE)
        assert isinstance(stream, av.AudioStream)
        container.mux([*stream.encode(frame), *stream.encode(None)])


def main() -> None:
    voices = [(name, load_voice(path)) for name, path in VOICES.items()]
    sentences = list(enumerate((HERE / "sentences.txt").read_text(encoding="utf-8").splitlines()))
    for part, chosen in (("calibration", sentences[:CALIBRATION_CLIPS]), ("evaluation", sentences[CALIBRATION_CLIPS:])):
        folder = HERE / "demo" / part
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "metadata.csv").open("w", encoding="utf-8", newline="") as file:
            table = csv.writer(file, lineterminator="\n")
            table.writerow(["file_name", "transcription", "speaker", "language"])
            for index, sentence in chosen:
                speaker, voice = voices[index % len(voices)]
                name = f"{index:02}-{speaker}.opus"
                speak(voice, sentence, folder / name)
                table.writerow([name, sentence, speaker, "en"])


if __name__ == "__main__":
    main()
