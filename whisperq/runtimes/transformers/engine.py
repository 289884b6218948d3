"""transformers' generic loop, under our token rules."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from io import StringIO
from typing import Any

import torch
import transformers

from whisperq.audio.waveform import SAMPLE_RATE
from whisperq.checkpoint import FLOAT, Checkpoint
from whisperq.decoding import Decoded, Engine, Execution, Kernels, Options, Rules, Stopwatch, Window
from whisperq.decoding.rules import seed_of
from whisperq.runtimes.transformers.listener import Listener
from whisperq.runtimes.variant import Variant
from whisperq.system.machine import peak_memory_bytes


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """transformers and compressed-tensors draw bars and log to standard output, where our results go."""
    names = "transformers", "torch.fx", "torch.utils._pytree"
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def load_pretrained(checkpoint: Checkpoint, dtype: torch.dtype, decoder_only: bool = False) -> Any:
    with quiet_libraries():
        extra: dict[str, Any] = {"tie_word_embeddings": checkpoint.weights.tied}
        if checkpoint.scheme != FLOAT:  # left compressed, the layers crash in `generate`
            extra["quantization_config"] = transformers.CompressedTensorsConfig(dequantize=True)
        kind = transformers.WhisperForCausalLM if decoder_only else transformers.WhisperForConditionalGeneration
        model = kind.from_pretrained(checkpoint.folder, dtype=dtype, **extra)
    for weights in (*model.parameters(), *model.buffers()):  # they may be mapped from a file that is then written over
        weights.data = weights.data.clone()
    return model.eval()


class TransformersEngine(Engine):
    def __init__(self, variant: Variant) -> None:
        checkpoint, native = variant.checkpoint, variant.scheme == FLOAT
        torch.set_num_threads(variant.threads)
        self.device = variant.device
        self.dtype = torch.float32 if variant.device == "cpu" else torch.float16
        self._checkpoint, self._beams = checkpoint, variant.beams
        self._features = transformers.WhisperFeatureExtractor(feature_size=checkpoint.shape.mels)
        self.model = load_pretrained(checkpoint, self.dtype).to(self.device)
        # Only the token rules: beams or sampling saved with a checkpoint would make this a different decoder.
        keys = ["decoder_start_token_id", "eos_token_id", "pad_token_id", "no_timestamps_token_id", "lang_to_id"]
        keys += ["suppress_tokens", "begin_suppress_tokens", "max_initial_timestamp_index"]
        saved = {"max_initial_timestamp_index": 50} | checkpoint.vocabulary.generation_config
        self.model.generation_config = transformers.GenerationConfig(
            **{key: saved[key] for key in keys if saved.get(key)}
        )
        precision = str(self.dtype).removeprefix("torch.")
        deviations = () if native else (f"quantized layers computed in {precision}",)
        kernels: Kernels = "native" if native else "emulated"
        self.execution = Execution("transformers", variant.device, checkpoint.scheme, kernels, deviations)

    def peak_memory_bytes(self) -> int | None:
        return peak_memory_bytes() if self.device == "cpu" else int(torch.cuda.max_memory_reserved(self.device))

    @torch.inference_mode()
    def decode(self, windows: Sequence[Window], options: Options, watch: Stopwatch) -> list[Decoded]:
        with watch.stage("features"):
            batch = self._features([window.audio for window in windows], sampling_rate=SAMPLE_RATE, return_tensors="pt")
            features = batch.input_features.to(self.device, self.dtype)
        with watch.stage("encoder"):
            encoded = self.model.get_encoder()(features)
            if self.device != "cpu":
                torch.cuda.synchronize(self.device)
        with watch.stage("decoder"), quiet_libraries():
            listener = Listener(self.model, self._checkpoint, encoded.last_hidden_state)  # beams will repeat its rows
            heard = listener.first_impressions(windows, options)
            languages = [window.language_given(own.get("detected")) for window, own in zip(windows, heard, strict=True)]
            windows = [replace(window, language=code) for window, code in zip(windows, languages, strict=True)]
            results = self.generate(encoded, features, windows, options)
            if options.scores or options.words:
                results = [listener.review(row, windows[row], result, options) for row, result in enumerate(results)]
            return [replace(result, **own) for result, own in zip(results, heard, strict=True)]

    def generate(self, encoded: Any, features: Any, windows: Sequence[Window], options: Options) -> list[Decoded]:
        return self.run_generate(encoded, windows, options)[0]

    def run_generate(
        self, encoded: Any, windows: Sequence[Window], options: Options, **extra: Any
    ) -> tuple[list[Decoded], Any, int]:
        """(results, transformers' own output, the prefix's length)"""
        vocabulary, model = self._checkpoint.vocabulary, self.model
        languages, positions = [str(window.language) for window in windows], self._checkpoint.shape.text_positions
        rules = Rules(vocabulary, positions, options, windows[0])
        prefix = torch.tensor(list(map(rules.prefix, windows, languages)), device=self.device)
        begin = prefix.shape[1]

        def stop(sequences: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            # It keeps nothing, since assisted generation also asks it about tokens that are then rejected.
            rows = sequences[:, begin:].tolist()
            return torch.tensor([bool(row and rules.ending(row, len(row) - 1)) for row in rows], device=self.device)

        def draw(sequences: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            drawn = list(map(rules.draw, logits.float().cpu().numpy(), sequences[:, begin:].tolist(), seeds))
            return torch.full_like(logits, -torch.inf).scatter(1, sequences.new_tensor(drawn)[:, None], 0)

        def mask(sequences: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            masked = logits.float().cpu().numpy().copy()
            for row, tokens in zip(masked, sequences[:, begin:].tolist(), strict=True):
                rules.mask(row, tokens)
            return logits.new_tensor(masked)

        processors: list[Any] = []
        if options.temperature:
            seeds, processors = list(map(seed_of, windows)), [draw]
        elif options.timestamps and vocabulary.added:  # transformers' rule takes them for timestamps
            processors = [mask]
        elif options.timestamps:
            processors = [transformers.WhisperTimeStampLogitsProcessor(model.generation_config, begin)]
        if self._beams > 1 and not options.temperature:
            extra |= {"num_beams": self._beams, "early_stopping": True, "renormalize_logits": True}
        # The generic loop, because Whisper's own wrapper adds a second pass after any timestamp.
        output = transformers.GenerationMixin.generate(
            model,
            encoder_outputs=encoded,
            decoder_input_ids=prefix,
            max_new_tokens=rules.max_tokens,
            logits_processor=processors,
            stopping_criteria=transformers.StoppingCriteriaList([stop]),
            **extra,
        )
        written = getattr(output, "sequences", output)[:, begin:].tolist()
        # Only the time limit cannot be found again from the tokens.
        timeless = Rules(vocabulary, positions, replace(options, deadline=float("inf"), cancelled=None), windows[0])
        ends = [timeless.ending(tokens, 0) or (tuple(tokens), "timeout") for tokens in written]
        return [Decoded(end[0], code, end[1]) for end, code in zip(ends, languages, strict=True)], output, begin
