import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from whisperq.decoding.folding import lay_out


@settings(max_examples=200, derandomize=True)
@given(st.integers(1, 480_000), st.integers(2, 200), st.lists(st.integers(0, 1499), max_size=20))
def test_folding_keeps_the_speech_the_sinks_and_the_weight_of_the_window(samples, fold, sinks):
    layout = lay_out(samples, fold, sinks)
    speech = -(-samples // 320)
    assert np.array_equal(layout.positions[:speech], np.arange(speech))
    assert (np.diff(layout.positions) > 0).all() and layout.positions[-1] == 1499
    assert np.exp(layout.log_weights).round().sum() == 1500
    assert layout.rows.max() < layout.mel_frames // 2
    assert all(layout.log_weights[list(layout.positions).index(sink)] == 0 for sink in sinks)
