"""A sweep's report speaks plainly, and in the user's own names. The activations are planted."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import interp
import probes
from experiments import layer_sweep
from experiments.layer_sweep.reporting.checks import run_checks
from experiments.layer_sweep.reporting.finding import state_finding
from experiments.runs import Check, Report

ROWS = np.arange(240)
LABEL = ROWS % 2
CONFOUND = np.where(ROWS % 12 < 10, LABEL, 1 - LABEL)
JARGON = re.compile(r"AUROC|rho|\bcells?\b|\b[ABCD]\b|w_|held-out|covariate|confound")


def planted_sweep(folder, signal, columns, **settings):
    """Layer 1 of two holds the signal. Returns the result, and all the words in each figure."""
    values = np.random.default_rng(0).normal(size=(len(ROWS), 2, 12))
    signal = signal.reshape(len(ROWS), -1)
    values[:, 1, : signal.shape[1]] += 4 * signal
    interp.Activations.from_arrays(values).save(folder)
    table = pd.DataFrame({"text": [f"row {row}" for row in ROWS], **columns})
    table.to_json(folder / "records.jsonl", orient="records", lines=True)

    words = []

    def note_words(figure, file, **_):
        words.append([text.get_text().replace("\u200b", "") for text in figure.findobj(Text)])
        file.write(b"png")

    config = layer_sweep.Config(records=folder / "records.jsonl", folds=3, shuffles=1, resamples=50, **settings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "savefig", note_words)
        result = layer_sweep.run(config, folder / "run", jobs=1)
    return result, dict(zip(result.figures, words, strict=True))


@pytest.fixture(scope="module")
def misled(tmp_path_factory):
    """The activations hold only the confound, whose first name goes with the label's `yes`."""
    columns = {"Is_True": np.array(["no", "yes"])[LABEL], "Price": np.array(["_other", "$5"])[CONFOUND]}
    return planted_sweep(tmp_path_factory.mktemp("misled"), CONFOUND, columns, confound="price")


def estimate(value, low, high):
    return probes.Estimate(value, low, high, n=30, groups=30)


def test_the_finding_names_the_columns_and_classes(misled):
    result, _ = misled
    finding = result.summary["finding"]
    assert finding.startswith("The column 'Is_True' seems readable from the model's activations, best at layer 1 ")
    assert "but what is read goes more with 'Price'." in finding
    assert "one marked 'yes' and one 'no'" in finding
    assert f"{result.sweep.best.value:.0%} of the time (95% interval {result.sweep.best.low:.0%} to" in finding
    assert "Among the 40 rows where 'Price' points to the wrong answer" in finding
    assert (result.audit.verdict, result.findings.confounding.positive) == ("follows the confound", "$5")


def test_the_figures_name_them_too_and_the_audits_comes_first(misled):
    _, words = misled
    assert list(words) == ["cells", "layers", "scores", "factorial"]
    assert "Is_True = yes\nPrice = _other\nthey conflict, n = 20" in words["cells"]
    assert {"yes (n = 120)", "no (n = 120)"} <= set(words["scores"])
    assert {"direction for Is_True", "direction for Price", "both mixed"} <= set(words["factorial"])
    assert "Three directions, on only the 40 rows where 'Is_True' and 'Price' conflict" in words["factorial"]
    assert any(text.startswith("On conflicting rows only") for text in words["factorial"])


def test_the_confounds_direction_gets_conflicting_rows_wrong(misled):
    result, _ = misled
    aurocs = result.tables["factorial"].set_index(["direction", "layer"])["auroc"]
    assert aurocs["w_meta", 1] < 0.05
    assert aurocs["w_truth", 0] < 0.7  # noise, which looks like signal on the rows that it was fitted on


def test_no_line_of_a_check_ends_inside_an_interval():
    report = Report("Title", "Finding", [Check("Name", "pass", "0.5 [0.4, 0.6], or 50% [40%, 60%]")])
    assert "0.5 [0.4,\N{NO-BREAK SPACE}0.6], or 50% [40%,\N{NO-BREAK SPACE}60%]" in report.html()


def test_the_worst_rows_are_those_that_conflict(misled):
    result, _ = misled
    worst = result.tables["rows"].nlargest(12, "miss")
    assert (LABEL != CONFOUND)[worst.index].mean() > 0.7
    assert (worst["predicted"] != worst["label"]).all()


@pytest.mark.parametrize(
    ("verdict", "conflict", "words"),
    [
        ("follows the label", estimate(0.9, 0.8, 1.0), "90% of the time (80% to 100%), so it does not just follow"),
        ("follows the confound", estimate(0.1, 0.0, 0.2), "so it sides with 'Price'"),
        ("follows the confound", estimate(0.9, 0.8, 1.0), "follows 'Price' in reverse"),
        ("follows both", estimate(0.5, 0.3, 0.7), "follows both 'Is_True' and 'Price'"),
        ("follows the covariates", estimate(0.9, 0.8, 1.0), "length may explain"),
        ("inconclusive", estimate(0.5, 0.3, 0.7), "is inconclusive"),
        ("not testable", estimate(0.9, 0.8, 1.0), "agree in too few rows"),
        ("not testable", None, "too few rows have 'Price' pointing to the wrong answer"),
    ],
)
def test_every_verdict_of_the_audit_has_plain_words(misled, verdict, conflict, words):
    findings = misled[0].findings
    audit = replace(findings.confounding.audit, verdict=verdict, conflict=conflict)
    findings = replace(findings, confounding=replace(findings.confounding, audit=audit))
    finding = state_finding(findings)
    assert words in finding
    assert not JARGON.search(finding)
    check = run_checks(findings)[-1]
    assert check.name == "Not just 'Price'"
    assert "Is_True" in check.detail
    assert not JARGON.search(check.detail.replace("AUROC", ""))


def test_a_pass_of_the_audit_does_not_hide_that_the_confound_moves_the_scores(misled):
    findings = misled[0].findings
    for effect, is_said in ((estimate(0.7, 0.6, 0.8), True), (estimate(0.5, 0.4, 0.6), False)):
        audit = replace(findings.confounding.audit, verdict="follows the label", confound_effect=effect)
        check = run_checks(replace(findings, confounding=replace(findings.confounding, audit=audit)))[-1]
        assert ("also move with 'Price'" in check.detail) == is_said


def finding_with(result, **of_the_sweep):
    """The finding of a sweep that differs in these attributes, and has no confound."""
    return state_finding(replace(result.findings, sweep=replace(result.sweep, **of_the_sweep), confounding=None))


def test_the_finding_says_how_many_layers_were_tried_and_if_another_may_be_as_good(misled):
    result, _ = misled
    assert "best at layer 1 among the 2 tried. Given" in finding_with(result)
    assert "among the 2 tried, though layer 0 may be as good." in finding_with(result, tied=list(result.sweep.curve))


@pytest.mark.parametrize(
    ("best", "lead", "words"),
    [
        (estimate(0.9, 0.8, 1.0), estimate(0.2, 0.1, 0.3), "clearly better than going by the texts' words or length"),
        (estimate(0.9, 0.8, 1.0), estimate(0.2, -0.1, 0.3), "not clearly better than going by the texts' words alone"),
        (estimate(0.5, 0.45, 0.55), estimate(0.2, 0.1, 0.3), "could not be read"),
        (estimate(0.2, 0.1, 0.3), estimate(0.2, 0.1, 0.3), "worse than guessing, as happens when near-copies"),
        (estimate(0.6, 0.4, 0.8), estimate(0.2, 0.1, 0.3), "It is inconclusive whether"),
    ],
)
def test_every_verdict_of_the_sweep_has_plain_words(misled, best, lead, words):
    findings = misled[0].findings
    baselines = {"bag_of_words": estimate(0.7, 0.6, 0.8)}
    sweep = replace(findings.sweep, best=best, baselines=baselines, margins={"bag_of_words": lead})
    finding = state_finding(replace(findings, sweep=sweep, confounding=None))
    assert words in finding
    assert not JARGON.search(finding)


def test_a_probe_that_errs_is_not_said_to_be_always_right(misled):
    finding = finding_with(misled[0], best=estimate(0.996, 0.98, 0.9999))
    assert "99.6% of the time (95% interval 98% to 99.9%;" in finding


def test_every_one_of_twelve_classes_is_in_the_legend(tmp_path):
    names = np.array(["_other", "$5", *"abcdefghij"])
    result, words = planted_sweep(tmp_path, np.eye(12)[ROWS % 12], {"topic": names[ROWS % 12]}, label="topic")
    assert "the 12 classes" in result.report.finding
    assert {f"{name} (n = 20)" for name in ["_other", r"\$5", *"abcdefghij"]} <= set(words["scores"])


def test_a_probe_that_is_never_wrong_has_no_worst_rows(tmp_path, misled):
    result, _ = planted_sweep(tmp_path, 3 * LABEL, {"label": LABEL}, layers="1")
    assert "The probe got no row wrong" in result.report.html()
    assert "got most wrong" in misled[0].report.html()


def test_the_worst_rows_of_a_regression_keep_their_digits(tmp_path):
    columns = {"dose": (1 + LABEL + ROWS % 3) / 1000}
    result, _ = planted_sweep(tmp_path, LABEL, columns, label="dose", task="regression", layers="1")
    assert re.search(r"<td>0\.00[1-4]</td>", result.report.html())


def test_a_folder_that_does_not_name_its_columns_takes_the_settings(tmp_path):
    result, _ = planted_sweep(tmp_path, LABEL, {"Honest": LABEL}, label="honest", layers="1")
    assert result.report.finding.startswith("The column 'Honest' can be read from the model's activations, at layer 1.")
    file = result.folder / "config.json"
    header = json.loads(file.read_text())
    del header["data"]["label"], header["data"]["confound"], header["sha256"]
    file.write_text(json.dumps(header | {"version": 1}))
    assert layer_sweep.analyze(result.folder, jobs=1).report.finding.startswith("The column 'honest'")


def test_an_audit_that_cannot_be_made_is_refused_in_words(tmp_path):
    is_first = ROWS == 0
    columns = {"label": LABEL, "rare": is_first}
    with pytest.raises(interp.InterpError, match="cannot go with --task regression"):
        planted_sweep(tmp_path, LABEL, columns, confound="rare", task="regression")
    with pytest.raises(interp.InterpError, match=r"Left out 1 of 240 rows.* same in every row that is left"):
        planted_sweep(tmp_path, 1000 * is_first, columns, confound="rare")
