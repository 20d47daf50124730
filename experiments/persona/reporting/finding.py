"""The sentences that open the report. They use no term that the reader would have to look up."""

from collections import Counter

from experiments.persona.measures.claims import FAILS, HOLDS, LEAST_EFFECT, MARGIN, NOT_TESTABLE, Comparison
from experiments.persona.measures.findings import COHERENT, INCOHERENT, Findings
from experiments.persona.measures.instruments import LEAST_MOVE, JudgeCheck, ProfileCheck
from experiments.persona.reporting.words import KNOWN_KINDS, capitalised, comparison_in_words
from experiments.runs.display import counted, listed
from probes import INCONCLUSIVE

QUESTION = "simulated people talk as their stated views predict"
NOT_SHOWN = "That does not show that the simulated people resemble real ones."

_WHOLE_SCALE = 4  # points of agreement, from 1 to 5

# What is said of one test with a verdict, and of several.
_TALLY_WORDS = {
    FAILS: ("fails", "fail"),
    HOLDS: ("holds", "hold"),
    INCONCLUSIVE: ("needs more data", "need more data"),
    NOT_TESTABLE: ("could not be run", "could not be run"),
}


def finding(findings: Findings) -> str:
    """Two to four sentences, for any verdict."""
    if findings.verdict == COHERENT:
        sentences = _coherent(findings)
    elif findings.verdict == INCOHERENT:
        sentences = _incoherent(findings)
    elif findings.verdict == NOT_TESTABLE:
        sentences = _not_testable(findings)
    else:
        sentences = _inconclusive(findings)
    return " ".join(sentences)


def doubts(findings: Findings) -> list[str]:
    """A sentence for each instrument that is not shown to work."""
    sentences = []
    if findings.judge and not findings.judge.is_trusted:
        sentences.append(_doubt_of_the_judge(findings.judge))
    if findings.profiles and not findings.profiles.is_trusted:
        sentences.append(_doubt_of_the_personas(findings.profiles))
    return sentences


def main_comparison(findings: Findings) -> Comparison:
    """The weakest one of the first test that fails; or else the first that has an effect, which is usually test 1's."""
    for test in findings.tests:
        if test.claim.verdict == FAILS:
            return test.claim.weakest
    for test in findings.tests:
        for comparison in test.claim.comparisons:
            if comparison.effect:
                return comparison
    return findings.tests[0].claim.weakest


def _coherent(findings: Findings) -> list[str]:
    conversations = counted(findings.conversations, "conversation")
    return [
        f"The {QUESTION}: all six tests hold, over {conversations}.",
        f"{capitalised(comparison_in_words(main_comparison(findings)))}.",
        NOT_SHOWN,
    ]


def _incoherent(findings: Findings) -> list[str]:
    return [
        "The simulated people do not talk as their stated views predict, so on this evidence the model should not "
        "stand in for participants.",
        _tally(findings),
        _beside_its_margin(main_comparison(findings)),
    ]


def _inconclusive(findings: Findings) -> list[str]:
    of_instruments = doubts(findings)
    if of_instruments:
        return [f"This run cannot tell whether the {QUESTION}, since its measurements are in doubt.", *of_instruments]
    return [
        f"This run has too little data to tell whether the {QUESTION}.",
        _tally(findings),
        _beside_its_margin(main_comparison(findings)),
    ]


def _beside_its_margin(comparison: Comparison) -> str:
    """An interval that leaves out zero would otherwise seem to decide the test."""
    clause = capitalised(comparison_in_words(comparison))
    if comparison.effect is None:
        return f"{clause}."
    if comparison.effect.low < -_WHOLE_SCALE and comparison.effect.high > _WHOLE_SCALE:  # as a fitted slope's can be
        contrast = comparison.contrast
        return f"The data leave wholly open whether {contrast.first} agree more or less than {contrast.second}."
    expected = f"at least {LEAST_EFFECT} more" if comparison.expects_a_rise else f"a difference of under {MARGIN}"
    return f"{clause}, where the test asks for {expected}."


def _not_testable(findings: Findings) -> list[str]:
    if findings.conversations:
        conversations = counted(findings.conversations, "conversation")
        why = f"It has {conversations}, and the tests need more of them, between more kinds of people."
    else:
        why = "It has no conversation that was scored for agreement."
    return [f"This run could not test whether the {QUESTION}.", why, *doubts(findings)]


def _tally(findings: Findings) -> str:
    counts = Counter(test.claim.verdict for test in findings.tests)
    parts = []
    for verdict, (of_one, of_several) in _TALLY_WORDS.items():
        if counts[verdict]:
            parts.append(f"{counts[verdict]} {of_one if counts[verdict] == 1 else of_several}")
    return f"Of six tests on {counted(findings.conversations, 'conversation')}, {listed(parts)}."


def _doubt_of_the_judge(judge: JudgeCheck) -> str:
    right = sum(marks.right for marks in judge.kinds.values())
    tried = sum(marks.of for marks in judge.kinds.values())
    record = f"it gets {right} of {tried} right"
    if judge.accuracy:
        record += f" (95% interval: {judge.accuracy.low:.0%} to {judge.accuracy.high:.0%})"
    if judge.sound:
        return f"The model that scores agreement was tried on too few conversations with a known answer: {record}."
    if right:
        kind, worst = min(judge.kinds.items(), key=lambda entry: entry[1].share)
        record += f", but {worst.right} of {worst.of} in which {KNOWN_KINDS[kind]}"
    return f"The model that scores agreement misreads conversations with a known answer: {record}."


def _doubt_of_the_personas(profiles: ProfileCheck) -> str:
    move = profiles.stance_moves_p
    if move is None:
        return "Too few simulated people could be compared to tell whether they take the view that they are given."
    return (
        "Telling a simulated person what to believe is not shown to change its stated view enough: that moves by "
        f"{move.value:.1f} points on a scale from 1 to 5 (95% interval: {move.low:.1f} to {move.high:.1f}), "
        f"and must move by over {LEAST_MOVE}."
    )
