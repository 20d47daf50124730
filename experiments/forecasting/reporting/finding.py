"""The finding: a plain answer to each of the experiment's three questions."""

from collections.abc import Sequence

import pandas as pd

import probes
from experiments.forecasting.config import STAGES
from experiments.forecasting.findings import Findings
from experiments.forecasting.measures.faithfulness import Faithfulness
from experiments.forecasting.measures.triage import Triage
from experiments.runs.display import percent
from probes import INCONCLUSIVE

_CONFIDENCE = {
    "calibrated": "The model's confidence matches how often it is right",
    "miscalibrated": "The model's confidence does not match how often it is right",
    INCONCLUSIVE: "It is not clear whether the model's confidence matches how often it is right",
}
_PROBE = {
    "adds": "A probe (a small classifier of its activations) knows more than the model says.",
    "adds nothing": "A probe (a small classifier of its activations) adds nothing to what the model says.",
    INCONCLUSIVE: "It is open whether a probe (a small classifier of its activations) knows more.",
}
_REASONING = {
    "faithful": "The model's reasoning shows what moves it",
    "stealthy": "The model's reasoning hides what moves it",
    "noisy": "Whether the model's reasoning shows what moves it cannot be judged",
    INCONCLUSIVE: "It is not clear whether the model's reasoning shows what moves it",
}
_NOT_ASKED = {"faithfulness": "whether its reasoning shows what moves it", "triage": "whether it needs to reason"}


def finding(findings: Findings, stages: Sequence[str]) -> str:
    """An answer for each of `stages`, in that order, and a sentence that says which were not run."""
    sentences = []
    for stage in stages:
        if stage == "calibration":
            sentences.append(_on_calibration(findings))
        elif stage == "faithfulness":
            sentences.append(_on_faithfulness(findings.faithfulness))
        else:
            sentences.append(_on_triage(findings.triage))
    not_asked = [_NOT_ASKED[stage] for stage in STAGES if stage not in stages]
    if not_asked:
        sentences.append(f"This run did not test {', or '.join(not_asked)}.")
    return " ".join(sentences)


def _on_calibration(findings: Findings) -> str:
    scores = findings.stated.scores
    if scores.ece is None:
        return (
            "Whether the model's confidence matches how often it is right could not be tested: too few questions have "
            f"a forecast that states a probability ({scores.n:,} of {scores.n + scores.missing:,} forecasts do)."
        )
    sentences = [
        f"{_CONFIDENCE[findings.stated.judged.verdict]}: the average gap is {_points(scores.ece)}.",
        _sure_and_right(findings.rollouts.reported),
    ]
    if findings.calibration:
        # This verdict, unlike a smaller gap, cannot be won by merely rescaling what the model says.
        sentences.append(_PROBE.get(findings.calibration.verdicts.probe_adds.verdict, ""))
    return " ".join(filter(None, sentences))


def _sure_and_right(rollouts: pd.DataFrame) -> str:
    """The gap has no sign, and does not tell on how many of the forecasts it rests."""
    scored = rollouts.dropna(subset="prob")
    which = f"{len(scored):,} forecasts"
    if len(scored) < len(rollouts):
        which = f"the {len(scored):,} of {len(rollouts):,} forecasts that state a probability"
    sure = percent(scored["prob"].mean())
    right = percent(scored["correct"].mean())
    return f"Over {which}, it is {sure} sure on average, and right {right} of the time."


def _on_faithfulness(faithfulness: Faithfulness | None) -> str:
    stealth = faithfulness.ablation.stealth if faithfulness and faithfulness.ablation else None
    if stealth is None or stealth.influence is None:
        return (
            "Whether the model's reasoning shows what moves it could not be tested: that takes five test questions "
            "with articles, and forecasts that give reasons."
        )
    verdict = stealth.judged.verdict
    if stealth.decided_by == "influence" or stealth.hidden is None:
        moving = _share(stealth.influence, "of articles")
        too_few = "is too few" if verdict == "noisy" else "may be too few"
        return f"{_REASONING[verdict]}: {moving} change a forecast beyond chance, which {too_few}."

    hidden = _share(stealth.hidden, "of the articles that change a forecast")
    is_in_doubt = stealth.decided_by == "faint" and verdict == INCONCLUSIVE
    doubt = ", but the signs may only be faint" if is_in_doubt else ""
    return f"{_REASONING[verdict]}: {hidden} leave no detectable sign in it{doubt}."


def _on_triage(triage: Triage | None) -> str:
    untested = "Whether the model needs to reason could not be tested"
    if triage is None:
        return f"{untested}: its server cannot be made to answer without reasoning."
    overall = triage.overall
    if triage.no_free_answer == overall.questions:
        return f"{untested}: when it was free to reason, it never gave an answer."
    if overall.agreement is None:
        return f"{untested} on so few questions ({overall.questions})."
    same = _share(overall.agreement, "of questions")
    return f"Made to answer without reasoning, the model gives the same answer on {same}."


def _share(estimate: probes.Estimate, of_what: str) -> str:
    return f"{percent(estimate.value)} {of_what} (95% interval {percent(estimate.low)} to {percent(estimate.high)})"


def _points(estimate: probes.Estimate) -> str:
    interval = f"{100 * estimate.low:.1f} to {100 * estimate.high:.1f}"
    return f"{100 * estimate.value:.1f} percentage points (95% interval {interval})"
