"""The audit's controls: covariates removed, and labels shuffled."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.stats import rankdata

from interp.labels import as_column, as_numbers
from probes.metrics.estimate import Statistic, Weights
from probes.metrics.ranking import weighted_auroc


@dataclass(frozen=True)
class Null:
    """The central 95% of conflict AUROCs under shuffling, and the two-sided p = (b + 1) / (R + 1) of the real one."""

    low: float
    high: float
    p: float


def covariate_matrix(covariates: Any, rows: int) -> Float[np.ndarray, "row column"]:
    """From one column, a `[row, k]` array, a mapping or a data frame. Categories become indicator columns."""
    if isinstance(covariates, Mapping) or hasattr(covariates, "columns"):
        named = {f"the covariate {name!r}": covariates[name] for name in covariates}
    elif np.ndim(covariates) == 2:
        named = {f"covariate {index}": column for index, column in enumerate(np.asarray(covariates).T)}
    else:
        named = {"the covariate": covariates}
    columns = [np.empty((rows, 0))]
    for name, values in named.items():
        column = as_column(values, name, rows)
        numeric = column.dtype.kind in "biuf"
        columns.append(as_numbers(column, name)[:, None] if numeric else column[:, None] == np.unique(column)[1:])
    matrix = np.hstack(columns).astype(np.float64)
    matrix = matrix[:, np.ptp(matrix, axis=0) > 0]
    return (matrix - matrix.mean(0)) / matrix.std(0)


def separable(covariates: Float[np.ndarray, "row column"], cells: Int[np.ndarray, " row"]) -> bool:
    """Whether every covariate varies within the cells, so that its effect can be told from theirs."""
    members = (cells[:, None] == np.unique(cells)).astype(np.float64)
    ranks = [np.linalg.matrix_rank(x) if x.size else 0 for x in (covariates, members, np.hstack([covariates, members]))]
    return bool(ranks[2] == ranks[0] + ranks[1])


def adjusted_auroc(
    scores: Float[np.ndarray, " row"],
    covariates: Float[np.ndarray, "row column"],
    cells: Int[np.ndarray, " row"],
    positive: int,
    negative: int,
) -> Statistic:
    """The AUROC of one cell over another once the covariates' linear effect is removed, refitted in each resample.

    The slopes are estimated within cells. Across cells, a covariate that merely goes with the label would be given
    the label's effect.
    """
    design = np.hstack([covariates, cells[:, None] == np.unique(cells)])
    compared = (cells == positive) | (cells == negative)

    def statistic(weights: Weights) -> Float[np.ndarray, " resample"]:
        values = []
        for drawn in weights.T:
            weighted = design.T * drawn
            slopes = np.linalg.lstsq(weighted @ design, weighted @ scores, rcond=1e-10)[0][: covariates.shape[1]]
            # Rounding, so that scores which the covariates explain exactly come out tied, not ordered by noise.
            residuals = np.round((scores[compared] - covariates[compared] @ slopes) / (scores.std() or 1), 5)
            values.append(weighted_auroc(cells[compared] == positive, residuals)(drawn[compared, None])[0])
        return np.array(values)

    return statistic


def shuffle_null(
    positive: Bool[np.ndarray, " row"],
    scores: Float[np.ndarray, " row"],
    groups: Int[np.ndarray, " row"],
    count: int,
    seed: int,
) -> Null:
    """Shuffle group by group: those with one label exchange labels, and those with both swap theirs or do not."""
    rng, ranks = np.random.default_rng(seed), rankdata(scores)
    groups = np.unique(groups, return_inverse=True)[1]
    sizes, share = np.bincount(groups), np.bincount(groups, positive) / np.bincount(groups)
    pure = (share == 0) | (share == 1)

    def area(labels: np.ndarray) -> float:
        count = labels.sum()
        return (ranks[labels].sum() - count * (count + 1) / 2) / (count * (len(labels) - count))

    nulls = np.empty(count)
    for index in range(count):
        flipped = rng.random(len(sizes)) < 0.5
        flipped[pure] = rng.permutation(share[pure]) != share[pure]
        nulls[index] = area(positive ^ flipped[groups])
    as_extreme = int((np.abs(nulls - 0.5) >= abs(area(positive) - 0.5) - 1e-12).sum())
    low, high = np.quantile(nulls, [0.025, 0.975]).tolist()
    return Null(low, high, p=(as_extreme + 1) / (count + 1))
