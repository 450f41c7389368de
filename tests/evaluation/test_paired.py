import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from opforge.evaluation.paired import paired_difference
from opforge.evaluation.study import POOLED, Cell, Outcome, Results
from opforge.evaluation.study_report import render_study

ERRORS = st.floats(1e-6, 10)


@given(st.integers(2, 10), st.integers(0, 99))
def test_the_interval_is_that_of_a_paired_t_test(count, seed):
    arm, control = np.random.default_rng(seed).lognormal(size=(2, count))
    found = paired_difference(arm, control)
    expected = stats.ttest_rel(np.log(arm), np.log(control)).confidence_interval()
    assert (found.low, found.high) == pytest.approx(np.expm1(expected))
    assert found.change == pytest.approx(stats.gmean(arm / control) - 1)


@pytest.mark.parametrize(
    ("arm", "verdict"),
    [
        ([0.8, 8.1, 79], "helps"),
        ([1.2, 12.1, 119], "hurts"),
        ([0.5, 12, 70], "no measurable difference"),
        ([0.999, 9.99, 99.9], "no measurable difference"),
        ([1, 10, 100], "no measurable difference"),
        ([0.5, 5, math.nan], "no verdict: a run failed or diverged"),
    ],
)
def test_verdicts(arm, verdict):
    assert paired_difference(arm, [1, 10, 100]).verdict == verdict


@given(st.lists(st.tuples(ERRORS, ERRORS), min_size=2, max_size=6))
def test_two_arms_cannot_both_help(pairs):
    one, other = zip(*pairs, strict=True)
    assert {paired_difference(one, other).verdict, paired_difference(other, one).verdict} != {"helps"}


def results(errors, controls):
    outcomes = {
        Cell(value, arm, seed): Outcome({"test_rel_l2": (1 + seed) * error}) if error else Outcome(error="<b>broke")
        for (value, arm), error in errors.items()
        for seed in range(3)
    }
    return Results(outcomes, controls, "data.uri", "test_rel_l2")


def test_a_sweep_is_pooled_and_each_pair_is_compared_once():
    errors = {"plain": (4, 4), "control": (2, 2), "method": (1, 0.25)}
    found = results(
        {(v, arm): each[n] for arm, each in errors.items() for n, v in enumerate("ab")}, ["control", "plain"]
    )
    pooled = {(each.arm, each.control): each.difference.change for each in found.comparisons if each.value == POOLED}
    assert pooled == pytest.approx({("plain", "control"): 1, ("method", "control"): -0.75, ("method", "plain"): -0.875})


def test_rollouts_get_their_own_verdicts_and_the_pool_has_what_every_value_has():
    def outcome(value, error):
        return Outcome(
            {
                "test_rel_l2": error,
                "rollout_steps": 10,
                "rollout_5_rel_l2": 1,
                "rollout_10_rel_l2": 1 / error,
                f"{value}_rel_l2": 1,
            }
        )

    arms = {"control": 1, "method": 2}
    cells = [Cell(value, arm, seed) for value in "ab" for arm in arms for seed in range(2)]
    found = Results({cell: outcome(cell.value, arms[cell.arm]) for cell in cells}, ["control"], "key", "test_rel_l2")
    assert found.errors(POOLED) == ["test_rel_l2", "rollout_5_rel_l2", "rollout_10_rel_l2"]
    assert found.verdicts()[-2:] == [
        "all values: method against control: hurts, +100.0% [+100.0%, +100.0%]",
        "all values: method against control, over 10 steps: helps, -50.0% [-50.0%, -50.0%]",
    ]


def test_rollouts_that_all_diverged_get_no_verdict():
    metrics = {"test_rel_l2": 1, "rollout_steps": 20, "rollout_5_rel_l2": 1}
    outcomes = {Cell("", arm, seed): Outcome(metrics) for arm in "ab" for seed in range(2)}
    verdicts = Results(outcomes, ["a"], "", "test_rel_l2").verdicts()
    assert verdicts[1:] == ["b against a, over 10 steps: no verdict: a run failed or diverged"]


def test_a_report_of_nothing_but_failures_keeps_text_as_text():
    page = render_study(
        "x", results({(value, arm): 0 for value in ("$\\bad$", "<i>") for arm in "ab"}, ["a"]), {"a": "<i>"}
    )
    assert page.count("failed: &lt;b&gt;broke") == 12
    assert "<i>" not in page
