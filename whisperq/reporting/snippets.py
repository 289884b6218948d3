"""The code on a model card. `where` is a repository and perhaps a revision, as Python arguments."""

from dataclasses import dataclass

from whisperq.checkpoint import Checkpoint

_DOWNLOAD = "from huggingface_hub import snapshot_download"
_READ = """\
with wave.open("speech.wav") as file:  # 16 kHz, mono, 16-bit, and at most 30 s
    audio = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768"""

WHISPERQ = f"""\
import whisperq
{_DOWNLOAD}

model = whisperq.load(snapshot_download({{where}}))
print(model.transcribe("speech.wav").text)
"""

TRANSFORMERS = f"""\
import wave

import numpy as np
import torch
from transformers import AutoProcessor, CompressedTensorsConfig, WhisperForConditionalGeneration

processor = AutoProcessor.from_pretrained({{where}})
model = WhisperForConditionalGeneration.from_pretrained(
    {{where}}, dtype=torch.float32, quantization_config=CompressedTensorsConfig(dequantize=True)
)
{_READ}
features = processor(audio, sampling_rate=16_000, return_tensors="pt").input_features
print(processor.batch_decode(model.generate(features), skip_special_tokens=True)[0])
"""

_FASTER_WHISPER = f"""\
from faster_whisper import WhisperModel
{_DOWNLOAD}

model = WhisperModel(snapshot_download({{where}}), compute_type="{{precision}}")
segments, _ = model.transcribe("speech.wav", word_timestamps=True)
print("".join(segment.text for segment in segments))
"""

_PYWHISPERCPP = f"""\
{_DOWNLOAD}
from pywhispercpp.model import Model

model = Model(snapshot_download({{where}}) + {{file!r}})  # the same file goes to whisper-cli -m
print(" ".join(segment.text for segment in model.transcribe("speech.wav", language="{{language}}")))
"""

_EXECUTORCH = f"""\
import wave

import numpy as np
import torch
from executorch.runtime import Runtime
{_DOWNLOAD}
from tokenizers import Tokenizer

folder = snapshot_download({{where}})
preprocessor = Runtime.get().load_program(folder + "/whisper_preprocessor.pte")
program = Runtime.get().load_program(folder + {{file!r}})
encoder, decoder = program.load_method("encoder"), program.load_method("text_decoder")
{_READ}
features = preprocessor.load_method("forward").execute([torch.tensor(audio, dtype=torch.float32)])[0]
hidden = encoder.execute([features])[0]
tokens = {{prefix}}  # the start, and no timestamps, for {{language}}
for position in range({{last}}):
    logits = decoder.execute([torch.tensor([[tokens[position]]]), hidden, torch.tensor([position])])[0]
    if position == len(tokens) - 1:
        tokens.append(int(logits.argmax()))
        if tokens[-1] == {{end}}:
            break
print(Tokenizer.from_file(folder + "/tokenizer.json").decode(tokens))
"""


@dataclass(frozen=True)
class Target:
    library: str  # as the Hub names it
    client: str
    template: str

    def snippet(self, where: str, model: Checkpoint) -> str:
        vocabulary = model.vocabulary
        language = vocabulary.default_language or "en"
        return self.template.format(
            where=where,
            file=f"/{model.weight_files[0].name}",
            precision="float32" if model.scheme == "float" else "int8",
            language=language,
            prefix=vocabulary.prefix(language),
            last=model.shape.text_positions - 1,
            end=vocabulary.end,
        )


TARGETS = {
    "ctranslate2": Target("ctranslate2", "faster-whisper", _FASTER_WHISPER),
    "ggml": Target("whisper.cpp", "whisper.cpp, through pywhispercpp", _PYWHISPERCPP),
    "executorch": Target("executorch", "ExecuTorch alone, making the calls that an app would", _EXECUTORCH),
}
