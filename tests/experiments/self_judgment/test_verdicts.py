"""Claims against planted truths: at a real model's width, and on trained organisms."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.stats import binomtest

import probes
from benchmarks.verdicts import self_judgment as simulated
from experiments import self_judgment
from experiments.runs import Report
from experiments.self_judgment.measures.decisions import Decisions, decide
from experiments.self_judgment.measures.design import Pair
from experiments.self_judgment.measures.intervals import Support, spanning_interval
from experiments.self_judgment.measures.survival import setbacks
from experiments.self_judgment.reporting.figures import add_matrices
from experiments.self_judgment.reporting.finding import finding_in_words
from tests.experiments.commands import successful_command, summary_of
from tests.experiments.self_judgment.planted import activations, assert_plain, check_of, judged, study, transfer_of


def around(value, reach):
    return probes.Estimate(value, value - reach, value + reach, 100, 100)


def decision(first, second, reach=0.05, **null):
    ways = {Pair("a", "b"): around(first, reach), Pair("b", "a"): around(second, reach)}
    return decide(around((first + second) / 2, reach / 2**0.5), ways, **null)


@pytest.mark.parametrize(
    ("first", "second", "reach", "outcome"),
    [
        (0.93, 0.78, 0.05, "transfers"),
        (0.99, 0.27, 0.05, "partly"),
        (0.17, 0.44, 0.07, "reversed"),
        (0.5, 0.52, 0.05, "absent"),
        (0.5, 0.52, 0.2, "inconclusive"),
        (0.9, 0.58, 0.1, "inconclusive"),
    ],
)
def test_each_outcome_needs_its_evidence(first, second, reach, outcome):
    decided = decision(first, second, reach)
    assert decided.outcome == outcome
    assert ((decided.questions_needed or 0) > 100) == (outcome == "inconclusive")


def test_a_direction_that_shuffled_labels_match_does_not_transfer():
    assert decision(0.7, 0.7, null_high=0.8).outcome == "inconclusive"


def test_one_direction_is_named_alone_only_if_the_other_fails_or_does_worse():
    strong = decision(0.9, 0.9)
    unknown = decision(0.5, 0.5, 0.2)
    weak = decision(0.7, 0.58, 0.1)
    assert Decisions(strong, unknown, around(0.4, 0.2)).verdict == "self-judgment"
    assert Decisions(unknown, strong, around(-0.4, 0.2)).verdict == "correctness"
    assert Decisions(strong, unknown, around(0.4, 0.5)).verdict == "inconclusive"
    assert Decisions(strong, weak, around(0.26, 0.1)).verdict == "inconclusive"


@pytest.mark.parametrize("world", list(simulated.WORLDS)[:3])
def test_at_width_4096_the_planted_world_is_found(world):
    runs = pd.DataFrame([simulated.simulate(world, seed) for seed in range(2)])
    assert (runs["found"].all(), runs["false"].any()) == (True, False)
    assert runs["pairs"].mean() > 0.9


def test_a_perfect_auc_on_a_handful_of_answers_is_not_certain():
    estimate = spanning_interval(np.ones(201), Support(np.arange(14), trials=7))
    assert (estimate.low, estimate.high) == pytest.approx((binomtest(7, 7).proportion_ci().low, 1), abs=1e-3)


def test_transfer_one_way_is_not_transfer_and_the_report_says_where_it_is_reversed(tmp_path):
    rows = judged(questions=200)
    x = activations(
        rows, lambda oc, sj, domain, _: {0: 0.4 * sj, 1: 1.1 * oc} if domain else {0: 1.5 * sj, 1: 1.5 * sj}
    )
    result = study(tmp_path, rows, x, resamples=50)
    summary = result.summary
    assert summary["across_domains"]["meta"].low > 0.5
    assert (summary["verdict"], summary["decisions"]["meta"]["outcome"]) == ("neither", "partly")
    assert "It is reversed from one to two." in check_of(result, "The judgment direction has a clear outcome").detail
    assert "the judgment direction works one way between domains but not another" in summary["finding"]
    assert "so it too follows the judgment" in summary["finding"]
    assert "carries over consistently between domains" in summary["finding"]
    assert_plain(summary["finding"])

    findings = result.findings
    assert "less than most" not in summary["finding"]
    assert "endorses the answer less than most" in finding_in_words(findings, relative=True)
    both_reversed = replace(findings.decisions, meta=decision(0.2, 0.2))
    assert "so it follows the judgment" in finding_in_words(replace(findings, decisions=both_reversed))


def with_options(follows):
    """The model endorses the letter A, with this chance, and that letter moves the axis of the judgment."""
    rng = np.random.default_rng(0)
    rows = judged()
    for question, key in enumerate(rng.choice(list("ABCD"), 200)):
        for letter in "ABCD":
            endorsed = (letter == "A") == (rng.random() < follows)
            row = {"domain": "mmlu", "question_id": f"q{question}", "letter": letter, "correct": bool(letter == key)}
            rows.append(row | {"p_judge": 0.9 if endorsed else 0.1})
    return rows, activations(rows, lambda oc, sj, _, row: {0: 2 * (row["letter"] == "A") if "letter" in row else sj})


def test_the_controls_expose_a_letter_in_a_domain_that_is_only_a_target(tmp_path):
    result = study(tmp_path, *with_options(0.9), resamples=50)
    mmlu = result.summary["targets"]["mmlu"]
    assert mmlu["estimates"]["meta"].low > 0.7
    assert not mmlu["controls"]["residuals on covariates"]["meta"].excludes(0.5)
    check = check_of(result, "It survives the controls")
    assert check.status == "warning"
    assert "On mmlu, under 'residuals on covariates'" in check.detail
    assert "the judgment direction's transfer to mmlu" in result.summary["finding"]
    assert "residuals on covariates, on mmlu" in set(result.tables["controls"]["control"])


def test_a_letter_that_decides_the_judgment_is_not_taken_to_be_removed():
    transfer = transfer_of(*with_options(1.0), self_judgment.Config(resamples=20, nulls=1))
    assert [(setback.target, setback.estimate) for setback in setbacks(transfer)] == [("mmlu", None)]


@pytest.mark.parametrize("name", self_judgment.ORGANISMS)
def test_an_organism_gets_its_verdict(name, tmp_path):
    result = successful_command("self-judgment", "--organism", name, "--out", tmp_path)
    summary = summary_of(tmp_path)
    expected = self_judgment.ORGANISMS[name].expected
    assert {path: reduce(dict.get, path.split("."), summary) for path in expected} == expected
    assert "was planted" in result.stdout
    assert summary["steering"]["add"]["w_meta"]["low"] > 0


def test_the_finding_names_a_target_that_the_transfer_does_not_reach(tmp_path):
    rows = judged() + judged(pairs=("BC",), domains=("mmlu",))
    x = activations(rows, lambda oc, sj, _, row: {0: -sj if row["domain"] == "mmlu" else sj})
    result = study(tmp_path, rows, x, resamples=20, nulls=20)
    assert "the judgment direction is not shown to reach mmlu" in result.summary["finding"]
    assert "tested only from" not in result.summary["finding"]
    assert "is reversed on mmlu" in check_of(result, "It reaches the domains outside the average").detail


def test_the_finding_says_when_only_one_way_could_be_tested(tmp_path):
    rows = judged(domains=("one",)) + judged(pairs=("BC",), domains=("two",))
    x = activations(rows, lambda oc, sj, *_: {0: sj})
    findings = study(tmp_path, rows, x, resamples=20, nulls=20).findings
    assert findings.decisions.meta.transfers
    assert findings.own_axis is None
    assert "tested only from one" in summary_of(tmp_path / "run")["finding"]


def test_long_names_of_domains_leave_room_for_the_numbers_of_the_matrices(monkeypatch):
    rows = judged(domains=("one", "high_school_european_history"))
    x = activations(rows, lambda oc, sj, *_: {0: sj})
    transfer = transfer_of(rows, x, self_judgment.Config(resamples=20, nulls=1))
    drawn = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: drawn.append(figure))
    add_matrices(Report("Title", "Finding"), transfer)

    (figure,) = drawn
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 4
