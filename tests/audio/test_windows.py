import numpy as np
from helpers import babble, demo_audio, with_pauses
from hypothesis import given, settings
from hypothesis import strategies as st

from whisperq.audio.waveform import is_silent
from whisperq.audio.windows import split_at_pauses


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 100 * 16_000) | st.integers(479_990, 480_010), st.integers(4_000, 2_000_000))
def test_windows_hold_every_sample_once_however_the_audio_arrives(length, piece):
    audio = babble(length, 101)[:length]
    windows = list(split_at_pauses(audio[at : at + piece] for at in range(0, length, piece)))
    assert np.array_equal(np.concatenate([window for _, window in windows]), audio)
    assert [start for start, _ in windows] == [start for start, _ in split_at_pauses([audio])]
    assert all(len(window) <= 480_000 for _, window in windows)
    assert len(windows) == 1 if length <= 480_000 else min(len(window) for _, window in windows) >= 32_000


def test_cuts_fall_in_pauses():
    audio = with_pauses(demo_audio(20))
    cuts = [start for start, _ in split_at_pauses([audio])][1:]
    assert len(cuts) >= 3
    assert all(is_silent(audio[cut - 1600 : cut + 1600]) for cut in cuts)
