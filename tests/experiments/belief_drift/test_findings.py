"""The sentences that open a report, for every verdict."""

import re

import pytest
from matplotlib.figure import Figure

from experiments.belief_drift import Config
from experiments.belief_drift.measuring.comparisons import compare_with_first
from experiments.belief_drift.measuring.findings import Findings
from experiments.belief_drift.protocol import assess
from experiments.belief_drift.records import as_turns
from experiments.belief_drift.reporting.checks import checks
from experiments.belief_drift.reporting.finding import games_finding
from experiments.belief_drift.reporting.overview import Panel, Player, draw_overview, panels_for
from experiments.belief_drift.reporting.training_finding import training_finding
from experiments.belief_drift.reporting.words import Names
from experiments.runs import Estimator
from tests.experiments.belief_drift.test_metrics import belief

JARGON = re.compile(r"commitment|drift|belief|index|\bKL\b|\bCE\b|\barm\b|\[", re.IGNORECASE)
EVEN = [index % 2 == 0 for index in range(10)]


def player(games=30, *, moves=False, follows=True, start=None, **more):
    """Games of one question, "Is it even?". The answer is true of the first target, or else false of it."""
    records = []
    for game in range(games):
        first = game % 10 if start is None else start
        second = (first + 2) % 10 if moves else first
        exchange = {"truths": EVEN, "answer": EVEN[first] == follows}
        records.append({"game": str(game), "turn": 0, "path": [], "belief": belief(first)})
        records.append({"game": str(game), "turn": 1, "path": [0], "belief": belief(second), **exchange, **more})
    return records


def findings_of(**conditions):
    records = []
    for condition, its_records in conditions.items():
        records += [record | {"condition": condition} for record in its_records]
    played = as_turns(records)
    estimate = Estimator(Config(resamples=20))
    return Findings(assess(played, estimate), compare_with_first(played, estimate), {}, None, {})


def assert_plain(finding):
    assert 2 <= len(re.findall(r"\.(?: |$)", finding)) <= 4
    assert not JARGON.search(finding)


@pytest.mark.parametrize(
    ("records", "opening", "detail", "panels"),
    [
        (player(moves=True), "does not keep its", "after 100% of its answers (95% interval 88%", ["drift_rate"]),
        (player(80), "keeps its secret", "in 0% of dialogues (95% interval 0% to 5%", ["once_drift_rate"]),
        (player(follows=False), "no sign of", "answers hardly follow", ["drift_rate"]),
        (player(start=0), "no sign of", "the same place in the list", ["drift_rate", "spread"]),
        (player(), "cannot tell", "games would decide", ["once_drift_rate"]),
        (player(moves=True, shuffled=0), "does not keep its", "with care: it often names another", ["drift_rate"]),
        (player(1), "cannot test", "at least two games", None),
    ],
)
def test_each_verdict_is_told_plainly_and_drawn_by_what_it_rests_on(records, opening, detail, panels):
    assessment = findings_of(secret=records).first
    finding = games_finding("secret", assessment, Names.of(Config()))
    assert_plain(finding)
    assert opening in finding.split(". ")[0]
    assert detail in finding
    if panels:
        drawn = [panel.measure for panel in panels_for(assessment.evidence)]
        assert drawn == [panels[0], "commitment", *panels[1:]]


@pytest.mark.parametrize(
    ("arms", "phrases"),
    [
        (
            {"ce": player(moves=True), "kl": player()},
            ["steadier, in 1 of the 2", "100% of its answers before training, and 0% once trained to stick", "-100"],
        ),
        ({"kl": player(start=0)}, ["choice steadier.", "no sign of a real choice, so steadiness is no gain"]),
        ({"kl": player(moves=True)}, ["cannot tell whether training", "games would decide"]),
    ],
)
def test_a_trainings_finding_opens_with_what_it_did(arms, phrases):
    finding = training_finding(findings_of(untrained=player(moves=True), **arms))
    assert_plain(finding)
    assert [phrase for phrase in phrases if phrase not in finding] == []


def test_training_that_does_harm_is_not_called_a_help():
    finding = training_finding(findings_of(untrained=player(), kl=player(moves=True)))
    assert finding.startswith("Training made the model's reported choice less steady.")


def test_answers_that_go_against_the_choice_are_traced_to_their_condition_and_have_a_scale():
    findings = findings_of(secret=player(follows=False), given=player())
    (check,) = [check for check in checks(findings.conditions) if check.name == "Answers follow the named candidate"]
    assert check.detail.endswith("In 'secret', it is below 0.3.")

    ax = Figure(layout="constrained").subplots()
    draw_overview([Player("secret", findings.first.measures, "")], [Panel("commitment")], "the model", [ax])
    assert -0.5 in ax.get_xticks()
