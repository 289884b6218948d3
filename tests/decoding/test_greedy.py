import numpy as np
import pytest
from helpers import babble

from whisperq.checkpoint import open_checkpoint
from whisperq.decoding.folding import Thinning
from whisperq.decoding.greedy import GreedyEngine
from whisperq.decoding.model import Model
from whisperq.decoding.rules import loops


@pytest.mark.parametrize(
    ("tokens", "looping"),
    [
        ([1, 2] * 4, False),  # "no, no, no, no"
        ([*range(100, 140), *[1, 2] * 15], False),
        ([1, 2] * 16, True),
        ([9, *[7] * 32], True),
        (list(range(20)) * 3, False),
        (list(range(20)) * 4, True),
        (list(range(400)), False),
    ],
)
def test_the_guard_stops_loops_and_not_speech(tokens, looping):
    assert loops(tokens) == looping


class Script:
    """Steps that write what `write(layout)` says, and record what they were asked to compute."""

    execution = None

    batch_size = 1

    def __init__(self, vocabulary, write):
        self.end, self.write = vocabulary.end, write
        self.layouts, self.rows_computed = [], 0

    def encode(self, features, layout):
        self.layouts.append(layout)
        return iter(self.write(layout))

    def start(self, encoded):
        self.rows = list(encoded)
        return self

    def step(self, tokens, keep=1):
        self.rows_computed += len(tokens)
        return np.eye(1800, dtype=np.float32)[[next(row, self.end) for row in self.rows]][:, None]

    def drop(self, row):
        self.rows[row] = self.rows[-1]
        self.rows.pop()


def scripted(folder, write, fold):
    checkpoint = open_checkpoint(folder)
    steps = Script(checkpoint.vocabulary, write)
    engine = GreedyEngine(steps, checkpoint.shape, checkpoint.vocabulary)
    engine.thinning = Thinning(fold)
    return Model(engine, checkpoint), steps


@pytest.mark.parametrize("folded_text", [[70] * 40, list(range(40, 100)), [300]], ids=["loop", "limit", "empty"])
def test_a_folded_clip_that_goes_wrong_is_decoded_again_unfolded(small_model, folded_text):
    model, steps = scripted(small_model, lambda layout: folded_text if layout.folded else [65, 66], fold=16)
    result = model.transcribe(babble(0), "en")
    assert (result.tokens, result.stop_reason, result.unfolded_windows) == ((65, 66), "eos", 1)
    assert [layout.folded for layout in steps.layouts] == [True, False]


@pytest.mark.parametrize(
    ("text", "limits", "reason", "count"),
    [
        ([65, 66, 67], {}, "eos", 3),
        ([65, 66, 67], {"max_tokens": 2}, "max_tokens", 2),
        (range(40, 200), {"max_tokens": 1000}, "max_tokens", 44),
        ([65] * 40, {}, "repetition_guard", 32),
        ([65, 66, 67], {"timeout": 1e-9}, "timeout", 1),
    ],
)
def test_stop_reasons(small_model, text, limits, reason, count):
    result = scripted(small_model, lambda _: text, fold=None)[0].transcribe(babble(0), "en", **limits)
    assert (result.stop_reason, result.generated_tokens) == (reason, count)


def test_the_callers_own_limit_is_no_reason_to_decode_again(small_model):
    model, steps = scripted(small_model, lambda _: range(40, 80), fold=16)
    assert model.transcribe(babble(0), "en", max_tokens=5).generated_tokens == 5
    assert len(steps.layouts) == 1


def test_finished_sequences_stop_costing(small_model):
    lengths = iter([2, 20, 5])
    model, steps = scripted(small_model, lambda _: range(40, 40 + next(lengths)), fold=None)
    assert [result.generated_tokens for result in model.transcribe_batch([babble(0)] * 3, "en")] == [2, 20, 5]
    assert steps.rows_computed == 3 + 21 + 6


def test_similar_lengths_share_a_batch_and_results_keep_their_order(small_model):
    model, steps = scripted(small_model, lambda layout: [40 + layout.mel_frames // 100], fold=None)
    results = model.transcribe_many([babble(0, seconds) for seconds in (9, 1, 8, 2)], "en", batch_size=2)
    assert [result.tokens for result in results] == [(49,), (41,), (48,), (42,)]
    assert [layout.mel_frames // 100 for layout in steps.layouts] == [1, 2, 8, 9]
