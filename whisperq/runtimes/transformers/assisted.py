"""transformers' assisted generation, to set beside our own speculative decoding."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import transformers

from whisperq.checkpoint import Checkpoint
from whisperq.decoding import Decoded, Drafting, Options, Stopwatch, Window
from whisperq.decoding.rules import NEAR_TIE
from whisperq.decoding.speculative.pairing import Pairing
from whisperq.runtimes.transformers.engine import TransformersEngine, load_pretrained
from whisperq.runtimes.variant import Variant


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
