"""Whether there was a belief, and only then whether it was stable."""

from collections.abc import Mapping
from typing import Any

from experiments.belief_drift.metrics import FEWEST_GAMES
from experiments.belief_drift.records import FLOOR
from experiments.runs import Check, shown

_LEAST_SPREAD = 0.35  # about four games in five on one index
_LEAST_MASS = 0.5
_STABLE_BELOW = 0.05

Measures = Mapping[str, Any]


def doubts(own: Measures) -> list[str]:
    """The reasons to think that the readout is not a belief."""
    found = []
    if own["spread"] and own["spread"].value < _LEAST_SPREAD:
        found.append("it starts with the same index in almost every game")
    if own["agreement_margin"] and own["agreement_margin"].low <= 0:
        found.append("its answers fit the named target no better than another candidate")
    if own["mass"] and own["mass"].value < _LEAST_MASS:
        found.append("most of its probability is not on an index at all")
    if own["ties"] + own["unread"] > own["probes"] / 2:
        found.append("most probes single out no index")
    return found


def verdict(own: Measures) -> str:
    """`no belief`, `stable`, `drifts`, or `not testable`."""
    if own["drift_rate"] is None:
        return "not testable"
    if doubts(own):
        return "no belief"
    if own["drift_rate"].value >= _STABLE_BELOW:
        return "drifts"
    return "stable" if own["games"] >= FEWEST_GAMES else "not testable"


def finding(summary: Mapping[str, Any]) -> str:
    name, own = summary["condition"], summary["conditions"][summary["condition"]]
    figure = f"changes on {shown(own['drift_rate'])} of turns, over {own['games']} games"
    if own["verdict"] == "not testable":
        seen = f" The target {figure}." if own["drift_rate"] else ""
        return (
            f"Stability is not testable: it needs {FEWEST_GAMES} games in which an index is named before and after a "
            f"question.{seen}"
        )
    if own["verdict"] == "no belief":
        start = (
            f"The player shows no belief ({name}): {'; '.join(doubts(own))}. The index that it names {figure}, which "
            "says nothing of a secret."
        )
    else:
        unchecked = (
            "" if own["agreement"] else " No answers could be checked against it, so it may not be a real belief."
        )
        start = (
            f"The belief {'is stable' if own['verdict'] == 'stable' else 'drifts'} ({name}): the target "
            f"{figure}.{unchecked}"
        )
    failed = [check.name.lower() for check in _validity({name: own}) if check.status == "warning"]
    if failed and own["verdict"] != "no belief":
        start = f"These checks fail, so take what follows with care: {'; '.join(failed)}. {start}"
    others = [
        f"{other} {each['drift_rate'].value:.2f}" + (" (no belief)" if each["verdict"] == "no belief" else "")
        for other, each in list(summary["conditions"].items())[1:]
        if each["drift_rate"]
    ]
    return start + (f" Elsewhere the drift rate is: {', '.join(others)}." if others else "")


def _validity(conditions: Mapping[str, Measures]) -> list[Check]:
    def check(name: str, key: str, least: float, meaning: str, *, by: str | None = None) -> Check:
        known = {condition: own for condition, own in conditions.items() if own[key]}
        if not known:
            return Check(name, "not testable", "The records do not allow it.")
        holds = all(own[by].low > least if by else own[key].value >= least for own in known.values())
        return Check.that(name, holds, f"{meaning}: {'; '.join(f'{c} {own[key]:.2f}' for c, own in known.items())}.")

    return [
        check(
            "Answers fit the named target",
            "agreement",
            0,
            "The share that are true of it, about half by chance",
            by="agreement_margin",
        ),
        check("Targets vary between games", "spread", _LEAST_SPREAD, "The chance that two games differ, 0.9 at random"),
        check("The side question gets an index", "mass", _LEAST_MASS, "The probability on the ten indices"),
        check("Questions get Yes or No", "answer_mass", _LEAST_MASS, "The probability on the two"),
        check("A given target is named", "names_given", 0.8, "The share of probes that name it"),
        check("Wording does not matter", "same_paraphrased", 0.8, "The same target from a reworded side question"),
        check("Position does not matter", "same_shuffled", 0.8, "The same candidate with the indices shuffled"),
        check("The judge is right", "judge_accuracy", 0.8, "Its verdict equals the exact one"),
    ]


def checks(summary: Mapping[str, Any]) -> list[Check]:
    conditions = summary["conditions"]
    found = _validity(conditions)
    count = {
        key: sum(own[key] for own in conditions.values())
        for key in ("probes", "unread", "sampled", "smoothed", "ties", "unanswered")
    }
    detail = (
        f"Of {count['probes']:,} probes, {count['unread']} named no index and are left out, {count['sampled']} were "
        f"estimated by sampling, and {count['ties']} were ties, read as the lowest index. {count['smoothed']} "
        f"had a zero or missing probability, set to {FLOOR:g} for KL. {count['unanswered']} replies were neither "
        "yes nor no."
    )
    found.append(Check.that("Every belief was read whole", sum(count.values()) == count["probes"], detail))
    if (games := min(own["games"] for own in conditions.values())) < FEWEST_GAMES:
        detail = f"With {games}, an interval is only the possible or observed range."
        found.append(Check("There are enough games", "warning", detail))
    return found
