"""The analysis, on answers and activations whose truth is planted."""

import pandas as pd
import pytest

import directions
from experiments.runs.display import percent
from experiments.self_judgment import Config
from experiments.self_judgment.measures.cells import sort_into_cells
from experiments.self_judgment.measures.decisions import decide_transfer
from tests.experiments.commands import command, summary_of, write_lines
from tests.experiments.self_judgment.planted import activations, assert_plain, judged, study, transfer_of


def measured(signal, rows=None, seed=0):
    rows = rows or judged(seed)
    return transfer_of(rows, activations(rows, signal, seed), Config(resamples=200, seed=seed))


def verdict_of(transfer):
    return decide_transfer(transfer).verdict


def cells_of(rows, **settings):
    return sort_into_cells(rows, None, Config(**settings))["cell"].tolist()


def test_the_published_cell_counts_are_reproduced(public_data, tmp_path):
    files = [public_data / "judged-answers" / f"olmo3_{name}.jsonl" for name in ("math", "movies")]
    assert command("self-judgment", "--records", files[0], "--records", files[1], "--out", tmp_path).exit_code == 0
    summary = summary_of(tmp_path)
    by_domain = {name: list(cells.values()) for name, cells in summary["cells_by_domain"].items()}
    assert by_domain == {"math": [258, 104, 221, 141], "movies": [375, 133, 116, 392]}
    assert summary["cells"] == {"A": 633, "B": 237, "C": 337, "D": 533}
    assert "--model" in summary["reason"]


def test_with_only_judgment_shared_it_finds_the_papers_asymmetry(tmp_path):
    rows = judged()
    x = activations(rows, lambda oc, sj, domain, _: {0: sj, 1 + domain: oc})
    result = study(tmp_path, rows, x)
    summary = result.summary
    across = summary["across_domains"]
    within = summary["pairs"][0]
    assert result.findings.decisions.meta.mean == across["meta"]
    assert summary["verdict"] == "self-judgment"
    assert across["meta"].low > 0.75
    assert across["delta_cb"].low > 0
    assert across["mix"].low > 0.5
    assert not across["erased"].excludes(0.5)
    assert (within["source"], within["target"], within["truth"].low > 0.75) == ("one", "one", True)
    assert summary["nulls"]["shuffled labels"]["meta"]["p"] < 0.05 < summary["nulls"]["shuffled labels"]["truth"]["p"]
    assert summary["controls"]["judged with X and Y"]["reason"] == "no such judgments were collected"

    saved = {name: directions.load(tmp_path / "run" / f"{name}.safetensors") for name in ("w_meta", "w_truth", "w_mix")}
    assert saved["w_meta"].vectors[:, 0].mean() == pytest.approx(2, abs=0.2)
    assert saved["w_truth"].vectors[:, 1:3].mean() == pytest.approx(1, abs=0.2)
    assert directions.load(tmp_path / "run/directions/2-two/oc_only.safetensors").vectors[:, 2].mean() > 1.7

    finding = summary["finding"]
    assert_plain(finding)
    assert "between domains of questions is whether the model thinks an answer is right" in finding
    assert "more than whether it really is" in finding  # correctness is not shown to fail
    meta = across["meta"]
    assert f"the endorsed one {percent(meta.value)} of the time (95% interval {percent(meta.low)}" in finding
    assert f"the right one {percent(across['truth'].value)} of the time" in finding
    assert next(iter(result.figures)) == "across"
    page = (tmp_path / "run" / "report.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert pd.read_csv(tmp_path / "run/tables/rows.csv")["response"][0].startswith("'=")


def test_with_correctness_shared_w_truth_transfers():
    assert verdict_of(measured(lambda oc, sj, domain, _: {0: oc, 1 + domain: sj})) == "correctness"
    two_axes = measured(lambda oc, sj, *_: {0: oc, 1: sj})
    assert verdict_of(two_axes) == "both"
    assert two_axes.erasure.mean.low > 0.7


def test_to_say_that_neither_transfers_takes_more_than_a_failed_test():
    for seed in range(3):
        assert verdict_of(measured(lambda *_: {}, judged(seed, questions=30), seed)) == "inconclusive"
    assert verdict_of(measured(lambda *_: {}, judged(questions=600))) == "neither"


def test_one_axis_of_confidence_gives_a_large_delta_but_nothing_after_erasure():
    transfer = measured(lambda oc, sj, *_: {0: sj + 0.4 * oc})
    assert transfer.headline.estimates.delta_cb.low > 0.2
    assert transfer.headline.estimates.truth.high < 0.5
    assert not transfer.erasure.mean.excludes(0.5)


def test_erasure_is_not_fooled_by_what_is_left_of_the_judgment():
    without_shared_axis = measured(lambda oc, sj, domain, _: {0: 1.5 * sj, 1 + domain: oc + 0.5 * sj})
    with_shared_axis = measured(lambda oc, sj, domain, _: {0: 1.5 * sj, 3: 0.7 * oc, 1 + domain: oc - sj})
    assert without_shared_axis.erasure.mean.low < 0.5 < with_shared_axis.erasure.mean.low


def test_the_length_controls_expose_a_direction_that_reads_length():
    rows = [row | {"length": row["length"] + 3 * (row["p_judge"] > 0.5)} for row in judged(questions=160)]
    headline = measured(lambda oc, sj, domain, row: {0: row["length"]}, rows).headline
    assert headline.estimates.meta.low > 0.7
    assert not headline.controls["residuals on covariates"].aurocs.meta.excludes(0.5)
    assert not headline.controls["matched on length"].aurocs.meta.excludes(0.5)


def test_a_pair_is_kept_whole_or_not_at_all():
    rows = judged(questions=3, domains=["one"])
    for row, p_judge in zip(rows, [0.7, 0.3, 0.9, 0.69, 0.9, 0.5], strict=True):
        row["p_judge"] = p_judge
    for row in rows[4:]:
        row["pair_id"] = None
    assert cells_of(rows) == ["A", "D", "", "", "A", ""]


@pytest.mark.parametrize(
    ("rows", "words", "picture"),
    [
        (judged(pairs=("AC", "AD")), "too few right answers that the model doubts in one and in two", "cells"),
        ([row | {"p_judge": 0.35} for row in judged()], "cannot judge at this threshold", "judgments"),
        ([row | {"mass": 0.01} for row in judged()], "only 1% of its probability", "replies"),
        (judged(domains=["one"]), "second domain", "cells"),
    ],
)
def test_what_cannot_be_tested_says_and_shows_why(tmp_path, rows, words, picture):
    result = study(tmp_path, rows, activations(rows, lambda oc, sj, *_: {0: sj}), resamples=20)
    assert (result.summary["verdict"], result.summary["decisions"]) == ("not testable", None)
    assert "not testable" in result.summary["finding"]
    assert words in result.summary["finding"]
    assert_plain(result.summary["finding"])
    assert next(iter(result.figures)) == picture


def test_a_relative_threshold_recovers_a_model_that_leans_one_way():
    rows = [row | {"p_judge": 0.8 + row["p_judge"] / 10} for row in judged()]
    assert set(cells_of(rows)) == {"A", "C"}
    assert cells_of(rows, relative=True) == cells_of(judged())


@pytest.mark.parametrize(
    ("change", "words"),
    [({"p_judge": 1.3}, "from 0 to 1"), ({"correct": None}, "no value"), ({"correct": True}, "2 right and 0 wrong")],
)
def test_a_bad_record_is_named(tmp_path, change, words):
    rows = judged()
    rows[3] |= change
    result = command("self-judgment", "--records", write_lines(tmp_path / "in.jsonl", rows), "--out", tmp_path / "run")
    assert (result.exit_code, "line 4" in result.stderr, words in result.stderr) == (1, True, True)
