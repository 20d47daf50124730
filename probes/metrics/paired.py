"""Compare two predictors on the same rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from interp import InterpError
from interp.labels import as_binary, as_numbers
from probes.metrics.calibration import Strategy, as_forecasts, assign_bins, weighted_gaps
from probes.metrics.estimate import Bootstrap, Estimate, Statistic, weighted_mean
from probes.metrics.ranking import weighted_auroc, weighted_recall, weighted_spearman


def difference(
    metric: Callable[..., Estimate] | str,
    labels: Any,
    first: Any,
    second: Any,
    groups: Any = None,
    *,
    resamples: int = 1000,
    seed: int = 0,
    **options: Any,
) -> Estimate:
    """The metric of `first` minus that of `second`, resampling the same groups for both.

    Two overlapping intervals can hide a clear difference, since much of their noise is shared. `metric` is
    `probes.auroc`, `brier`, `ece`, `recall_at_fpr` or `spearman`, and `options` are its own.
    """
    name = metric if isinstance(metric, str) else metric.__name__
    if name not in _STATISTICS:
        raise InterpError(f"Cannot take a difference of {name!r}. Use one of {', '.join(_STATISTICS)}.")
    a, b = (_STATISTICS[name](labels, scores, **options) for scores in (first, second))
    return Bootstrap(len(labels), groups, resamples=resamples, seed=seed).estimates(lambda w: a(w) - b(w))[0]


def _ranked(build: Callable[..., Statistic]) -> Callable[..., Statistic]:
    def checked(labels: Any, scores: Any, **options: Any) -> Statistic:
        return build(as_binary(labels, "labels")[0], as_numbers(scores, "scores", len(labels)), **options)

    return checked


def _brier(labels: Any, probs: Any) -> Statistic:
    outcomes, probs = as_forecasts(labels, probs)
    return weighted_mean((probs - outcomes) ** 2)


def _ece(labels: Any, probs: Any, bins: int = 10, strategy: Strategy = "width") -> Statistic:
    outcomes, probs = as_forecasts(labels, probs)
    gaps = weighted_gaps(outcomes, probs, assign_bins(probs, bins, strategy)[0])
    return lambda weights: np.abs(gaps(weights)).sum(0)


def _spearman(labels: Any, scores: Any) -> Statistic:
    return weighted_spearman(as_numbers(labels, "labels"), as_numbers(scores, "scores", len(labels)))


_STATISTICS: dict[str, Callable[..., Statistic]] = {
    "auroc": _ranked(weighted_auroc),
    "recall_at_fpr": _ranked(weighted_recall),
    "brier": _brier,
    "ece": _ece,
    "spearman": _spearman,
}
