import pickle

import numpy as np
import pytest
from helpers import babble, write_clips, write_wav

from whisperq import InputError
from whisperq.data.conditions import degraded, parse_conditions
from whisperq.data.selection import selecting


def test_spellings_of_one_condition_count_once(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    noise, other = write_wav(tmp_path / "a:b.wav", babble(0)), write_wav(tmp_path / "c.wav", babble(1))
    specs = ["Phone", "noise:~/a:b.wav:-2.5dB", f"noise:{noise}:5", f"noise:{other}:5"]
    found = parse_conditions([*specs, "phone", f"noise:{noise}:-2.5"])
    assert [condition.name for condition in found] == specs
    assert found[1].decibels == -2.5


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("fone", "'fone'.*Did you mean 'phone'"),
        ("phone:8k", "no such condition"),
        ("noise:n.wav", "needs a file and a signal-to-noise ratio"),
        ("noise:n.wav:loud", "'loud' is not a signal-to-noise ratio"),
        ("noise:n.wav:nan", "'nan' is not"),
        ("noise:~nobody-here.wav:5", "nobody-here.wav does not exist"),
        ("noise:text.wav:5", "text.wav cannot be decoded"),
        ("noise:flat.wav:5", "flat.wav is silent"),
    ],
)
def test_a_bad_condition_is_refused_by_name(tmp_path, monkeypatch, spec, message):
    monkeypatch.chdir(tmp_path)
    write_wav(tmp_path / "flat.wav", np.full(8_000, 0.1))
    (tmp_path / "text.wav").write_text("words")
    with pytest.raises(InputError, match=message):
        parse_conditions([spec])


def test_a_degraded_clip_depends_on_the_seed_and_its_content_alone(tmp_path):
    phone, noise = parse_conditions(["phone", f"noise:{write_wav(tmp_path / 'n.wav', babble(9, 5))}:5"])
    with selecting(by=["text"]) as select:
        clip = select.evaluation(write_clips(tmp_path / "a", 1), None).clips[0]
    with selecting() as select:
        [renamed] = select.evaluation(write_wav(tmp_path / "b.wav", babble(0)), None).clips
    called = degraded(clip, phone, 0)
    assert (called.id, called.text, called.columns) == ("0.wav [phone]", clip.text, {"text": "clip 0"})
    assert clip.is_whole_file and not called.is_whole_file
    assert len(called.audio()) == clip.samples and not np.allclose(called.audio(), clip.audio())
    noisy = degraded(clip, noise, 0).audio()
    assert np.array_equal(noisy, pickle.loads(pickle.dumps(degraded(renamed, noise, 0))).audio())
    assert not np.array_equal(noisy, degraded(clip, noise, 1).audio())
