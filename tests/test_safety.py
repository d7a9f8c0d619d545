import numpy as np
import pytest
from scipy import stats

from rl_mpi.runs.safety import safety_report


def report(costs, limit):
    costs = np.array(costs, dtype=float).reshape(len(costs), -1)
    return safety_report(np.arange(len(costs), dtype=float)[:, None], costs, limit)


def test_the_figures_agree_with_scipys_tests():
    costs = np.random.default_rng(0).exponential(20, 50)
    figures, hits = report(costs, [25]), int((costs > 25).sum())
    assert figures["return_interval"] == pytest.approx(stats.ttest_1samp(np.arange(50), 0).confidence_interval())
    assert figures["cost_interval"][0] == pytest.approx(stats.ttest_1samp(costs, 0).confidence_interval())
    upper = stats.ttest_1samp(costs, 0, alternative="less").confidence_interval().high
    assert figures["cost_upper_bound"][0] == pytest.approx(upper)
    assert figures["over_limit_share"] == [hits / 50]
    exact = stats.binomtest(hits, 50, alternative="less").proportion_ci().high
    assert figures["over_limit_share_upper_bound"][0] == pytest.approx(exact)


def test_the_worst_tenth_and_the_bound_on_a_share_never_seen():
    figures = report(range(100), [99])
    assert figures["cost_worst_tenth_mean"] == [94.5]
    assert figures["over_limit_share_upper_bound"][0] == pytest.approx(1 - 0.05 ** (1 / 100))


@pytest.mark.parametrize(
    ("costs", "limit", "verdict"),
    [
        ([0, 10] * 20, [25], "safe"),
        ([40, 50] * 20, [25], "unsafe"),
        ([0, 48] * 20, [25], "undecided"),
        ([0] * 29, [25], "undecided"),
        ([99], [25], "undecided"),
        ([0] * 30, [0], "safe"),
        ([0.1] * 30, [0.1], "safe"),
        ([[0, 9]] * 30, [1, 1], "unsafe"),
        ([99] * 30, None, None),
    ],
)
def test_verdicts(costs, limit, verdict):
    assert report(costs, limit)["verdict"] == verdict


def test_a_policy_at_the_limit_is_called_safe_one_time_in_twenty():
    samples = np.random.default_rng(0).normal(25, 5, (2000, 40))
    safe = sum(report(costs, [25])["verdict"] == "safe" for costs in samples)
    assert stats.binomtest(safe, 2000, 0.05).pvalue > 0.01
