import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import directions
import interp
import probes
from experiments import layer_sweep
from tests.experiments.commands import MARKUP, command, summary_of


@pytest.fixture
def data(tmp_path):
    rows = [(f"{MARKUP} {n} {('No', 'Yes')[n % 2]}", n % 2, n // 2, n % 4 < 2) for n in range(40)]
    pd.DataFrame(rows, columns=["text", "label", "pair", "other"]).to_csv(tmp_path / "data.csv", index=False)
    return tmp_path / "data.csv"


@pytest.fixture
def sweep(data, tiny_folder, tmp_path):
    return lambda *more: command("sweep", data, "--model", tiny_folder, "--out", tmp_path / "run", *more)


def test_activations_from_arrays_get_the_baselines_of_their_records_texts(data, tmp_path):
    noise = np.random.default_rng(0).normal(size=(40, 1, 4))
    interp.Activations.from_arrays(noise).save(tmp_path / "acts")
    records = tmp_path / "acts" / "records.jsonl"
    pd.read_csv(data).to_json(records, orient="records", lines=True)
    result = command("sweep", "--records", records, "--out", tmp_path / "run")
    assert result.exit_code == 0, result.output
    assert summary_of(tmp_path / "run")["baselines"]["bag_of_words"]["value"] == 1


def test_a_sweep_writes_its_run_folder(sweep, tmp_path, tiny_folder):
    result, run = sweep("--group", "pair"), tmp_path / "run"
    assert result.exit_code == 0
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["rows"], summary["groups"], list(summary["auroc"])) == (40, 20, ["value", "low", "high"])
    assert summary["auroc"]["value"] > 0.95
    assert summary["finding"] in result.stdout
    statuses = {check["name"]: check["status"] for check in summary["checks"]}
    assert (statuses["Above chance"], statuses["Not just the words"]) == ("pass", "warning")  # the last word tells
    layers = pd.read_csv(run / "tables" / "layers.csv")
    assert list(layers.columns) == ["layer", "auroc", "low", "high", "C", "tied"]
    assert layers["layer"].tolist() == [0, 1, 2, 3]
    assert summary["C"] == layers["C"][summary["best_layer"]] == probes.load(run / "probe.safetensors").C
    assert summary["best_layer"] in summary["tied_layers"] == layers.query("tied")["layer"].tolist()
    assert len(summary["fold_penalties"]) == 5

    direction = directions.load(run / "direction.safetensors")
    no, yes = direction.score(interp.load(tiny_folder).capture([f"{MARKUP} 99 No", f"{MARKUP} 99 Yes"]))
    assert direction.layers == (summary["best_layer"],)
    assert yes > no

    page = (run / "report.html").read_text()
    assert (page.count("data:image/png"), "<script" in page, "&lt;script&gt;" in page) == (2, False, True)
    assert f"C={summary['C']:g} at layer {summary['best_layer']}" in page
    assert pd.read_csv(run / "tables" / "rows.csv")["text"].str.startswith("'=1+1").all()


def test_the_same_command_resumes_and_another_is_refused(sweep, data, tmp_path):
    sweep()
    summary, shards = (
        (tmp_path / "run" / "summary.json"),
        {p: p.stat().st_mtime_ns for p in tmp_path.glob("run/store/*/*")},
    )
    before = summary.read_text()
    for again in (sweep, lambda: command("report", tmp_path / "run")):
        summary.unlink()
        assert (again().exit_code, summary.read_text()) == (0, before)
    assert shards == {p: p.stat().st_mtime_ns for p in tmp_path.glob("run/store/*/*")}
    assert "seed was 0 and is now 1" in sweep("--seed", 1).stderr
    data.write_text(data.read_text().replace("39 Yes", "39 Yes!"))
    assert "the data has changed" in sweep().stderr


def test_captured_activations_are_swept_without_a_model(data, tiny_folder, tmp_path, monkeypatch):
    assert (
        command(
            "capture", data, "--model", tiny_folder, "--out", tmp_path / "acts", "--chat", "--tokens", "role:user"
        ).exit_code
        == 0
    )
    assert interp.Activations.load(tmp_path / "acts").text(1) == " Yes"
    monkeypatch.setattr(interp.loading, "load", None)
    records = tmp_path / "acts" / "records.jsonl"
    assert (
        command(
            "sweep", "--records", records, "--label", "other", "--layers", "1-2", "--out", tmp_path / "run"
        ).exit_code
        == 0
    )
    assert pd.read_csv(tmp_path / "run" / "tables" / "layers.csv")["layer"].tolist() == [1, 2]
    refused = command("sweep", "--records", records, "--pool", "mean", "--out", tmp_path / "pooled")
    assert "--pool cannot change activations that are already captured" in refused.stderr
    records.write_text("\n".join(reversed(records.read_text().splitlines())))
    assert "of another text" in command("sweep", "--records", records, "--out", tmp_path / "other").stderr


def test_chats_are_matched_to_their_activations_too(data, tiny_folder, tmp_path):
    table = pd.read_csv(data)
    table.assign(text=[[{"role": "user", "content": text}] for text in table["text"]]).to_json(
        tmp_path / "chats.json", orient="records"
    )
    command("capture", tmp_path / "chats.json", "--model", tiny_folder, "--out", tmp_path / "acts", "--layers", "1")
    records = tmp_path / "acts" / "records.jsonl"
    assert command("sweep", "--records", records, "--out", tmp_path / "run").exit_code == 0
    records.write_text("\n".join(reversed(records.read_text().splitlines())))
    assert "of another text" in command("sweep", "--records", records, "--out", tmp_path / "other").stderr


@pytest.mark.parametrize(
    ("placed", "fitted"), [(None, None), ("cpu", "cpu"), ("mps", "cpu"), ("cuda:1", "cuda:1"), ("cuda:2", None)]
)
def test_probes_are_fitted_where_the_model_ran(placed, fitted, monkeypatch, tmp_path):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("experiments.layer_sweep.EXPERIMENT.collect", lambda *_, **__: None)
    monkeypatch.setattr("experiments.layer_sweep.api.analyze", lambda _, device, jobs: sys.exit(device))
    with pytest.raises(SystemExit) as stopped:
        layer_sweep.run(layer_sweep.Config(), tmp_path, device=placed)
    assert stopped.value.code == fitted


def test_flags_override_the_config_file(sweep, tmp_path):
    (tmp_path / "settings.toml").write_text('folds = 4\nseed = 1\nlayers = "2"')
    sweep("--config", tmp_path / "settings.toml", "--seed", 2)
    config = json.loads((tmp_path / "run" / "config.json").read_text())["config"]
    assert (config["folds"], config["seed"], config["layers"]) == (4, 2, "2")
    for text, message in [("flods = 4", "Unknown setting 'flods'"), ('folds = "many"', "'folds' must be int")]:
        (tmp_path / "settings.toml").write_text(text)
        assert message in sweep("--config", tmp_path / "settings.toml").stderr


@pytest.mark.parametrize(
    ("flags", "edit", "message"),
    [
        (["--model", "./no/such/model"], None, "Cannot load the model"),
        (["--layers", "9"], None, "no layer 9"),
        (["--label", "verdict"], None, "no column 'verdict'"),
        (["--tokens", "span:Yes"], None, "line 2 (row 1): span('Yes') selects no token"),
        ([], ("No,0", "No,1"), "Only one class"),
        ([], (" 7 Yes", " long" * 300), "line 9 (row 8): it has"),
    ],
)
def test_bad_input_is_a_short_message_and_leaves_the_folder_usable(sweep, data, flags, edit, message):
    clean = data.read_text()
    data.write_text(clean.replace(*edit) if edit else clean)
    result = sweep(*flags)
    assert (result.exit_code, result.stderr.count("Error:")) == (1, 1)
    assert message in result.stderr
    data.write_text(clean)
    assert sweep("--layers", "0").exit_code == 0


def test_the_real_command_prints_no_traceback(tmp_path):
    code = "from experiments.cli import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", code, "sweep", tmp_path / "absent.csv"], capture_output=True, text=True
    )
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)


def test_no_word_of_the_built_in_statements_gives_the_label_away():
    table = layer_sweep.true_false_statements()
    assert (len(set(table.texts())), sum(table.labels())) == (400, 200)
    words = [Counter(), Counter()]
    for text, label, group in zip(table.texts(), table.labels(), table.groups("group"), strict=True):
        words[label].update((group, word) for word in text.split())
    assert words[0] == words[1]


def test_the_demo_finds_truth_in_the_middle_layers(smol, tmp_path):
    result = layer_sweep.run(layer_sweep.Config(layers="0,12"), tmp_path, smol)
    assert result.sweep.best_layer == 12
    assert "one marked 'true' and one 'false'" in result.report.finding
    assert result.sweep.margins["bag_of_words"].low > 0.2


def test_a_confound_adds_the_audit_and_the_factorial_directions(sweep, tmp_path):
    result, run = sweep("--confound", "other"), tmp_path / "run"
    audit = json.loads((run / "summary.json").read_text())["audit"]
    assert (audit["verdict"], audit["cells"]) == ("follows the label", dict.fromkeys("ABCD", 10))
    assert "follows the label" in result.stdout
    w_mix, w_truth, w_meta = (directions.load(run / f"w_{name}.safetensors") for name in ("mix", "truth", "meta"))
    assert (w_truth + w_meta - w_mix).norm().max() < 1e-4
    assert pd.read_csv(run / "tables" / "factorial.csv").query("direction == 'w_truth'")["auroc"].min() > 0.9
    assert (run / "report.html").read_text().count("data:image/png") == 4


@pytest.mark.parametrize("names", [(0, 1), (1, 0), ("formal", "casual")])
def test_a_confound_that_never_conflicts_is_not_testable_however_it_is_coded(sweep, data, tmp_path, names):
    pd.read_csv(data).assign(style=list(names) * 20).to_csv(data, index=False)
    assert sweep("--confound", "style", "--layers", "1").exit_code == 0
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert summary["audit"]["verdict"] == "not testable"
    assert f"No row has label = 1 and style = {names[0]}, or" in summary["not_estimated"]["factorial"]


@pytest.mark.parametrize(
    ("flags", "metric", "file"),
    [
        (["--label", "third", "--task", "regression"], "spearman", "direction"),
        (["--label", "third"], "auroc", "direction-2"),
        (["--pool", "last,attention"], "auroc", "direction"),
    ],
)
def test_other_labels_and_poolings_from_the_command(sweep, data, tmp_path, flags, metric, file):
    rows = [(f"{n} {('No', 'Yes', '?')[n % 3]}", n % 3, int(n % 3 == 0)) for n in range(42)]  # the last word tells
    pd.DataFrame(rows, columns=["text", "third", "label"]).to_csv(data, index=False)
    assert sweep("--layers", "1", *flags).exit_code == 0
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert summary["verdict"] == "readable"
    assert summary[metric]["value"] > 0.75 > summary["baselines"]["shuffled"]["value"]
    assert directions.load(tmp_path / "run" / f"{file}.safetensors").layers == (1,)
    assert probes.load(tmp_path / "run" / "probe.safetensors").layer_ == 1
