import numpy as np
import pytest
from scipy import stats

import probes


def test_a_mean_has_about_students_interval_and_copies_do_not_shrink_it():
    values = np.random.default_rng(0).normal(size=60)
    found, copied = probes.mean(values), probes.mean(values.repeat(10), np.arange(60).repeat(10))
    assert (found.low, found.high) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval(), abs=0.04)
    assert (copied.low, copied.high) == pytest.approx((found.low, found.high))


@pytest.mark.parametrize("hit", [False, True])
def test_a_rate_with_no_hit_or_no_miss_has_the_exact_bound(hit):
    found = probes.rate([hit] * 20)
    assert (found.low, found.high) == pytest.approx(stats.binomtest(20 * hit, 20).proportion_ci())
