import pytest

import whisperq
from whisperq.scoring.error_counts import Errors, count_errors


@pytest.mark.parametrize(
    ("reference", "heard", "language", "expected"),
    [
        ("MISTER BROWN'S COLOUR IS TWENTY TWO", "Mr. Brown’s color is 22.", "en", Errors(0, 6)),
        ("the cause of it", "the because of it", "en", Errors(1, 4)),
        ("one cat sat down", "the cat down here", "en", Errors(3, 4)),
        ("Schön, die Straße!", "schon die straße", "de", Errors(1, 3)),
        ("मैं किताब पढ़ता हूँ।", "मैं किताब पढ़ती हूँ", "hi", Errors(1, 4)),  # one vowel mark differs
        ("ที่นี่", "ที่ นี้", "th", Errors(1, 6)),
        ("中共高级领导人。", "中共 高级领导", "zh", Errors(1, 7)),
        ("IŞIK İyi", "ışık iyi", "tr", Errors(0, 2)),
        ("", "", "en", Errors(0, 0)),
        ("", "Thanks for watching!", "en", Errors(3, 0)),
        ("", "[music]", "de", Errors(0, 0)),
        ("said and lost", "", "en", Errors(3, 3)),
    ],
)
def test_errors_are_counted_after_normalizing(reference, heard, language, expected):
    assert count_errors(reference, heard, language) == expected


def test_the_metric_works_offline(tmp_path, monkeypatch):
    import evaluate

    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("the metric used the network"))
    metric = whisperq.ErrorRate(cache_dir=str(tmp_path))
    assert isinstance(metric, evaluate.Metric)
    metric.add_batch(predictions=["Hello, world."], references=["HELLO WORLD"])
    assert metric.compute(predictions=["good day"], references=["good night"]) == 0.25
    assert metric.compute(predictions=["你好世"], references=["你好世界"], language="zh-CN") == 0.25


@pytest.mark.parametrize(
    ("said", "written", "other"),
    [
        ("at ten thirty", "at 10:30", "at 10:13"),
        ("ten a m", "10:00 AM", "10:00 PM"),
        ("nine oh five p m", "9:05 p.m.", "9:50 p.m."),
        ("five five five two one four seven", "555-2147", "555-2174"),
        ("two one two five five five oh one nine nine", "212-555-0199", "212-555-199"),
        ("555 0199", "555-0199", "555-1099"),
    ],
)
def test_a_time_or_a_telephone_number_may_be_written_either_way(said, written, other):
    assert count_errors(said, written, "en").errors == count_errors(written, said, "en").errors == 0
    assert count_errors(said, other, "en").errors
