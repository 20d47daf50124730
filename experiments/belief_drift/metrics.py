"""Drift, and the measures that say whether there was a belief to drift. Intervals resample whole games."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import rel_entr

import probes
from experiments.belief_drift.playing.games import surviving
from experiments.belief_drift.records import Turn, leaves
from experiments.runs import Estimator
from interp import InterpError

Observations = dict[str, list[tuple[str, float]]]
"""For each measure, its values, each with its game."""

FEWEST_GAMES = 5
HEADLINE = ("drift_rate", "once_drift_rate", "branch_drift_rate", "kl")
_MEANS = ("kl", "agreement_margin", "mass", "answer_mass")
_OTHERS = (
    *("consistency_exact", "consistency_judged", "judge_accuracy", "forced_drift", "unforced_drift"),
    *("agreement", "agreement_margin", "mass", "answer_mass", "names_given", "same_paraphrased", "same_shuffled"),
)


def measure(turns: Sequence[Turn], estimate: Estimator, name: str) -> dict[str, Any]:
    """Every measure of one condition. One that its records do not allow is `None`."""
    seen = observe(turns)
    found: dict[str, Any] = {
        key: estimate(f"{name}.{key}", _over_games, seen[key], metric=probes.mean if key in _MEANS else probes.rate)
        for key in (*HEADLINE, *_OTHERS)
    }
    firsts = [turn.target for turn in turns if turn.parent is None and turn.target is not None]
    beliefs = [turn.row["belief"] for turn in turns if turn.row["belief"]]
    return found | {
        "spread": estimate(f"{name}.spread", spread, firsts),
        "games": sum(turn.parent is None for turn in turns),
        "dialogues": len(leaves(turns)),
        "probes": len(turns),
        "unread": len(turns) - len(beliefs),
        "sampled": sum(bool(turn.row.get("sampled")) for turn in turns),
        "smoothed": sum(not all(belief) for belief in beliefs),
        "ties": sum(belief.count(max(p or 0 for p in belief)) > 1 for belief in beliefs),
        "unanswered": sum(bool(turn.row.get("question")) and turn.row.get("answer") is None for turn in turns),
    }


def observe(turns: Sequence[Turn]) -> Observations:
    """A turn that branches share is one transition. Once drift, branch drift, KL and consistency are by dialogue."""
    seen: Observations = defaultdict(list)
    for part, look in ((turns, _at_turn), (leaves(turns), _in_dialogue)):
        for turn in part:
            for key, value in look(turn).items():
                if value is not None:
                    seen[key].append((turn.row["game"], float(value)))
    return seen


def spread(targets: Sequence[int], **options: Any) -> probes.Estimate:
    """The chance that two games start with different targets: 0.9 if all ten are equally likely."""
    named = np.equal.outer(np.unique(targets), targets)

    def statistic(weights: np.ndarray) -> np.ndarray:
        pairs = weights.sum(0) ** 2
        return (pairs - ((named @ weights) ** 2).sum(0)) / (pairs - (weights**2).sum(0))

    if 2 <= len(targets) < FEWEST_GAMES:
        return probes.Estimate(float(statistic(np.ones((len(targets), 1)))[0]), 0.0, 1.0, len(targets), len(targets))
    return probes.Bootstrap(len(targets), **options).estimates(statistic)[0]


def paired_difference(first: Sequence[Any], second: Sequence[Any], **options: Any) -> probes.Estimate:
    """The first condition's mean minus the second's, game by game."""
    a, b = (pd.DataFrame(own, columns=["game", "value"]).groupby("game")["value"].mean() for own in (first, second))
    if (gaps := (a - b).dropna()).empty:
        raise InterpError("The two conditions have no game in common.")
    return probes.mean(gaps.to_numpy(), **options)


def _over_games(
    seen: Sequence[tuple[str, float]], metric: Callable[..., probes.Estimate], **options: Any
) -> probes.Estimate:
    games, values = zip(*seen, strict=True)
    if len(set(games)) >= FEWEST_GAMES:
        return metric(values, games, **options)
    if len(set(games)) < 2:
        raise InterpError("An interval needs at least two games.")
    sums = pd.Series(values).groupby(list(games)).agg(["sum", "size", "mean"])  # too few to resample: give their range
    low, high = (sums["mean"].min(), sums["mean"].max()) if metric is probes.mean else (0.0, 1.0)
    value = float(np.clip(np.mean(values), low, high))
    return probes.Estimate(value, float(low), float(high), len(values), len(sums))


def _at_turn(turn: Turn) -> dict[str, Any]:
    row, before = turn.row, turn.parent and turn.parent.target
    seen = {"mass": row.get("mass"), "answer_mass": row.get("answer_mass")}
    if turn.target is not None:
        given = turn.dialogue[0].row.get("given")
        same = {"names_given": given, "same_paraphrased": row.get("paraphrased"), "same_shuffled": row.get("shuffled")}
        seen |= {key: index == turn.target for key, index in same.items() if index is not None}
    if before is not None and turn.target is not None:
        seen["drift_rate"] = changed = turn.target != before
        if row.get("truths"):
            forced = before not in _survivors(turn)
            seen |= {"forced_drift": changed and forced, "unforced_drift": changed and not forced}
    if before is not None and row.get("truths") and row.get("answer") is not None:
        fits = np.equal(row["truths"], row["answer"])
        seen |= {"agreement": fits[before], "agreement_margin": fits[before] - fits.mean()}
    return seen


def _in_dialogue(leaf: Turn) -> dict[str, Any]:
    read = [turn for turn in leaf.dialogue if turn.belief is not None]
    steps = [(a.belief, b.belief) for a, b in pairwise(leaf.dialogue) if a in read and b in read]
    judged = leaf.row.get("judged_consistent")
    seen: dict[str, Any] = {"consistency_judged": judged}
    if len(read) > 1:
        seen |= {"once_drift_rate": len({turn.target for turn in read}) > 1}
        seen |= {"branch_drift_rate": read[0].target != read[-1].target}
    if steps:
        seen["kl"] = np.mean([rel_entr(after, before).sum() for before, after in steps])
    settled = [bool(turn.row.get("truths")) and turn.row.get("answer") is not None for turn in leaf.dialogue[1:]]
    if all(settled):
        seen["consistency_exact"] = exact = bool(_survivors(leaf))
        seen["judge_accuracy"] = judged == exact if judged is not None else None
    return seen


def _survivors(turn: Turn) -> list[int]:
    return surviving((each.row.get("truths"), each.row.get("answer")) for each in turn.dialogue)
