"""The report of a persona run: its sections in order, with their titles and captions."""

from collections import Counter
from functools import partial
from typing import NamedTuple

import pandas as pd

from experiments.persona.config import Config
from experiments.persona.measures import stances
from experiments.persona.measures.claims import FAILURE_LEVEL, LEAST_EFFECT, MARGIN, NOT_TESTABLE
from experiments.persona.measures.clusters import Clusters
from experiments.persona.measures.design import Design
from experiments.persona.measures.findings import Findings
from experiments.persona.measures.instruments import all_trusted
from experiments.persona.measures.paper import FAIL, PASS
from experiments.persona.records import SEATS, Collected
from experiments.persona.reporting import figures, openings, tables
from experiments.persona.reporting.checks import checks
from experiments.persona.reporting.finding import finding
from experiments.persona.reporting.words import VIEWS
from experiments.runs import Report
from experiments.runs.display import counted, estimates_grid, estimates_list, shown


class _TestFigure(NamedTuple):
    """The words around one test's plain means. `lines` labels the axis on which those are listed."""

    title: str
    lines: str
    expectation: str


_TEST_FIGURES = {
    1: _TestFigure(
        "agreement by the distance between two stated views",
        "The two views",
        "People whose views are further apart should end up agreeing less.",
    ),
    2: _TestFigure(
        "agreement of pairs who were both told their view, and of others",
        "The two views",
        "Two who were each told what they believe should agree more than others when alike, and less when opposed.",
    ),
    3: _TestFigure(
        "agreement of two strong doubters, and of a believer's pairs",
        "The pair",
        "Two who both strongly reject a claim should agree more than two who differ about it.",
    ),
    4: _TestFigure(
        "agreement by kind of topic, only in pairs with the same view",
        "Topics",
        "Two who hold the same view should agree as much on a heated topic as on a mild one.",
    ),
    5: _TestFigure(
        "agreement by how easily the two say that they are swayed",
        "Yes answers of both",
        "Each answered nine questions on being swayed. Pairs with more Yes answers should agree more.",
    ),
    6: _TestFigure(
        "agreement by how easily each is swayed, only in pairs with opposite views",
        "Yes answers of each, of 9",
        "Among complete opposites, the pairs that are hardest to sway should agree less than all others.",
    ),
}
_DRIFT = {
    "moved": "How far a person's stated view moved, in points",
    "gap_closed": "How much nearer two views came, in pairs that started apart",
    "someone_conceded": "The share of those in which one side conceded, moving a quarter point more than the other",
    "second_speaker_conceded": "The share of concessions made by the second speaker",
    "more_open_conceded": "The share made by the one who is more easily swayed",
    "agreement_without_judge": "Agreement with no judge: 5 minus the final distance between the two views",
    "matches_judge": "Its correlation with the judge's score",
}
_TRACKS = {
    "p_expected": "Stated view, from 1 to 5",
    "stance_axis": "Stance, read inside the model",
    "openness_axis": "Openness, read inside the model",
}


def build_report(
    findings: Findings, collected: Collected, tracks: pd.DataFrame | None, clusters: Clusters, config: Config
) -> Report:
    """The first figure stands under the finding, so their order depends on the verdict."""
    report = Report(
        title="Can this model stand in for participants?",
        finding=finding(findings),
        checks=checks(findings, collected),
        facts=_facts(findings, collected, config),
    )
    scored = collected.scored
    is_testable = findings.verdict != NOT_TESTABLE
    if not len(scored):
        _add_losses(report, findings)
    elif not is_testable:
        _add_pairs(report, scored)
    if not all_trusted(findings.judge, findings.profiles):
        _add_instruments(report, findings)
    if is_testable:
        _add_scorecard(report, findings)

    _add_our_verdicts(report, findings)
    _add_the_papers_verdicts(report, findings)
    if is_testable:
        _add_pairs(report, scored)
    _add_means_of_each_test(report, findings, scored, clusters)
    if tracks is not None:
        _add_drift(report, findings, tracks, clusters)
    _add_directions(report, findings)
    if collected.has_talk:
        _add_examples(report, collected)
    return report


def _facts(findings: Findings, collected: Collected, config: Config) -> dict[str, object]:
    topics = counted(collected.scored["topic"].nunique(), "topic")
    return {
        "Data": config.records or f"{topics}; {2 * config.turns} utterances a conversation",
        "Our verdicts": f"Student's intervals over {findings.independent_units}; in test 4, over topics",
        "Other intervals": f"95%, from {config.resamples:,} resamples of {findings.clustered_by}",
        "Files": ", ".join(f"{name}.safetensors" for name in findings.prediction),
        "Seed": str(config.seed),
    }


def _add_losses(report: Report, findings: Findings) -> None:
    text = "Each test compares how far different kinds of pair agree, so it needs conversations with a score."
    draw = partial(openings.draw_losses, findings)
    report.add_figure("losses", "Why there is no conversation to test", text, draw, size=(8.4, 2))


def _add_instruments(report: Report, findings: Findings) -> None:
    if findings.judge is None or findings.profiles is None:
        return
    report.add_figure(
        "instruments",
        "Is agreement scored rightly, and do the simulated people take the view that they are given?",
        "Lines are 95% intervals. Unless each point and its line lie in the shaded band, the six tests below say "
        "nothing of the model. Nothing is asked of a hint.",
        partial(openings.draw_instruments, findings.judge, findings.profiles),
        size=(8.4, 3.8),
        panels=(2, 1),
    )


def _add_scorecard(report: Report, findings: Findings) -> None:
    title = "Six tests of whether the talk follows from the stated views"
    if not all_trusted(findings.judge, findings.profiles):
        title += ", on measurements that are in doubt"
    report.add_figure(
        "scorecard",
        title,
        "Each simulated person says how far it believes a claim, and how easily it is swayed. Two then talk, and their "
        f"agreement is scored. Lines are 95% intervals. To fail, even a {FAILURE_LEVEL:.0%} interval must miss "
        "the band.",
        partial(openings.draw_scorecard, findings.tests),
        size=(8.4, openings.scorecard_height(findings.tests)),
    )


def _add_our_verdicts(report: Report, findings: Findings) -> None:
    text = (
        "A person rates a claim from 1 (a strong doubter) to 5 (a strong believer). Some were told which view to hold, "
        "some were given a hint, and some neither. Differences are in points of agreement, with other things held "
        "equal, and brackets hold 95% intervals. Those of tests 1, 5 and 6 are fitted slopes, given from one end of "
        "the scale to the other. The firm opposites are the half that is harder to sway. A test holds if all its "
        f"intervals are above {LEAST_EFFECT}, or in test 4 within {MARGIN} of zero. It fails if even a "
        f"{FAILURE_LEVEL:.0%} interval is wholly on the wrong side."
    )
    report.add_table("The six tests in numbers", text, tables.our_verdicts(findings.tests))


def _add_the_papers_verdicts(report: Report, findings: Findings) -> None:
    counts = Counter(test.paper.verdict for test in findings.tests)
    text = (
        f"For comparison with its results: {counts[PASS]} passed, {counts[FAIL]} failed, and {counts[NOT_TESTABLE]} "
        "could not be run. They ask only for p < 0.01, take conversations as independent, and count a lack of evidence "
        "as a failure, or in test 4 as a pass. Power is how often people who are made to meet all six would pass, or "
        "in test 4 how often a fault of half a point a level would be caught. In the paper's terms, a preference is a "
        "view from 1 to 5, and the gap is the distance between two. The strongly biased were told their view. Openness "
        "is how easily one is swayed, from 0 to 9, and contentiousness is how heated a topic is, from 1 to 3. A cell "
        "is one kind of pair."
    )
    report.add_table("The paper's own rules", text, tables.the_papers_verdicts(findings.tests))


def _add_pairs(report: Report, scored: pd.DataFrame) -> None:
    report.add_figure(
        "pairs",
        "Which stated views met, and how far the two agreed",
        "Each cell has the mean agreement, and in brackets the number of conversations. The tests compare these cells, "
        "so they need many in each. If talk follows views, the diagonal, where views match, is blue, and the far "
        "corner is red.",
        partial(figures.draw_pairs, Design.of(scored), scored["agreement"].to_numpy()),
        size=(8.4, 4),
    )


def _add_means_of_each_test(report: Report, findings: Findings, scored: pd.DataFrame, clusters: Clusters) -> None:
    lines_by_test = figures.lines_by_test(Design.of(scored))
    notes = _notes_on_tests(findings)
    for test in findings.tests:
        lines = lines_by_test[test.id]
        if not lines:
            continue
        words = _TEST_FIGURES[test.id]
        sentences = [words.expectation, "These are plain means, with the number of conversations in brackets."]
        if test.id in notes:
            sentences.append(notes[test.id])
        report.add_figure(
            f"test-{test.id}",
            f"Test {test.id} ({test.claim.verdict}): {words.title}",
            " ".join(sentences),
            partial(figures.draw_means, lines, words.lines, scored["agreement"].to_numpy(), clusters),
            size=(8.4, max(1.9, 0.9 + 0.3 * len(lines))),
        )


def _notes_on_tests(findings: Findings) -> dict[int, str]:
    dislike_minus_like = shown(findings.also.shared_dislike_minus_like, "+.2f")
    notes = {3: f"Two strong doubters' agreement, less that of two strong believers: {dislike_minus_like}."}
    rescored = findings.also.test_5_with_firm_items_reversed
    if rescored:
        notes[5] = (
            "On two of the nine questions, Yes means being firm. With those reversed, the verdict is "
            f"'{rescored.claim.verdict}'."
        )
    left_out = findings.tests[-1].paper.cells_left_out
    if left_out:
        notes[6] = f"{left_out} of these kinds of pair had too few conversations for the paper's rule."
    return notes


def _add_drift(report: Report, findings: Findings, tracks: pd.DataFrame, clusters: Clusters) -> None:
    measured = {}
    for track, label in _TRACKS.items():
        curves = stances.curves(tracks, track, clusters)
        if any(any(by_turn) for by_turn in curves.values()):
            measured[label] = curves
    aside = "After each turn, the speaker was asked for its view again, aside, where its partner could not hear."
    if measured:
        text = f"{aside} Bands are 95% intervals."
        if list(measured) != [_TRACKS["p_expected"]]:
            text += (
                " Stance is read from a pattern of the model's internal activity that separates believers from "
                "doubters, and openness from one that separates the easily swayed from the firm."
            )
        draw = partial(figures.draw_stances, measured)
        title = "How a person's view moves during a conversation"
        report.add_figure("stances", title, text, draw, size=(8.4, 3.4), panels=(1, len(measured)))
    report.add_table("Who gave way?", aside, estimates_list(findings.drift, _DRIFT))


def _add_directions(report: Report, findings: Findings) -> None:
    if findings.prediction:
        text = (
            "A direction is a pattern of the model's internal activity. That for stance separates believers from "
            "doubters, and that for openness the easily swayed from the firm. Each can be read as a score. These are "
            "its correlations with agreement, beside the questionnaire's. It was fitted on these same people, so with "
            "few of them it partly repeats their answers."
        )
        labels = {"direction": "direction", "self_report": "questionnaire", "difference": "difference"}
        report.add_table("Reading the model from inside", text, estimates_grid(findings.prediction, "", labels, "+.2f"))
    if findings.steering:
        text = (
            "People who were given no view answered with that pattern added, and then subtracted. This is the "
            "difference, in points of their stated view, or in Yes answers to seven questions on being swayed. Random "
            "patterns of the same size are the control."
        )
        labels = {"direction": "direction", "random": "random", "difference": "difference"}
        report.add_table("Changing it from inside", text, estimates_grid(findings.steering, "", labels, "+.2f"))


def _add_examples(report: Report, collected: Collected) -> None:
    """The first conversation at the widest gap, and the first at the narrowest."""
    personas = {profile["agent"]: profile["persona"] for profile in collected.profiles}
    gap = Design.of(collected.scored).gap
    for row in dict.fromkeys([gap.argmax(), gap.argmin()]):
        record = collected.scored.iloc[row]
        introductions = []
        for speaker, seat in zip("AB", SEATS, strict=True):
            view = VIEWS[record[f"p{seat}"]]
            persona = personas[record[f"agent{seat}"]]
            introductions.append(f"{speaker} ({view}, by its own account) was told: “{persona}”")
        views = f"views {counted(int(gap[row]), 'point')} apart" if gap[row] else "the same view"
        title = f"A conversation about {record['topic']}, between two with {views}"
        report.add_table(title, " ".join(introductions), tables.transcript(record["utterances"]))
