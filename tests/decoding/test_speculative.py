"""A draft changes the time, and never the tokens."""

import random
import shutil
import zlib
from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest
import torch
import transformers
from helpers import SHAPES, babble, make_whisper
from hypothesis import given, settings
from hypothesis import strategies as st

import whisperq
from whisperq.checkpoint import open_checkpoint
from whisperq.decoding import speculative
from whisperq.decoding.engine import Execution
from whisperq.decoding.greedy import GreedyEngine
from whisperq.decoding.speculative import DraftScheduler, Pairing
from whisperq.decoding.transcript import Drafting, Options, Stopwatch, Window


class FixedPace(DraftScheduler):
    def __init__(self, lengths):
        super().__init__()
        self.lengths = cycle(lengths)

    def most(self):
        return next(self.lengths)


def paced(engine, lengths):
    engine.schedulers.default_factory = lambda: FixedPace(lengths)
    engine.schedulers.clear()
    return engine


@pytest.fixture
def confident(monkeypatch):
    """A random model doubts every token, which would end each draft after one."""
    monkeypatch.setattr(speculative, "_DOUBT", 0)


class Hashed:
    """Steps whose logits follow from all that is in the cache, so that any stale or missing token shows."""

    execution = Execution("hashed", "cpu", "float", "native")

    batch_size = 1

    def __init__(self, checkpoint, seed, ending, wrong=0):
        self.checkpoint, self.seed, self.ending, self.wrong = checkpoint, seed, ending, wrong
        self.fed = self.calls = 0

    def encode(self, features, layout):
        return layout.mel_frames

    def start(self, encoded):
        self.rows = [[audio] for audio in encoded]
        return self

    def step(self, tokens, keep=1):
        self.fed, self.calls = self.fed + tokens.size, self.calls + 1
        for row, new in zip(self.rows, tokens.tolist(), strict=True):
            row += new
            assert len(row) - 1 <= self.checkpoint.shape.text_positions
        return np.array([[self.logits(row[: len(row) - back]) for back in range(keep)][::-1] for row in self.rows])

    def logits(self, history):
        rng = np.random.default_rng([self.seed, zlib.crc32(str(history).encode())])
        ends, errs = rng.random(2) < (self.ending, self.wrong)
        logits = 30 * rng.random(self.checkpoint.shape.vocabulary, np.float32)
        logits[self.checkpoint.vocabulary.no_timestamps :] -= 6
        logits[self.checkpoint.vocabulary.end] = 99 if ends else -99
        return -logits if errs else logits

    def rewind(self, length):
        self.rows = [row[: length + 1] for row in self.rows]

    def drop(self, row):
        self.rows[row] = self.rows[-1]
        self.rows.pop()


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    return open_checkpoint(make_whisper(tmp_path_factory.mktemp("roomy"), max_target_positions=448))


def hashed_pair(checkpoint, seed, ending, wrong):
    target, draft = (
        GreedyEngine(Hashed(checkpoint, seed, ending, errors), checkpoint.shape, checkpoint.vocabulary)
        for errors in (0, wrong)
    )
    pairing = replace(Pairing.of(checkpoint, checkpoint), shares_encoder=False)
    return target, speculative.SpeculativeEngine(target, draft, pairing)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 999),
    ending=st.sampled_from([0.02, 0.1, 0.5]),
    wrong=st.sampled_from([0, 0.3, 1]),
    lengths=st.lists(st.integers(0, 12), min_size=1, max_size=4),
    rows=st.integers(1, 3),
    options=st.builds(Options, st.booleans(), st.none() | st.integers(1, 30)),
    prompt=st.sampled_from([(), (5, 6)]),
    language=st.sampled_from([None, "de"]),
)
def test_any_draft_gives_the_targets_tokens(roomy, seed, ending, wrong, lengths, rows, options, prompt, language):
    plain, drafted = hashed_pair(roomy, seed, ending, wrong)
    windows = [Window(babble(0, 0.1 * (row + 1)), language, prompt) for row in range(rows)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(speculative, "_DOUBT", 0)
        found = paced(drafted, lengths).decode(windows, options, Stopwatch())
    assert [replace(result, drafting=None) for result in found] == plain.decode(windows, options, Stopwatch())


@pytest.mark.parametrize(("wrong", "calls"), [(0, 89), (1, 444)])
def test_the_limit_is_met_exactly_and_nothing_is_computed_twice(roomy, confident, wrong, calls):
    plain, drafted = hashed_pair(roomy, 0, 0, wrong)
    [result] = paced(drafted, [4]).decode([Window(babble(0), "en")], Options(), Stopwatch())
    done = result.drafting
    assert (len(result.tokens), result.stop_reason) == (444, "max_tokens")
    assert (plain.steps.calls, done.target_calls, done.accepted) == (calls, calls, 444 - calls)
    assert plain.steps.fed == 447 + done.proposed - done.accepted


def test_an_end_inside_a_draft_ends_the_text(roomy, confident):
    _, drafted = hashed_pair(roomy, 3, 0.2, 0)
    [result] = paced(drafted, [12]).decode([Window(babble(0), "en")], Options(), Stopwatch())
    assert (result.stop_reason, result.drafting.target_calls) == ("eos", 1) and 0 < len(result.tokens) < 11


def retrained(source, folder, noise, **config):
    """The same encoder, under a decoder that has drifted."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained(source, **config)
    torch.manual_seed(1)
    for parameter in model.model.decoder.layers.parameters():
        parameter.data += noise * torch.randn_like(parameter)
    model.save_pretrained(shutil.copytree(source, folder))
    return folder


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
@pytest.mark.parametrize(
    ("kind", "shared", "least", "most"),
    [("itself", True, 1, 1), ("drifted", True, 0.05, 0.95), ("distil", True, 0, 0.9), ("stranger", False, 0, 0.05)],
)
def test_real_networks_roll_back(small_model, tmp_path, confident, runtime, kind, shared, least, most):
    draft = {
        "itself": lambda: small_model,
        "drifted": lambda: retrained(small_model, tmp_path / "draft", 0.01),
        "distil": lambda: retrained(small_model, tmp_path / "draft", 0, decoder_layers=1),
        "stranger": lambda: make_whisper(tmp_path, seed=5, mels=128, max_target_positions=20),
    }[kind]()
    plain, drafted = (whisperq.load(small_model, runtime, fold=8, draft=model) for model in (None, draft))
    assert paced(drafted.engine, [3, 0, 5]).pairing.shares_encoder == shared
    if shared:
        drafted.engine.draft.steps.encode = None  # it must not run
    total = Drafting()
    for seed, timestamps in enumerate((False, True, False, True)):
        wanted, found = (model.transcribe(babble(seed, 2), timestamps=timestamps) for model in (plain, drafted))
        assert (found.tokens, found.stop_reason) == (wanted.tokens, wanted.stop_reason)
        total += found.drafting
    assert least <= total.accepted / total.proposed <= most
    wanted, found = (model.transcribe_batch([babble(0, 2), babble(1, 3)], "en") for model in (plain, drafted))
    assert [each.tokens for each in found] == [each.tokens for each in wanted]


def test_tokens_are_mapped_across_the_added_language(small_model, tmp_path):
    large, small = open_checkpoint(make_whisper(tmp_path, **SHAPES["large-v3"])), open_checkpoint(small_model)
    pairing, ours, theirs = Pairing.of(large, small), large.vocabulary, small.vocabulary
    assert list(pairing.to_draft[ours.prefix("zh")]) == theirs.prefix("zh") != ours.prefix("zh")
    assert pairing.to_draft[ours.no_timestamps + 9] == theirs.no_timestamps + 9
    assert list(pairing.unknown) == [ours.languages["yue"]]
    plain, drafted = (whisperq.load(tmp_path, draft=draft) for draft in (None, small_model))
    paced(drafted.engine, [3])
    assert len({model.transcribe(babble(0), "yue", timestamps=True).tokens for model in (plain, drafted)}) == 1


def drafted_share(chance, draft_cost, pacer, calls=2000):
    """(share of calls with a draft, mean length) on a made-up machine, where a plain call costs 1."""
    rng, lengths = random.Random(0), []
    for _ in range(calls):
        lengths.append(length := pacer.most())
        for _ in range(length):
            pacer.note_draft(draft_cost)
        pacer.note_target(length, next((at for at in range(length) if rng.random() > chance), length), 1 + length / 20)
    return np.mean(np.array(lengths) > 0), np.mean(lengths)


def test_the_draft_length_follows_the_acceptance():
    assert drafted_share(0.95, 0.1, DraftScheduler())[1] > 2 * drafted_share(0.5, 0.1, DraftScheduler())[1] > 2


@pytest.mark.parametrize(("chance", "cost"), [(0, 0.1), (1, 1.2)], ids=["wrong", "slow"])
def test_drafting_stops_while_it_loses_and_comes_back(chance, cost):
    pacer = DraftScheduler()
    assert drafted_share(chance, cost, pacer)[0] < 0.05
    assert drafted_share(0.95, 0.1, pacer, calls=6000)[0] > 0.3


def test_transformers_takes_a_decoder_alone(small_model, tmp_path):
    draft = retrained(small_model, tmp_path / "draft", 0.003)
    plain, drafted = (whisperq.load(small_model, "transformers", draft=model) for model in (None, draft))
    found = drafted.transcribe(babble(0), "en")
    assert found.tokens == plain.transcribe(babble(0), "en").tokens
    assert 0 < found.drafting.accepted <= found.drafting.proposed
