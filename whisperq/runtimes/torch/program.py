"""The work of one batch, on buffers that never move, so that each piece can be recorded and replayed."""

from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from whisperq.checkpoint import ENCODER_POSITIONS, Vocabulary
from whisperq.decoding import Layout, Options, Rules, Window
from whisperq.decoding.features import WINDOW_FRAMES
from whisperq.runtimes.torch.network import Embedded, Frames, Network, Run

_PART = 1024  # the compiler gives one search to one block of threads, so a vocabulary is searched in parts
DETECT = -1  # in a prefix, where the model is to choose the language


class Picker(nn.Module):
    """The rules of `decoding.rules` as tensor arithmetic, so that the host need not see the logits."""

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


@dataclass(frozen=True)
class Store:
    """Programs run one at a time, so all of them lay their large buffers over this memory."""

    rows: int
    widened: bool
    features: Tensor
    # A tensor for each cache, as the compiler would copy inputs that share one and are written to
    past: list[Tensor]
    cross: list[Tensor]

    @classmethod
    def of(cls, network: Network, rows: int, widened: bool) -> "Store":
        def flat(shape: tuple[int, ...]) -> Tensor:
            return torch.zeros(prod(shape), dtype=network.target.dtype, device=network.target.device)

        past = [flat(network.cache_shape(rows, network.shape.text_positions)) for _ in network.decoder]
        cross = [flat(network.cache_shape(rows, ENCODER_POSITIONS, widened)) for _ in network.decoder]
        return cls(rows, widened, flat((rows, network.shape.mels, WINDOW_FRAMES)), past, cross)


def _view(memory: Tensor, shape: tuple[int, ...]) -> Tensor:
    return memory[: prod(shape)].view(shape).detach()  # or the compiler would guard on the whole memory's size


class Program:
    """For one batch size and one layout."""

    def __init__(
        self, network: Network, vocabulary: Vocabulary, store: Store, rows: int, layout: Layout, run: Run
    ) -> None:
        shape, device = network.shape, network.target.device
        self._network, self._run, self._start = network, run, vocabulary.start
        self._no_speech = vocabulary.no_speech
        self._frames = Frames.of(layout, network.target)
        self._languages = torch.tensor(list(vocabulary.languages.values()), dtype=torch.int64, device=device)
        self._barred = torch.zeros(len(vocabulary.languages), dtype=torch.bool, device=device)  # of those
        self.language_logits = torch.zeros(rows, len(vocabulary.languages), device=device)  # as `detect` leaves them
        self.no_speech = torch.zeros(rows, device=device)  # its probability, from `detect` too
        self.logprobs = torch.zeros(rows, shape.text_positions, device=device)  # of `tokens`
        self._past = [_view(memory, network.cache_shape(rows, shape.text_positions)) for memory in store.past]
        cross = network.cache_shape(rows, len(layout.positions) - sum(layout.merges), layout.thinned)
        self._cross = [_view(memory, cross) for memory in store.cross]
        self.features = _view(store.features, (rows, shape.mels, layout.mel_frames))
        self._places = torch.arange(shape.text_positions, device=device)
        self.tokens, self._latest_time, self._position, self._begin = (
            torch.zeros(size, dtype=torch.int64, device=device)
            for size in ((rows, shape.text_positions), (rows, 1), 1, 1)
        )

    def start(self, prefixes: Tensor) -> None:
        """[up to as many as there are rows, n]. The other rows repeat the last, and nobody reads them."""
        rows, length = prefixes.shape
        self.tokens[:, :length].copy_(prefixes[torch.arange(len(self.tokens)).clamp_max(rows - 1)])
        self._begin.fill_(length)
        self._position.fill_(length - 1)
        self._latest_time.zero_()

    def bar_languages(self, barred: list[bool]) -> None:
        """For each of the vocabulary's: whether `detect` must pass over it."""
        self._barred.copy_(torch.tensor(barred))

    def encode(self) -> None:
        network = self._network
        hidden, log_weights = network.encode(self.features, self._frames, widens=True, run=self._run)
        network.project(hidden, self._cross, log_weights, self._run)
        torch._foreach_zero_(self._past)  # a masked NaN from an earlier batch would still spread

    def detect(self) -> None:
        network = self._network
        inputs = network.embed(torch.full_like(self._latest_time, self._start), self._span(1), self._span(16))
        logits = network.logits(*network.decode(inputs, self._past, self._cross, None, self._run))
        self.language_logits.copy_(logits[:, 0, self._languages].masked_fill(self._barred, -torch.inf))
        if self._no_speech is not None:
            self.no_speech.copy_(logits[:, 0].softmax(1)[:, self._no_speech])
        if not len(self._languages):
            return
        languages = self._languages[self.language_logits.argmax(dim=1, keepdim=True)]
        self.tokens.copy_(torch.where(self.tokens == DETECT, languages, self.tokens))

    def prefill(self, picker: Picker, count: int, span: int) -> None:
        """Feeds the prefix in one pass, and writes the first token. What `count` has beyond it is masked."""
        inputs = self._network.embed(self.tokens[:, :count], self._span(count), self._span(span))
        stream = self._network.decode(inputs, self._past, self._cross, None, self._run)
        self._write(picker, *(term.index_select(1, self._position) for term in stream))

    def step(self, picker: Picker, span: int) -> None:
        """Feeds the latest token, and writes the next."""
        inputs = self._run(_embed_latest, self._network, self.tokens, self._position, self._span(span))
        self._write(picker, *self._network.decode(inputs, self._past, self._cross, None, self._run))

    def _span(self, length: int) -> Tensor:
        return self._places[:length].detach()

    def _write(self, picker: Picker, x: Tensor, update: Tensor) -> None:
        state = self.tokens, self.logprobs, self._position, self._begin, self._latest_time
        self._run(_write_next, self._network, picker, x, update, *state)


def _embed_latest(network: Network, tokens: Tensor, position: Tensor, span: Tensor) -> Embedded:
    return network.embed(tokens.index_select(1, position), position, span)


def _write_next(
    network: Network,
    picker: Picker,
    x: Tensor,
    update: Tensor,
    tokens: Tensor,
    logprobs: Tensor,
    position: Tensor,
    begin: Tensor,
    latest_time: Tensor,
) -> None:
    last, before = tokens.index_select(1, position), tokens.index_select(1, (position - 1).clamp_min(0))
    token, logprob = picker(network.logits(x, update)[:, 0], position + 1 - begin, last, before, latest_time)
    if picker.timestamps:
        latest_time.copy_(torch.where(picker.is_time(token), token, latest_time))
    tokens.index_copy_(1, position + 1, token)
    logprobs.index_copy_(1, position + 1, logprob)
    position.add_(1)
