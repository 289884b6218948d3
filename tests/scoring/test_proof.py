"""Seeded simulations with a known truth. `python -m benchmarks.decisions` runs more of them, with more trials."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.decisions import WRONG, World, by_bootstrap, by_proof, in_a_fixed_order, share_proven
from whisperq.scoring.proof import Allowance, growth_to_prove, looks, share_of_risk, worst_case


@pytest.mark.parametrize("name", ["six rows at the budget", "the same, no other changes", "the same, 100 clips"])
def test_a_proof_is_seldom_wrong_where_a_rows_own_interval_often_is(name):
    assert WRONG[name].truth >= WRONG[name].budget
    assert share_proven(WRONG[name], by_proof, stopping=True, trials=300) <= 0.05
    assert share_proven(WRONG[name], in_a_fixed_order, stopping=True, trials=300) <= 0.05
    assert share_proven(WRONG[name], by_bootstrap, stopping=True, trials=40) > 0.1


def test_a_run_that_could_have_stopped_on_seeing_no_runaway_has_less_risk_left_for_counting_them():
    stopping, whole = (identical(2000, runaway=30, **own) for own in ({"share": 0.5}, {"rows": 2}))  # the same tail
    assert stopping.points > 1.15 * whole.points


def test_a_harmless_row_is_proven():
    good = World(loss=0, budget=1, rows=1)
    assert share_proven(good, by_proof, stopping=True, trials=100) > 0.8
    assert share_proven(replace(good, clips=100), by_proof, stopping=True, trials=100) == 0


def identical(clips, runaway=0, **allowance):
    increases = np.array([runaway] + [0] * (clips - 1))
    return worst_case(increases, np.full(clips, 20), increases > 0, [], Allowance(**allowance))


def test_a_runaway_in_1_clip_of_100_is_allowed_for_until_the_clips_rule_it_out():
    few, enough = identical(100), identical(320)
    assert few.points > 100 * 0.03 * 30 / 20 > few.seen_points and few.unseen_one_in == pytest.approx(32, abs=1)
    assert enough.points == pytest.approx(enough.seen_points) and enough.points < 0.2
    assert 3 < growth_to_prove(0, few, budget=0.5) < 3.2
    assert identical(320, runaways=True).points > 1  # another row had one
    assert identical(320, runaway=30).points > 2 and identical(320, runaway=30).unseen_one_in is None


def test_more_rows_and_more_looks_widen_the_limit():
    assert identical(400).points < identical(400, rows=6).points < identical(400, rows=6, share=0.2).points


@pytest.mark.parametrize("clips", [1, 47, 48, 320, 376, 5000])
def test_looks_grow_and_end_with_all_the_clips(clips):
    planned = looks(clips)
    assert list(planned) == sorted(set(planned)) and planned[-1] == clips
    assert (share_of_risk(clips, planned) == 1) == (len(planned) == 1)
    assert share_of_risk(clips - 1, planned) < share_of_risk(clips, planned)
