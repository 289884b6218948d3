"""transformers' generic loop under our token rules, alone or assisted by a draft."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import partial
from io import StringIO
from typing import Any

import numpy as np
import torch
import transformers

from whisperq.audio.waveform import SAMPLE_RATE, Floats
from whisperq.checkpoint import ENCODER_POSITIONS, FLOAT, Checkpoint
from whisperq.decoding import Decoded, Drafting, Engine, Execution, Kernels, Options, Rules, Stopwatch, Window
from whisperq.decoding.alignment import Alignment
from whisperq.decoding.rules import (
    NEAR_TIE,
    language_chances,
    likeliest_among,
    log_total,
    no_speech_probability,
    seed_of,
)
from whisperq.decoding.speculative import Pairing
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
            listener = DecoderProbe(
                self.model, self._checkpoint, encoded.last_hidden_state
            )  # beams will repeat its rows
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


class DecoderProbe:
    """What `generate` does not tell, from further passes of transformers' decoder over one batch's audio."""

    def __init__(self, model: Any, checkpoint: Checkpoint, hidden: torch.Tensor) -> None:
        self._model, self._hidden = model, hidden
        self._vocabulary, self._shape = checkpoint.vocabulary, checkpoint.shape

    def first_impressions(self, windows: Sequence[Window], options: Options) -> list[dict[str, Any]]:
        """For each window, `Decoded.detected` and `Decoded.no_speech`, as far as they are wanted."""
        if not (options.scores or any(window.detects for window in windows)):
            return [{} for _ in windows]
        vocabulary = self._vocabulary
        logits = self._logits(slice(None), [[vocabulary.start]] * len(windows))[:, 0]
        return [
            {
                "detected": likeliest_among(language_chances(vocabulary, options, own)) if window.detects else None,
                "no_speech": no_speech_probability(vocabulary, own) if options.scores else None,
            }
            for window, own in zip(windows, logits, strict=True)
        ]

    def review(self, row: int, window: Window, result: Decoded, options: Options) -> Decoded:
        """With its tokens' log probabilities and, if they are wanted, their times."""
        rules, rows = Rules(self._vocabulary, self._shape.text_positions, options, window), slice(row, row + 1)
        prefix, logprobs = rules.prefix(window, result.language), []
        logits = self._logits(rows, [[*prefix, *result.tokens[:-1]]])[0, len(prefix) - 1 :]
        for place, (token, own) in enumerate(zip(result.tokens, logits, strict=False)):
            chosen = float(own[token])  # first, since another order of sums may tip a rule against it
            rules.mask(own, result.tokens[:place])
            own[token] = chosen
            logprobs.append(chosen - log_total(own))
        result = replace(result, logprobs=tuple(logprobs))
        if not options.words:
            return result
        alignment = Alignment(self._vocabulary, self._shape, result, len(window.audio), options.task)
        unmerged = np.zeros(ENCODER_POSITIONS, np.float32)
        return replace(result, times=alignment.times(self._scores(rows, alignment), unmerged))

    def _scores(self, rows: slice, alignment: Alignment) -> Iterator[Floats]:
        """From the projections, since only the slow kind of attention returns its weights."""
        attentions = [layer.encoder_attn for layer in self._model.get_decoder().layers]
        made: dict[torch.nn.Module, torch.Tensor] = {}
        with ExitStack() as hooks:
            for part in (part for each in attentions for part in (each.q_proj, each.k_proj)):
                hooks.enter_context(part.register_forward_hook(lambda part, _, out: made.update({part: out[0]})))
            self._logits(rows, [alignment.fed])
        for layer, head in alignment.heads:
            own, size = attentions[layer], attentions[layer].head_dim
            queries, keys = (made[part].split(size, dim=1)[head].float() for part in (own.q_proj, own.k_proj))
            yield (queries * size**-0.5 @ keys.T).cpu().numpy()

    def _logits(self, rows: slice, tokens: list[list[int]]) -> Floats:
        fed = torch.tensor(tokens, device=self._hidden.device)
        output = self._model(encoder_outputs=(self._hidden[rows],), decoder_input_ids=fed, use_cache=False)
        return np.asarray(output.logits.float().cpu())


class AssistedEngine(TransformersEngine):
    def __init__(self, variant: Variant, draft: Checkpoint) -> None:
        super().__init__(variant)
        # A decoder alone is handed the target's encoder output. Only a float one can be loaded so.
        decoder_only = Pairing.of(variant.checkpoint, draft).shares_encoder and draft.scheme == "float"
        self._assistant = load_pretrained(draft, self.dtype, decoder_only).to(variant.device)
        # The generic loop, as for the target: Whisper's own wrapper crashes on an assistant's timestamps.
        self._assistant.generate = partial(transformers.GenerationMixin.generate, self._assistant)
        self._assistant.generation_config = transformers.GenerationConfig(decoder_start_token_id=draft.vocabulary.start)
        self._fed: list[int] = []  # tokens in each call of the target
        self._encoder_s = 0.0
        self.model.register_forward_pre_hook(self._count, with_kwargs=True)
        if not decoder_only:
            self._assistant.get_encoder().register_forward_pre_hook(partial(self._clock, -1))
            self._assistant.get_encoder().register_forward_hook(partial(self._clock, 1))
        deviations = ["one window at a time"] * (variant.batch_size > 1)
        deviations += ["the draft's quantized layers computed in float"] * (draft.scheme != "float")
        self.execution = replace(self.execution, deviations=(*self.execution.deviations, *deviations))

    def decode(self, windows: Sequence[Window], options: Options, watch: Stopwatch) -> list[Decoded]:
        self._encoder_s = 0.0
        results = [super(AssistedEngine, self).decode([window], options, watch)[0] for window in windows]
        # The draft's encoder runs inside `generate`.
        watch.seconds["decoder"] -= self._encoder_s
        watch.seconds["encoder"] += self._encoder_s
        return results

    def generate(self, encoded: Any, features: Any, windows: Sequence[Window], options: Options) -> list[Decoded]:
        self._fed.clear()
        extra = {"assistant_model": self._assistant, "output_scores": True, "return_dict_in_generate": True}
        [result], output, begin = self.run_generate(encoded, windows, options, inputs=features, **extra)
        written = len(result.tokens) + (result.stop_reason == "eos")
        leads = [-float(scores[0].topk(2).values.diff()) for scores in output.scores[:written]]
        proposed = sum(self._fed) - begin - (len(self._fed) - 1)
        ties = tuple(place for place, lead in enumerate(leads) if lead < NEAR_TIE)
        drafting = Drafting(proposed, max(0, written - len(self._fed)), len(self._fed), written, ties)
        return [replace(result, drafting=drafting)]

    def _count(self, _: Any, __: Any, inputs: dict[str, Any]) -> None:
        if "past_key_values" in inputs:  # and so no call of the listener's
            self._fed.append(inputs["decoder_input_ids"].shape[1])

    def _clock(self, sign: int, *_: Any) -> None:
        if self.device != "cpu":
            torch.cuda.synchronize(self.device)
        self._encoder_s += sign * time.perf_counter()
