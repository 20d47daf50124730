"""What can be had without the model: from length, from the words alone, and from shuffled labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Int
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge

from probes.estimators.linear import LinearProbe
from probes.estimators.threads import blas_threads_for
from probes.sweeps.folds import FitAndScore
from probes.targets import Target


def by_length(*lengths: Int[np.ndarray, " row"]) -> FitAndScore:
    """A linear probe on the row's lengths and their logarithms."""
    features = np.column_stack([*lengths, *np.log1p(lengths)])

    def fit_and_score(target: Target, train: np.ndarray) -> np.ndarray:
        return (
            LinearProbe(task=target.task).fit(features[train], target.values[train]).decision_function(features[~train])
        )

    return fit_and_score


def by_words(texts: Sequence[str]) -> FitAndScore:
    """A linear model of which words, signs and adjacent pairs of them occur.

    Counting over all rows leaks nothing: a word that only test rows have keeps a weight of zero.
    """
    counts = CountVectorizer(
        binary=True, ngram_range=(1, 2), token_pattern=r"\w+|\S|^", dtype=np.float64
    ).fit_transform(texts)

    def fit_and_score(target: Target, train: np.ndarray) -> np.ndarray:
        solver: Any = Ridge() if target.classes is None else LogisticRegression(max_iter=1000)
        with blas_threads_for(counts.nnz):
            solver.fit(counts[train], target.values[train])
        return solver.predict(counts[~train]) if target.classes is None else solver.decision_function(counts[~train])

    return fit_and_score


def shuffled(
    target: Target, groups: Int[np.ndarray, " row"], rng: np.random.Generator, *, within: bool = False
) -> Target:
    """The labels cut loose from the rows. Where each group has one label, whole groups exchange theirs.

    Otherwise, `within` keeps each label in its group.
    """
    _, firsts = np.unique(groups, return_index=True)
    if np.array_equal(target.values, target.values[firsts][groups]):
        return replace(target, values=rng.permutation(target.values[firsts])[groups])
    if within:
        order = np.lexsort((rng.random(len(groups)), groups))[np.argsort(np.argsort(groups, kind="stable"))]
        return replace(target, values=target.values[order])
    return replace(target, values=rng.permutation(target.values))
