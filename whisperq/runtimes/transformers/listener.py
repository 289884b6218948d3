"""What `generate` does not tell, from further passes of transformers' decoder over one batch's audio."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from whisperq.audio.waveform import Floats
from whisperq.checkpoint import ENCODER_POSITIONS, Checkpoint
from whisperq.decoding import Decoded, Options, Rules, Window
from whisperq.decoding.alignment import Alignment
from whisperq.decoding.rules import language_chances, likeliest_among, log_total, no_speech_probability


class Listener:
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
