"""A probe that scores well may follow something that merely goes with its label. Only rows where they part can tell."""

from dataclasses import replace

import numpy as np
from jaxtyping import Int

from directions import CELLS, cell_indices
from interp import Groups, Labels, Numbers, checked
from interp.kit import Seed, as_binary, as_column, as_numbers
from probes.confounds.comparisons import A, B, C, Comparisons, D, groups_in
from probes.confounds.controls import Covariates, covariate_matrix, shuffle_null
from probes.confounds.outliers import check_scores
from probes.confounds.result import Audit
from probes.confounds.verdict import judge_audit
from probes.metrics.estimate import FEWEST_GROUPS, Bootstrap, group_codes

_FEWEST_SHUFFLES = 1000


@checked
def audit(
    scores: Numbers,
    label: Labels,
    confound: Labels,
    groups: Groups | None = None,
    *,
    covariates: Covariates | None = None,
    cross_validated: bool = False,
    resamples: int = 1000,
    seed: Seed = 0,
) -> Audit:
    """Say whether a probe follows its label or a suspected confound, from the rows where the two conflict.

    Args:
        scores: A probe's scores, on rows that it was not fitted on. Higher means the label.
        label: What the probe is meant to read; two values.
        confound: What it may read instead; two values, coded so that its 1 goes with the label's 1.
        groups: Rows that are not independent.
        covariates: Further variables to remove from the scores, such as length: a column, or several by name.
        cross_validated: The scores come from folds of these same rows, as a sweep's do. Each row then helped to score
            the others, which can double an AUROC's variance, so the intervals are widened by that bound.
        resamples: The number of resamples, and of shuffles.
        seed: Seeds both.
    """
    scores = as_numbers(scores, "scores")
    has_label, label_one = as_binary(label, "label", len(scores), need_both=False)
    has_confound, confound_one = as_binary(confound, "confound", len(scores), need_both=False)
    cells = cell_indices(has_label, has_confound)
    codes = group_codes(groups, len(scores))
    columns, inseparable = covariate_matrix({} if covariates is None else covariates, cells)
    if columns.size:
        check_scores(scores)

    counts = {cell: int((cells == index).sum()) for index, cell in enumerate(CELLS)}
    untested = Audit(
        "not testable", "", counts, scores, cells, _label_values=_values(label), _confound_values=_values(confound)
    )
    if shortage := _shortage_of_conflicts(cells, codes, "rows" if groups is None else "groups"):
        return replace(untested, reason=shortage)

    bootstrap = Bootstrap(len(scores), codes, resamples=resamples, seed=seed)
    comparisons = Comparisons(scores, cells, columns, bootstrap, bool(cross_validated))
    conflicts = (cells == B) | (cells == C)
    shuffles = max(resamples, _FEWEST_SHUFFLES)
    measured = replace(
        untested,
        adjusted=comparisons.adjusted_conflict(),
        conflict=comparisons.auroc((B, C)),
        null=shuffle_null(cells[conflicts] == B, scores[conflicts], codes[conflicts], shuffles, seed),
        agreement=comparisons.auroc((A, D)),
        label_effect=comparisons.auroc((A, C), (B, D)),
        confound_effect=comparisons.auroc((A, B), (C, D)),
    )

    verdict, reason = judge_audit(measured, comparisons.explained)
    if inseparable:
        determined = " and ".join(inseparable)
        reason += f" The label and the confound determine {determined}, which therefore could not be removed."
    if conflicts.mean() > 0.6:
        reason += " Most rows conflict: if the confound's 0 is what goes with the label's 1, reverse it."
    for name, one in (("label", label_one), ("confound", confound_one)):
        if one != 1:
            reason += f" The {name}'s 1 is {one!r}."
    return replace(measured, verdict=verdict, reason=reason)


def _shortage_of_conflicts(cells: Int[np.ndarray, " row"], codes: Int[np.ndarray, " row"], unit: str) -> str | None:
    """Why there can be no audit, if either conflict cell has too few independent rows."""
    shortages = []
    for name, cell in (("B", B), ("C", C)):
        count = groups_in(cell, cells, codes)
        if count < FEWEST_GROUPS:
            label, confound = CELLS[name]
            shortages.append(f"cell {name} (label {label}, confound {confound}) has {count}")
    if not shortages:
        return None
    return (
        f"Only rows where the two conflict can tell. That takes {FEWEST_GROUPS} {unit} each way, "
        f"but {' and '.join(shortages)}. Collect more such rows."
    )


def _values(variable: Labels) -> list[object]:
    """What the user calls a binary variable's 0 and 1."""
    values = np.unique(as_column(variable, "the variable")).tolist()
    return values if len(values) == 2 else [0, 1]
