"""Watching any transformers encoder-decoder generate, token by token."""

import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from whisperq.audio.cautions import warn
from whisperq.audio.decode import Reading
from whisperq.audio.waveform import SAMPLE_RATE, WINDOW_SAMPLES, Floats
from whisperq.checkpoint import open_checkpoint, read_config
from whisperq.checkpoint.locate import locate
from whisperq.errors import InputError, first_line
from whisperq.options import AudioOptions, PathLike
from whisperq.runtimes.torch.steps import wait_for
from whisperq.runtimes.transformers.engine import quiet_libraries
from whisperq.system.files import sample_clip
from whisperq.system.progress import log

DEFAULT_TEXT = (
    "translate English to German: The ferry left the harbor before sunrise, and most of the passengers slept."
)


@dataclass(frozen=True)
class Trace:
    tokens: list[int]  # generated, with the end token if it came
    encoder_s: float
    steps_s: list[float]  # one for each token
    work: list[int]  # multiplications in the decoder's linear layers, for each token; empty unless counted


def hears_audio(model: PathLike) -> bool:
    """Reads only the config, and refuses what cannot be profiled."""
    config = read_config(model, locate(model, config_only=True)[0])
    kind, auto = config.get("model_type"), transformers.models.auto.modeling_auto
    if config.get("quantization_config") or (Path(model) / "encoder.onnx").exists():
        raise InputError(f"transformers would not run {model} on real kernels. Time it with whisperq evaluate.")
    if kind not in (*auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES, *auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES):
        raise InputError(
            f"{model} ({kind}) is not an encoder-decoder that transformers knows. Give one such as Whisper or T5."
        )
    return kind in auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES


def _first_window(path: Path, heard: AudioOptions) -> Floats:
    reading, kept, samples = Reading(path, channel=heard.channel, track=heard.track), [], 0
    for piece in reading:  # to the end, where its warnings are known
        if samples < WINDOW_SAMPLES:
            kept.append(piece)
        samples += len(piece)
    warn(reading.cautions, path, path)
    if samples > WINDOW_SAMPLES:
        log.warning("Profiling the first 30 s of %s.", path)
    return np.concatenate(kept)[:WINDOW_SAMPLES]


class Generator:
    """Greedy generation, in float32 on a CPU. Other settings, the cache among them, are the checkpoint's own."""

    def __init__(
        self,
        model: PathLike,
        text: str | None,
        audio: PathLike | None,
        language: str | None,
        device: str,
        heard: AudioOptions | None = None,
    ) -> None:
        self._device = torch.device(device)
        speech, self._prefix = hears_audio(model), {}
        samples = _first_window(Path(audio or sample_clip()), heard or AudioOptions()) if speech else None
        auto = transformers.AutoModelForSpeechSeq2Seq if speech else transformers.AutoModelForSeq2SeqLM
        safely = {"trust_remote_code": False}
        try:
            with quiet_libraries():
                dtype = torch.float32 if device == "cpu" else "auto"
                self.model = auto.from_pretrained(model, dtype=dtype, **safely).to(device).eval()
                self._tokenizer = transformers.AutoTokenizer.from_pretrained(model, **safely)
                if samples is None:
                    inputs = self._tokenizer(text or DEFAULT_TEXT, return_tensors="pt", return_token_type_ids=False)
                else:
                    extract = transformers.AutoFeatureExtractor.from_pretrained(model, **safely)
                    inputs = extract(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        except Exception as error:  # a missing file, a missing package, or the Hub
            raise InputError(
                f"transformers cannot load {model} ({first_line(error)}). It needs weights and a tokenizer."
            ) from error
        self._inputs = {
            name: value.to(device, self.model.dtype if value.is_floating_point() else None)
            for name, value in inputs.items()
        }
        config = self.model.config
        positions = getattr(config, "max_target_positions", None) or getattr(config, "max_position_embeddings", None)
        if samples is None and positions and (length := self._inputs["input_ids"].shape[1]) > positions:
            raise InputError(f"The text is {length} tokens, and {model} takes {positions}. Shorten --text.")
        if config.model_type == "whisper":
            self._prefix = {"decoder_input_ids": self._whisper_prefix(model, language)}
        self.room = positions and positions - (self._prefix["decoder_input_ids"].shape[1] if self._prefix else 1)

    def _whisper_prefix(self, model: PathLike, language: str | None) -> torch.Tensor:
        vocabulary = open_checkpoint(model).vocabulary
        code = vocabulary.language(language)
        if code is None:
            start = torch.tensor([[vocabulary.start]], device=self._device)
            logits = self.model(**self._inputs, decoder_input_ids=start).logits[0, -1]
            code = max(vocabulary.languages, key=lambda name: logits[vocabulary.languages[name]].item())
        return torch.tensor([vocabulary.prefix(code)], device=self._device)

    def text_of(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)).strip()

    def ended(self, tokens: list[int]) -> bool:
        ends = self.model.generation_config.eos_token_id
        return tokens[-1] in (ends if isinstance(ends, list) else [ends])

    @torch.no_grad()
    def run(self, max_tokens: int, count_work: bool = False, **settings: Any) -> Trace:
        clock, work, encoder = [self._now()], [0], self.model.get_encoder()

        def mark(sequences: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            clock.append(self._now())
            work.append(0)
            return torch.zeros(len(sequences), dtype=torch.bool, device=sequences.device)

        def count(layer: Any, inputs: tuple[torch.Tensor, ...]) -> None:
            work[-1] += inputs[0].numel() * layer.out_features

        encoded = encoder(**self._inputs, return_dict=True)
        clock.append(self._now())
        layers = [layer for layer in self.model.get_decoder().modules() if isinstance(layer, torch.nn.Linear)]
        hooks = [layer.register_forward_pre_hook(count) for layer in layers if count_work]
        mask = {name: value for name, value in self._inputs.items() if name == "attention_mask"}
        greedy = {"num_beams": 1, "do_sample": False, "num_return_sequences": 1, "return_dict_in_generate": False}
        with quiet_libraries():
            # The generic loop: Whisper's own wrapper may decode a window twice. A forced end would hide the limit.
            sequence = transformers.GenerationMixin.generate(
                self.model,
                encoder_outputs=encoded,
                max_new_tokens=max_tokens,
                forced_eos_token_id=None,
                stopping_criteria=transformers.StoppingCriteriaList([mark]),
                **mask | self._prefix | greedy | settings,
            )[0]
        for hook in hooks:
            hook.remove()
        encoder_s, *steps = (after - before for before, after in pairwise(clock))
        return Trace(sequence[-len(steps) :].tolist(), encoder_s, steps, work[:-1] if count_work else [])

    def _now(self) -> float:
        wait_for(self._device)
        return time.perf_counter()
