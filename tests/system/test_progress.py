from types import SimpleNamespace

from whisperq.system.progress import progress


def test_the_time_estimate_leaves_out_the_set_up(monkeypatch, caplog):
    clock = iter([100, 110])  # the first step ends after 100 s, and the second takes 10
    monkeypatch.setattr("whisperq.system.progress.time", SimpleNamespace(monotonic=lambda: next(clock)))
    with caplog.at_level("INFO", "whisperq"), progress("Work", 5) as advance:
        advance(1)
        advance(1)
    assert "Work: 40%, about 30 s left" in caplog.text
