"""Platt and isotonic scaling, fitted without the rows that they are judged on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import DTypeLike
from scipy.special import logit
from sklearn.isotonic import IsotonicRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from interp import Groups, InterpError, Labels, Numbers, checked
from interp.kit import SmallSeed, as_binary, as_numbers, checked_methods
from probes.estimators.logistic import logistic_regression
from probes.folds import assign_folds, out_of_fold
from probes.metrics.estimate import group_codes
from probes.metrics.forecasts import as_probabilities
from probes.targets import Target

_SUREST = 0.999  # a stated 0 or 1 has no log-odds
_SLIGHT_PENALTY = 100.0  # only so that separable scores have a finite slope


@checked_methods
@dataclass(frozen=True, repr=False, eq=False)
class Calibrated:
    """What `calibrate` returns. Call it on new scores to scale them, by a fit on all rows.

    Attributes:
        probs: Each row's probability, from a fit on other groups. Judge the scaling by these.
        method: `"platt"` or `"isotonic"`.
    """

    probs: Float[np.ndarray, " row"]
    method: str
    _scale: Callable[[Numbers], np.ndarray]

    def __call__(self, scores: Numbers) -> Float[np.ndarray, " new"]:
        """The probabilities of new scores."""
        return self._scale(scores)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.probs, dtype=dtype)

    def __repr__(self) -> str:
        return f"Calibrated({self.method}, {len(self.probs):,} cross-fitted probabilities)"


@checked
def calibrate(
    labels: Labels,
    scores: Numbers,
    groups: Groups | None = None,
    *,
    method: Literal["platt", "isotonic"] | str = "platt",
    probabilities: bool = False,
    folds: int = 5,
    seed: SmallSeed = 0,
) -> Calibrated:
    """Map scores to probabilities. Each row's comes from a map fitted on other groups.

    Args:
        labels: Two classes, of which the greater is the positive one.
        scores: A number for each row.
        groups: Rows that are not independent share a value.
        method: `"platt"` is sigmoid(a * score + b). `"isotonic"` is any rising map, and needs more rows.
        probabilities: The scores are probabilities already. Platt scaling then works on their log-odds.
        folds: The number of folds.
        seed: Seeds the folds.
    """
    if method not in ("platt", "isotonic"):
        raise InterpError(f"Unknown method {method!r}. Use 'platt' or 'isotonic'.")
    read = partial(_read_scores, method=method, probabilities=probabilities)
    positive, _ = as_binary(labels, "labels")
    x = read(scores, rows=len(positive))
    target = Target.of(positive, len(positive))
    fold = assign_folds(target, group_codes(groups, len(x)), folds, seed)

    def fit_and_scale(_: Target, train: np.ndarray) -> np.ndarray:
        scale = _fit(method, x[train], positive[train])
        return scale(x[~train])

    probs = out_of_fold(fit_and_scale, target, fold)
    final_scale = _fit(method, x, positive)
    return Calibrated(probs, method, lambda new: final_scale(read(new)))


def _read_scores(
    scores: Numbers, *, method: str, probabilities: bool, rows: int | None = None
) -> Float[np.ndarray, " row"]:
    if not probabilities:
        return as_numbers(scores, "scores", rows)
    stated = as_probabilities(scores, rows)
    return logit(stated.clip(1 - _SUREST, _SUREST)) if method == "platt" else stated


def _fit(
    method: str, x: Float[np.ndarray, " row"], positive: Bool[np.ndarray, " row"]
) -> Callable[[np.ndarray], np.ndarray]:
    if method == "isotonic":
        return IsotonicRegression(y_min=0, y_max=1, out_of_bounds="clip").fit(x, positive).predict
    fitted = make_pipeline(StandardScaler(), logistic_regression(C=_SLIGHT_PENALTY)).fit(x[:, None], positive)
    return lambda new: fitted.predict_proba(new[:, None])[:, 1]
