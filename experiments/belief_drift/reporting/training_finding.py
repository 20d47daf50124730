"""What training did, in at most four plain sentences. They follow one arm, and the picture has them all."""

from collections.abc import Mapping

from experiments.belief_drift.measuring.comparisons import SAME_DRIFT, Difference, claim_on_change
from experiments.belief_drift.measuring.evidence import NOT_TESTABLE
from experiments.belief_drift.measuring.findings import Assessment, Findings
from experiments.belief_drift.reporting.checks import failures
from experiments.belief_drift.reporting.finding import (
    ASKED_ASIDE,
    WHAT_A_TEST_NEEDS,
    caveat,
    whether_the_choice_is_real,
    why_no_belief,
)
from experiments.belief_drift.reporting.words import ARMS, what_would_decide
from experiments.runs.display import percent
from probes import INCONCLUSIVE, Estimate

_OUTCOMES = {
    "lower": "Training made the model's reported choice steadier",
    "higher": "Training made the model's reported choice less steady",
    INCONCLUSIVE: "These games cannot tell whether training made the model's reported choice steadier",
    "same": f"Training changed the steadiness of the model's reported choice by under {SAME_DRIFT * 100:g} points",
}
"""By an arm's verdict. The finding follows the first of these that any arm has."""


def training_finding(findings: Findings) -> str:
    """The outcome, the numbers of the arm that shows it most, and whether that arm holds a belief."""
    verdicts = [difference.verdict for difference in findings.differences.values()]
    if set(verdicts) == {NOT_TESTABLE}:
        return f"These games cannot test what training did to the model. {WHAT_A_TEST_NEEDS}"

    verdict = next(outcome for outcome in _OUTCOMES if outcome in verdicts)
    changes = _changes_with(verdict, findings.differences)
    arm = max(changes, key=lambda name: abs(changes[name].value))
    untrained = findings.first
    trained = findings.conditions[arm]

    size = "the largest such change is" if len(changes) > 1 else "a change of"
    sentences = [
        _outcome(verdict, verdicts),
        f"{ASKED_ASIDE}, it named a new one after {_drift(untrained)} of its answers before training, and "
        f"{_drift(trained)} once {ARMS[arm]}: {size} {_in_points(changes[arm])}.",
        _belief_afterwards(trained),
    ]
    if verdict == INCONCLUSIVE:
        sentences.append(what_would_decide(claim_on_change(changes[arm])))
    elif trained.evidence.belief != "absent":
        failed_in_either = dict.fromkeys(failures(trained) + failures(untrained))
        sentences.append(caveat(list(failed_in_either)))
    return " ".join(filter(None, sentences))


def _changes_with(verdict: str, differences: Mapping[str, Difference]) -> dict[str, Estimate]:
    """The change in drift of each arm that has this verdict."""
    changes = {}
    for arm, difference in differences.items():
        if difference.verdict == verdict and difference.drift_rate is not None:
            changes[arm] = difference.drift_rate
    return changes


def _outcome(verdict: str, verdicts: list[str]) -> str:
    sentence = _OUTCOMES[verdict]
    if len(verdicts) > 1:
        how_many = "each" if set(verdicts) == {verdict} else verdicts.count(verdict)
        sentence += f", in {how_many} of the {len(verdicts)} ways that were tried"
    if verdict == "lower" and "higher" in verdicts:
        sentence += f", and less steady in {verdicts.count('higher')}"
    return f"{sentence}."


def _drift(assessment: Assessment) -> str:
    rate = assessment.measures.drift_rate
    return "an unknown share" if rate is None else percent(rate.value)


def _in_points(change: Estimate) -> str:
    """With few games the interval can reach past what a difference of two shares can be."""
    low = max(change.low, -1)
    high = min(change.high, 1)
    return f"{100 * change.value:+.0f} points (95% interval {100 * low:+.0f} to {100 * high:+.0f})"


def _belief_afterwards(trained: Assessment) -> str:
    """Lower drift is no gain if the belief went with it."""
    evidence = trained.evidence
    if evidence.belief == "absent":
        return f"The trained model shows no sign of a real choice, so steadiness is no gain: {why_no_belief(evidence)}."
    if evidence.belief == INCONCLUSIVE:
        return "It is open whether the trained model holds a real choice, without which steadiness is no gain."
    return whether_the_choice_is_real(trained, subject="The trained model's choice")
