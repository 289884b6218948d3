"""Seeded simulations with a known truth: how often does the interval hold it?"""

import numpy as np
import pytest

from whisperq.scoring.intervals import choose_groups, error_interval, speedup_interval

TRIALS = 300


@pytest.mark.parametrize(
    ("speakers", "each", "baseline_runaways", "candidate_runaways"),
    [(40, 8, 0, 0), (40, 8, 0.005, 0.01), (40, 8, 0, 0.01), (40, 8, 0.003, 0.006), (10, 10, 0.01, 0.02)],
)
def test_error_intervals_cover_about_95_percent(speakers, each, baseline_runaways, candidate_runaways):
    rng, size = np.random.default_rng(0), (speakers, each)
    mean_words, runaway_words = 22, 30
    truth = 100 * (0.002 * np.exp(0.125) + (candidate_runaways - baseline_runaways) * runaway_words / mean_words)
    who = np.repeat(np.arange(speakers), each)
    _, groups = choose_groups(("speakers", who), ("clips", range(who.size)))
    covered = 0
    for _ in range(TRIALS):
        words, difficulty = rng.integers(5, 40, size), rng.lognormal(0, 0.5, (speakers, 1))
        baseline, candidate = (
            rng.poisson(words * rate * difficulty) + (rng.random(size) < runaways) * rng.integers(15, 46, size)
            for rate, runaways in ((0.010, baseline_runaways), (0.012, candidate_runaways))
        )
        low, high = error_interval((candidate - baseline).ravel(), words.ravel(), groups)
        covered += low <= truth <= high
    assert 0.91 <= covered / TRIALS <= 0.995


@pytest.mark.parametrize("process_spread", [0, 0.04])
def test_speed_intervals_cover_the_difference_between_processes(process_spread):
    rng, rounds = np.random.default_rng(0), np.arange(100) % 5
    covered = 0
    for trial in range(TRIALS):
        work = rng.uniform(100, 400, 100)
        baseline, candidate = (
            work * rng.lognormal(0, 0.05, 100) * rng.lognormal(0, process_spread, 5)[rounds] for _ in range(2)
        )
        low, high = speedup_interval(baseline, candidate / 1.5, range(100), rounds, trial)
        covered += low <= 1.5 <= high
    assert 0.92 <= covered / TRIALS <= 0.995


def test_clips_that_all_agree_leave_a_doubt_that_shrinks_with_more():
    few, many = (error_interval([0] * clips, [20] * clips, range(clips)) for clips in (5, 500))
    assert few == pytest.approx((-4, 4), abs=1)
    assert many == pytest.approx((-0.03, 0.03), abs=0.01)


def test_speakers_are_resampled_only_when_there_are_twenty():
    assert choose_groups(("speakers", range(20)), ("clips", range(99)))[0] == "speakers"
    assert choose_groups(("speakers", range(19)), ("clips", range(99)))[0] == "clips"


def test_too_little_data_has_no_interval():
    assert error_interval([1], [10], ["a"]) is None
    assert error_interval([1, 1], [0, 0], ["a", "b"]) is None
    assert speedup_interval([1, 1], [1, 1], [0, 1], [0, 0], 0) is None
