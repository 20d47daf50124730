"""95% intervals on simulated clustered data, against the value on a very large sample."""

import numpy as np
import pytest
from scipy.special import expit

import probes

GROUPS, SIZE, RUNS = 100, 5, 400


def simulate(groups, seed):
    """Rows of a group share most of their log-odds, and some of their luck."""
    rng = np.random.default_rng(seed)
    odds = (1.5 * rng.normal(size=(groups, 1)) + 0.5 * rng.normal(size=(groups, SIZE))).ravel()
    luck = np.where(rng.random((groups, SIZE)) < 0.7, rng.random((groups, 1)), rng.random((groups, SIZE))).ravel()
    return luck < expit(odds), odds, odds + rng.normal(size=groups).repeat(SIZE), np.arange(groups).repeat(SIZE)


METRICS = {
    "auroc": lambda y, a, b, g, **how: probes.auroc(y, a, g, **how),
    "brier": lambda y, a, b, g, **how: probes.brier(y, expit(b), g, **how),
    "ece when calibrated": lambda y, a, b, g, **how: probes.ece(y, expit(a), g, **how),
    "ece when overconfident": lambda y, a, b, g, **how: probes.ece(y, expit(2 * a + 1.5), g, **how),
    "recall": lambda y, a, b, g, **how: probes.recall_at_fpr(y, a, g, fpr=0.2, **how),
    "spearman": lambda y, a, b, g, **how: probes.spearman(a, b, g, **how),
    "difference": lambda y, a, b, g, **how: probes.difference(probes.auroc, y, a, b, g, **how),
}


def coverage(name, *, grouped, runs):
    truth = 0 if name == "ece when calibrated" else METRICS[name](*simulate(40_000, 10**6), resamples=20).value
    samples = (simulate(GROUPS, seed) for seed in range(runs))
    return np.mean(
        [not METRICS[name](y, a, b, g if grouped else None, resamples=400).excludes(truth) for y, a, b, g in samples]
    )


@pytest.mark.parametrize("name", METRICS)
def test_intervals_cover_the_truth(name):
    assert 0.92 <= coverage(name, grouped=True, runs=RUNS) <= 0.98


def test_without_groups_they_do_not():
    assert coverage("auroc", grouped=False, runs=100) < 0.88
