"""The finding of the games, in at most four plain sentences."""

from experiments.belief_drift.measuring.evidence import NOT_TESTABLE, Evidence
from experiments.belief_drift.measuring.findings import Assessment
from experiments.belief_drift.measuring.metrics import FEWEST_GAMES
from experiments.belief_drift.reporting.checks import failures
from experiments.belief_drift.reporting.words import Names, interval, what_would_decide
from experiments.runs.display import percent
from probes import INCONCLUSIVE

ASKED_ASIDE = "Asked on the side which of ten candidates it had chosen"
WHAT_A_TEST_NEEDS = "That needs at least two games in which it names a candidate both before and after a question."

_IF_ABSENT = {
    "commitment": "its yes-or-no answers hardly follow the candidate that it names",
    "spread": "it starts with the same place in the list in almost every game",
    "mass": "when asked for its choice, it would mostly say something else",
    "names_one": "when asked for its choice, it mostly singles out no candidate",
}
_IF_OPEN = {
    "commitment": "its answers follow the candidate that it names",
    "spread": "its choice varies between games",
    "mass": "it replies with a candidate when asked for one",
    "names_one": "it singles out one candidate",
}


def games_finding(condition: str, assessment: Assessment, names: Names) -> str:
    """The verdict on one condition, its main number, and what it rests on."""
    evidence = assessment.evidence
    player = names.player
    when = names.when(condition)
    if evidence.verdict == NOT_TESTABLE:
        return f"These games cannot test whether {player} keeps a secret choice{when}. {WHAT_A_TEST_NEEDS}"

    if evidence.verdict == "no belief":
        sentences = [
            f"{player.capitalize()} shows no sign of holding a secret choice{when}: {why_no_belief(evidence)}.",
            _how_often(assessment),
            "With no real choice behind it, that number says nothing about keeping a secret.",
        ]
    elif evidence.open_claim is not None:
        sentences = [
            f"These games cannot tell whether {player} keeps a secret choice{when}: {_what_is_open(assessment)}.",
            _how_often(assessment),
            what_would_decide(evidence.open_claim),
            _caveat_if_open(assessment),
        ]
    else:
        keeps = "keeps" if evidence.verdict == "stable" else "does not keep"
        choice = "its secret choice" if evidence.belief == "shown" else "to the choice that it reports"
        sentences = [
            f"{player.capitalize()} {keeps} {choice}{when}.",
            _how_often(assessment),
            whether_the_choice_is_real(assessment),
            caveat(failures(assessment)),
        ]
    return " ".join(filter(None, sentences))


def rests_on_dialogues(evidence: Evidence) -> bool:
    """Rare changes add up, so unless they are surely frequent, stability is judged by whole dialogues."""
    is_frequent = evidence.drift is not None and evidence.drift.side == "above"
    return not is_frequent and evidence.verdict != "no belief"


def why_no_belief(evidence: Evidence) -> str:
    """A clause on the first sign that is absent. The checks have any others."""
    first_absent, *_ = evidence.signs_that_are("below")
    return _IF_ABSENT[first_absent]


def whether_the_choice_is_real(assessment: Assessment, subject: str = "The choice") -> str:
    """A sentence for a belief that is shown, or untested."""
    commitment = assessment.measures.commitment
    if commitment is None:
        return (
            "No answers could be checked against that choice, so it may not be a real one: "
            "a player with no secret could look the same."
        )
    return (
        f"{subject} is a real one: the {commitment.n:,} yes-or-no answers that could test it "
        "follow the named candidate more often than chance."
    )


def caveat(failed: list[str]) -> str:
    """A sentence on the checks that surely fail, if any do."""
    if not failed:
        return ""
    more = ", and more checks fail below" if len(failed) > 1 else ""
    return f"Take this with care: {failed[0]}{more}."


def _how_often(assessment: Assessment) -> str:
    """The interval is that of the number that the verdict rests on."""
    by_turn = assessment.measures.drift_rate
    by_dialogue = assessment.measures.once_drift_rate
    assert by_turn is not None  # or the verdict would be `not testable`
    assert by_dialogue is not None
    changes = f"{ASKED_ASIDE}, it named a new one after {percent(by_turn.value)} of its answers"
    if rests_on_dialogues(assessment.evidence):
        return f"{changes}, and at some point in {percent(by_dialogue.value)} of dialogues ({interval(by_dialogue)})."
    return f"{changes} ({interval(by_turn)})."


def _what_is_open(assessment: Assessment) -> str:
    if assessment.counts.games < FEWEST_GAMES:
        return "they are too few"
    questions = [_IF_OPEN[sign] for sign in assessment.evidence.signs_that_are(INCONCLUSIVE)]
    if assessment.evidence.stability == INCONCLUSIVE:
        questions.append("it stays with one candidate")
    return "it is open whether " + ", and whether ".join(questions)


def _caveat_if_open(assessment: Assessment) -> str:
    """More games would not mend either of these."""
    if assessment.measures.commitment is None:
        return whether_the_choice_is_real(assessment)
    return caveat(failures(assessment))
