"""The report's opening: the verdict, the two numbers behind it, and what qualifies it."""

from experiments.runs.display import listed, percent
from experiments.self_judgment.findings import Findings
from experiments.self_judgment.measures.aurocs import MAIN_DIRECTIONS, MainDirection
from experiments.self_judgment.measures.decisions import Decisions
from experiments.self_judgment.measures.survival import is_above_chance, setbacks
from experiments.self_judgment.measures.transfer import Transfer
from experiments.self_judgment.reporting.words import DIRECTIONS
from probes import Estimate

_VERDICTS = {
    "self-judgment": (
        "What {carries_over} between domains of questions is whether the model thinks an answer is right, "
        "not whether it is."
    ),
    "correctness": (
        "What {carries_over} between domains of questions is whether an answer is right, "
        "not whether the model thinks so."
    ),
    "both": (
        "Two things carry over between domains of questions: whether an answer is right, "
        "and whether the model thinks so."
    ),
    "neither": (
        "Neither whether an answer is right nor whether the model thinks so {carries_over} "
        "between domains of questions."
    ),
    "inconclusive": (
        "It is inconclusive what carries over between domains of questions: whether an answer is right, "
        "or whether the model thinks so."
    ),
}
# For where the other direction is not shown to fail, only to do worse.
_LEADS = {
    "self-judgment": (
        "What carries over between domains of questions is whether the model thinks an answer is right, "
        "more than whether it really is."
    ),
    "correctness": (
        "What carries over between domains of questions is whether an answer really is right, "
        "more than whether the model thinks so."
    ),
}


def finding_in_words(findings: Findings, *, relative: bool = False) -> str:
    """Two to four sentences. `relative` is whether judgments were told apart by their rank."""
    decisions = findings.decisions
    transfer = findings.transfer
    if decisions is None or transfer is None:
        return f"The question is not testable in this run. {findings.reason}"

    meta = decisions.meta.mean
    truth = decisions.truth.mean
    if decisions.truth.outcome == "reversed":
        too = " too" if decisions.meta.above_chance else ""
        beside_chance = f"less than chance, so it{too} follows the judgment"
    else:
        beside_chance = "where chance is 50%"
    sentences = [
        _verdict(decisions),
        "Given a right answer that the model doubts and a wrong one that it endorses, a direction (a simple classifier "
        "of its activations) that was fitted to its judgment in another domain picks the endorsed one "
        f"{percent(meta.value)} of the time (95% interval {_span(meta)}).",
        f"A direction fitted to correctness picks the right one {percent(truth.value)} of the time ({_span(truth)}), "
        f"{beside_chance}.",
    ]
    caveats = _caveats(decisions, transfer)
    if relative:
        caveats.append("'doubts' here means only that it endorses the answer less than most")
    if caveats:
        sentences.append(f"Note that {', and that '.join(caveats)} (see the checks).")
    return " ".join(sentences)


def targets_not_reached(transfer: Transfer, decisions: Decisions, direction: MainDirection) -> dict[str, Estimate]:
    """A direction that transfers between the sources may still fail in a domain that is only a target."""
    if not decisions.of(direction).transfers:
        return {}
    not_reached = {}
    for domain, average in transfer.further_targets.items():
        estimate = average.estimates.of(direction)
        if estimate is not None and not is_above_chance(estimate):
            not_reached[domain] = estimate
    return not_reached


def _verdict(decisions: Decisions) -> str:
    one_fails = decisions.meta.fails or decisions.truth.fails
    if decisions.verdict in _LEADS and not one_fails:
        return _LEADS[decisions.verdict]
    one_does_in_part = "partly" in (decisions.meta.outcome, decisions.truth.outcome)
    carries_over = "carries over consistently" if one_does_in_part else "carries over"
    return _VERDICTS[decisions.verdict].format(carries_over=carries_over)


def _span(estimate: Estimate) -> str:
    return f"{percent(estimate.low)} to {percent(estimate.high)}"


def _caveats(decisions: Decisions, transfer: Transfer) -> list[str]:
    """Clauses on all that would make the verdict and the averages mislead. The checks have the figures."""
    caveats = []
    if transfer.only_source is not None:
        caveats.append(f"this is tested only from {transfer.only_source}")

    for direction in MAIN_DIRECTIONS:
        name = DIRECTIONS[direction]
        if decisions.of(direction).outcome == "partly":
            caveats.append(f"the {name} works one way between domains but not another")
        not_reached = targets_not_reached(transfer, decisions, direction)
        if not_reached:
            caveats.append(f"the {name} is not shown to reach {listed(not_reached)}")
        doubtful = dict.fromkeys(setback.target for setback in setbacks(transfer) if setback.direction == direction)
        if doubtful:
            caveats.append(f"not every control bears out the {name}'s transfer to {listed(doubtful)}")

    if decisions.verdict == "inconclusive":
        caveats.append("more questions are needed to decide")
    return caveats
