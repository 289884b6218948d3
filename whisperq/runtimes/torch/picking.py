"""The token rules of `decoding.rules` as tensor arithmetic, so that the host need not see the logits."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from whisperq.checkpoint import Vocabulary
from whisperq.decoding import Options, Rules, Window
from whisperq.runtimes.torch.network import Network

_PART = 1024  # the compiler gives one search to one block of threads, so a vocabulary is searched in parts


class Picker(nn.Module):
    def __init__(self, network: Network, vocabulary: Vocabulary, timestamps: bool) -> None:
        super().__init__()
        self.timestamps, self.end = timestamps, vocabulary.end
        self.first_time, self.first_added = vocabulary.timestamps.start, vocabulary.added.start
        later, first = masks = np.zeros((2, network.shape.vocabulary), np.float32)
        later[[*vocabulary.suppress, *[vocabulary.no_timestamps] * timestamps]] = -np.inf
        Rules(vocabulary, network.shape.text_positions, Options(timestamps), Window(first, None)).mask(first, [])
        self.register_buffer("masks", network.target.put(masks))

    def is_time(self, tokens: Tensor) -> Tensor:
        return (tokens >= self.first_time) & (tokens < self.first_added)

    def forward(
        self, logits: Tensor, written: Tensor, last: Tensor, before: Tensor, latest: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The token, and its log probability among those that are allowed, after `written` [1] tokens.

        `logits` is [rows, vocabulary]. The rest are [rows, 1]: the last two tokens, and the latest timestamp.
        """
        scores = logits + torch.where(written == 0, self.masks[1], self.masks[0])
        if not self.timestamps:
            score, token, total = _best(scores)
            return token, score - total
        zero, added, ids = self.first_time, self.first_added, torch.arange(scores.shape[1], device=scores.device)
        after_time = (written > 0) & self.is_time(last)
        ended = after_time & (written > 1) & ~self.is_time(before)
        earliest = torch.where(ended, latest, torch.where(after_time, len(ids), latest + 1))
        barred = self.is_time(ids) | ended & ((ids < self.end) | (ids >= added))
        text_score, text, text_total = _best(scores.masked_fill(barred, -torch.inf))
        times = scores[:, zero:added].masked_fill(ids[zero:added] < earliest, -torch.inf)
        (time_score, time), time_total = times.max(1, keepdim=True), times.logsumexp(1, keepdim=True)
        timed = time_total > text_score  # which rules all text out
        logprob = torch.where(timed, time_score - time_total, text_score - text_total.logaddexp(time_total))
        return torch.where(timed, zero + time, text), logprob


def _best(scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(score, token, the log of the sum of all exp(score)), each [rows, 1]"""
    parts = functional.pad(scores, (0, -scores.shape[1] % _PART), value=-torch.inf).unflatten(1, (-1, _PART))
    leaders, places = parts.max(dim=2)
    score, part = leaders.max(dim=1, keepdim=True)
    return score, part * _PART + places.gather(1, part), parts.logsumexp(2).logsumexp(1, keepdim=True)
