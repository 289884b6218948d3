from types import SimpleNamespace

import pytest

from whisperq.system.progress import progress, whole_job


@pytest.fixture
def clock(monkeypatch, caplog):
    caplog.set_level("INFO", "whisperq")
    monkeypatch.setattr("whisperq.system.progress.time", clock := SimpleNamespace(now=0, monotonic=lambda: clock.now))
    return clock


def test_the_time_estimate_leaves_out_the_set_up(clock, caplog):
    with progress("Work", 5) as advance:
        for clock.now in (100, 110):
            advance(1)
    assert "Work: 40%, about 30 s left" in caplog.text


def test_files_that_end_together_get_their_pace_from_the_start(clock, caplog):
    with progress("Work", 6) as advance:
        for clock.now, amount in ((1, 0), (11, 1), (11, 1)):
            advance(amount)
    assert caplog.messages == ["Work...", "Work: 17%, about 50 s left"]


def test_a_whole_job_follows_its_plan_until_a_part_shows_that_more_is_left(clock, caplog):
    with whole_job("All", 100), progress("Part", 4) as advance:
        for clock.now in (25, 125):
            advance(1)
    assert caplog.messages == ["All...", "Part: 25%, about 75 s left", "Part: 38%, about 3 min left"]
