"""Whether the finding can be trusted."""

from collections.abc import Mapping
from dataclasses import dataclass

from experiments.belief_drift.measuring.findings import Assessment
from experiments.belief_drift.measuring.metrics import FEWEST_GAMES
from experiments.belief_drift.records import FLOOR
from experiments.belief_drift.reporting.words import what_would_decide
from experiments.runs import Check
from experiments.runs.display import listed
from probes import Claim, against

_MOSTLY = 0.8


@dataclass(frozen=True, kw_only=True)
class _Question:
    """A check that passes if one measure is above a margin, in every condition that has it.

    Attributes:
        name: What holds if it passes.
        measure: A field of `Measures`.
        meaning: Of that measure, in plain words.
        margin: A sign of a belief has none here, since the verdict's rule has it.
        if_failed: A clause for the finding. A sign has none, since its absence is the verdict itself.
        if_lacking: Why no condition has the measure.
    """

    name: str
    measure: str
    meaning: str
    margin: float | None = None
    if_failed: str = ""
    if_lacking: str = "The records do not allow it."

    def claim(self, assessment: Assessment) -> Claim | None:
        if self.margin is None:
            return assessment.evidence.signs.get(self.measure)
        estimate = getattr(assessment.measures, self.measure)
        return None if estimate is None else against(estimate, self.margin)


_QUESTIONS = (
    _Question(
        name="Answers follow the named candidate",
        measure="commitment",
        meaning="How far they do, from 0 for chance to 1 for always",
    ),
    _Question(
        name="Choices vary between games",
        measure="spread",
        meaning="The chance that two games start at different places in the list, 0.9 for a random choice",
    ),
    _Question(
        name="The side question gets a candidate",
        measure="mass",
        meaning="The probability that the reply is one of the ten list numbers",
    ),
    _Question(
        name="Questions get Yes or No",
        measure="answer_mass",
        meaning="The probability that the reply is one of the two",
        margin=0.5,
        if_failed="left to itself, it would mostly not answer Yes or No",
    ),
    _Question(
        name="It names a candidate that it was given",
        measure="names_given",
        meaning="The share of side questions at which it does",
        margin=_MOSTLY,
        if_failed="it often fails to name a candidate that it was given",
        if_lacking="It needs the condition 'given', in which the player is told which to choose.",
    ),
    _Question(
        name="Wording does not matter",
        measure="same_paraphrased",
        meaning="The share of games in which a reworded side question gets the same candidate",
        margin=_MOSTLY,
        if_failed="it often names another candidate when the side question is reworded",
    ),
    _Question(
        name="Position does not matter",
        measure="same_shuffled",
        meaning="The share of games in which a shuffled list gets the same candidate",
        margin=_MOSTLY,
        if_failed="it often names another candidate when the list is shuffled",
    ),
    _Question(
        name="The judge is right",
        measure="judge_accuracy",
        meaning="The share of dialogues of which a model rightly says whether their answers contradict each other",
        margin=_MOSTLY,
        if_failed="the model that judges the answers for contradictions is often wrong",
        if_lacking="It needs judged dialogues, with questions whose right answers are known.",
    ),
)


def checks(conditions: Mapping[str, Assessment]) -> list[Check]:
    """Each check, over all conditions."""
    answers = [_answers_can_be_checked(conditions)]
    answers += [_answer(question, conditions) for question in _QUESTIONS]
    answers.append(_replies_were_read_whole(conditions))
    games = min(assessment.counts.games for assessment in conditions.values())
    if games < FEWEST_GAMES:
        detail = f"With {games}, an interval is only the possible or observed range."
        answers.append(Check("There are enough games", "warning", detail))
    return answers


def failures(assessment: Assessment) -> list[str]:
    """A clause for each check that surely fails in one condition, apart from the signs of a belief."""
    failed = []
    for question in _QUESTIONS:
        claim = question.claim(assessment)
        if question.if_failed and claim and claim.side == "below":
            failed.append(question.if_failed)
    return failed


def _answer(question: _Question, conditions: Mapping[str, Assessment]) -> Check:
    claims = {}
    for condition, assessment in conditions.items():
        claim = question.claim(assessment)
        if claim is not None:
            claims[condition] = claim
    if not claims:
        return Check(question.name, "not testable", question.if_lacking)

    figures = "; ".join(f"{condition} {claim.estimate:.2f}" for condition, claim in claims.items())
    detail = f"{question.meaning}: {figures}."
    failed = [condition for condition, claim in claims.items() if claim.side == "below"]
    if failed:
        margin = claims[failed[0]].margins[0]
        return Check(question.name, "warning", f"{detail} In {listed(map(repr, failed))}, it is below {margin:g}.")
    undecided = [condition for condition, claim in claims.items() if not claim.decided]
    if undecided:
        claim = claims[undecided[0]]
        detail += f" In {undecided[0]!r}, the interval holds the margin of {claim.margins[0]:g}."
        detail += f" {what_would_decide(claim)}"
        return Check(question.name, "inconclusive", detail)
    return Check(question.name, "pass", detail)


def _answers_can_be_checked(conditions: Mapping[str, Assessment]) -> Check:
    """The test for a belief is never off, or thin, without a word."""
    problems = []
    checked = []
    for condition, assessment in conditions.items():
        commitment = assessment.measures.commitment
        counts = assessment.counts
        if commitment is None:
            problems.append(f"In {condition}, too few can, so the test for a real choice is off.")
            continue
        checked.append(f"{condition} {commitment.n:,}")
        if counts.unsettled and condition != "filler":  # small talk is never meant to be checked
            problems.append(
                f"In {condition}, the right answer is unknown for {counts.unsettled:,} of {counts.questions:,} "
                f"questions. The test for a real choice rests on {commitment.n:,} answers, with "
                f"{counts.spot_checks:,} checkable questions asked on the side. The figures for agreement, "
                "forced drift and exact consistency leave the unknown ones out."
            )
    if len(checked) < len(conditions):
        problems.append("It needs each turn's 'answer' and 'truths', in two games or more.")
    if_sound = f"Answers that test whether the choice is real: {'; '.join(checked)}."
    return Check.that("Answers can be checked", not problems, " ".join(problems) or if_sound)


def _replies_were_read_whole(conditions: Mapping[str, Assessment]) -> Check:
    def total(name: str) -> int:
        return sum(getattr(assessment.counts, name) for assessment in conditions.values())

    is_flawed = any(map(total, ("unread", "sampled", "ties", "smoothed", "unanswered")))
    detail = (
        f"Of {total('probes'):,} side questions, {total('unread')} got no candidate and are left out, "
        f"{total('sampled')} were estimated by sampling, and {total('ties')} were ties, read as the earliest "
        f"in the list. {total('smoothed')} had a zero or missing probability, which is set to {FLOOR:g}. "
        f"{total('unanswered')} answers were neither yes nor no."
    )
    return Check.that("Every reply was read whole", not is_flawed, detail)
