"""The layer sweep: where is a label represented, and how sure can we be?"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from jaxtyping import Int

from interp import Activations, InterpError
from interp.labels import as_column
from interp.progress import progress_bar
from probes.estimators.base import Probe
from probes.metrics.estimate import Bootstrap, Statistic, group_codes
from probes.sweeps import baselines
from probes.sweeps.candidates import Candidate, as_spans, list_candidates
from probes.sweeps.folds import FitAndScore, assign_folds, inner_merits, merge_repeats, out_of_fold
from probes.sweeps.intervals import CrossValidatedIntervals
from probes.sweeps.parallel import in_parallel, workers_for
from probes.sweeps.result import SweepResult
from probes.targets import Target, Task


def sweep(
    acts: Any,
    labels: Any,
    groups: Any = None,
    seed: int = 0,
    *,
    probe: Probe | Any = None,
    poolings: Any = None,
    task: Task = "auto",
    texts: Sequence[str] | Any = None,
    folds: int = 5,
    shuffles: int = 5,
    resamples: int = 1000,
    jobs: int | None = None,
    progress: bool = True,
) -> SweepResult:
    """Cross-validate a probe at every layer, beside baselines that need no model.

    The peak of a noisy curve flatters. So for the headline figure, `best`, each fold is scored at the layer, pooling
    and span that a cross-validation of the other folds chose.

    Args:
        acts: Activations, or an array `[row, layer, d]`; or several of them by name, to compare spans of tokens.
        labels: One for each row. The metric is AUROC for two classes, its mean over classes for several, and
            Spearman's rho for a continuous label.
        groups: Rows that are not independent share a group, and are split and resampled together. Rows with the
            same text are always grouped.
        seed: Seeds the folds, the shuffles and the resamples.
        probe: The probe to clone for each fit; by default a `LinearProbe`, or for ragged rows a `MeanPoolProbe`.
        poolings: Poolings of ragged rows to compare: some of `"last"`, `"mean"`, `"attention"` and `"covariance"`,
            or probes of your own by name.
        task: See `LinearProbe`.
        texts: Each row's text for the baselines, if the activations do not know it.
        folds: The number of folds.
        shuffles: How many label shuffles the shuffled baseline averages, at the best layer.
        resamples: The number of bootstrap resamples.
        jobs: How many layers to fit at once, on Linux. By default as many as cores and memory allow.
        progress: Show a bar on long work.
    """
    spans = as_spans(acts)
    candidates = list_candidates(spans, probe, poolings, seed)
    rows = candidates[0].acts
    asked = [task, *(candidate.probe.task for candidate in candidates)]
    target = Target.of(labels, len(rows), next((each for each in asked if each != "auto"), "auto"))
    texts = _texts(spans.values()) if texts is None else list(map(str, as_column(texts, "texts", len(rows))))
    if shuffles < 1:
        raise InterpError(f"The shuffled baseline needs at least 1 shuffle, but {shuffles} were asked for.")
    given = group_codes(groups, len(rows))
    units, fold = _split(target, given, texts, folds, seed)
    intervals = CrossValidatedIntervals(Bootstrap(len(rows), units, resamples=resamples, seed=seed), target)

    def cross_validate(index: int) -> tuple[np.ndarray, np.ndarray]:
        fit_and_score = candidates[index].fitter(units)
        inner = inner_merits(fit_and_score, target, fold) if len(candidates) > 1 else np.zeros(folds)
        return out_of_fold(fit_and_score, target, fold), inner

    workers = workers_for(candidates, jobs)
    with progress_bar(len(candidates), "Probing", "probe", enabled=progress) as bar:
        scores, merits = zip(*in_parallel(cross_validate, len(candidates), workers, bar.update), strict=True)
    curve = intervals.of([target.statistic(each) for each in scores])
    winner = _best(np.array([estimate.value for estimate in curve]))
    choices = [_best(column) for column in np.array(merits).T]
    held_out = np.array(scores)[np.array(choices)[np.unique(fold, return_inverse=True)[1]], np.arange(len(rows))]

    best = target.statistic(held_out)
    surface = {
        name: target.statistic(out_of_fold(fit, target, fold)) for name, fit in _surface(spans.values(), texts).items()
    }
    null = _shuffled(candidates[winner], target, units, folds, shuffles, seed, workers)
    return SweepResult(
        best=intervals.of([best])[0],
        choice=candidates[winner].choice,
        curve=dict(zip([candidate.choice for candidate in candidates], curve, strict=True)),
        baselines=dict(zip(["shuffled", *surface], intervals.of([null, *surface.values()]), strict=True)),
        margins={name: intervals.of_difference(best, statistic) for name, statistic in surface.items()},
        probe=candidates[winner].fit(target, units),
        scores=held_out,
        labels=target.labels,
        groups=units,
        folds=fold,
        fold_choices=[candidates[index].choice for index in choices],
        metric=target.metric,
        chance=target.chance,
        notes=_notes(given, units, texts is not None and any(texts)),
    )


def check_labels(
    labels: Any, groups: Any = None, *, texts: Sequence[str] | None = None, folds: int = 5, task: Task = "auto"
) -> None:
    """Raise now what `sweep` would raise about these labels and groups, before hours go into capturing."""
    target = Target.of(labels, len(labels), task)
    _split(target, group_codes(groups, len(target)), texts, folds, seed=0)


def _split(
    target: Target, groups: Int[np.ndarray, " row"], texts: Sequence[str] | None, folds: int, seed: int
) -> tuple[Int[np.ndarray, " row"], Int[np.ndarray, " row"]]:
    """Each row's independent unit, and its fold."""
    units = merge_repeats(groups, texts) if texts is not None and any(texts) else groups
    try:
        return units, assign_folds(target, units, folds, seed)
    except InterpError as error:
        if units.max() == groups.max():
            raise
        raise InterpError(f"{error.problem} Rows with the same text count as one group.", row=error.row) from None


def _best(merits: np.ndarray) -> int:
    """The highest. Of several tied, as perfect layers are, the middle one is furthest from a drop."""
    tied = np.flatnonzero(merits == np.nanmax(merits))
    return int(tied[(len(tied) - 1) // 2])


def _texts(spans: Iterable[Activations]) -> list[str] | None:
    known = [texts for span in spans if (texts := span.texts) is not None]
    return ["\n".join(dict.fromkeys(row)) for row in zip(*known, strict=True)] or None


def _surface(spans: Collection[Activations], texts: Sequence[str] | None) -> dict[str, FitAndScore]:
    lengths = [found for span in spans if (found := span.lengths) is not None]
    lengths += [span.counts for span in spans if span.ragged]
    if texts is None or not any(texts):
        return {"length": baselines.by_length(*lengths)} if lengths else {}
    characters = np.array([len(text) for text in texts])
    return {"length": baselines.by_length(characters, *lengths), "bag_of_words": baselines.by_words(texts)}


def _shuffled(
    candidate: Candidate,
    target: Target,
    units: Int[np.ndarray, " row"],
    folds: int,
    count: int,
    seed: int,
    workers: int,
) -> Statistic:
    """The mean of the metric over `count` shuffles of the labels."""
    rng = np.random.default_rng(seed)
    nulls: list[tuple[Target, np.ndarray]] = []
    for attempt in range(30 * count):
        null = baselines.shuffled(target, units, rng, within=attempt >= 20 * count)
        with suppress(InterpError):  # with few groups, a shuffle can leave a class in too few of them
            nulls.append((null, assign_folds(null, units, folds, seed)))
        if len(nulls) == count:
            break
    else:
        raise InterpError("There are too few groups to cross-validate shuffled labels. Add more groups.")
    fit_and_score = candidate.fitter(units)
    scores = in_parallel(lambda index: out_of_fold(fit_and_score, *nulls[index]), count, min(workers, count))
    statistics = [null.statistic(each) for each, (null, _) in zip(scores, nulls, strict=True)]
    return lambda weights: np.mean([statistic(weights) for statistic in statistics], axis=0)


def _notes(given: Int[np.ndarray, " row"], units: Int[np.ndarray, " row"], has_texts: bool) -> list[str]:
    notes = []
    if units.max() < given.max():
        notes.append(
            f"Rows with the same text were kept together, which leaves {units.max() + 1:,} independent groups."
        )
    if not has_texts:
        notes.append("The rows' texts are not known, so there is no bag-of-words baseline. Pass texts= to get one.")
    return notes
