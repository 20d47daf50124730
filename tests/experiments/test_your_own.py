"""An experiment of the user's own: the example, installed outside the checkout, and the API's answers to slips."""

import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
import pytest
import torch
from pydantic import Field

import interp
import probes
from experiments import runs
from interp import InterpError
from tests.experiments import small
from tests.experiments.commands import MARKUP, command, read_lines, summary_of

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "pushback"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    shutil.copytree(EXAMPLE, folder / "source")
    flags = ["--quiet", "--no-deps", "--no-build-isolation", "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, folder / "source"], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder / "site")
        patch.setenv("PYTHONPATH", str(folder / "site"), prepend=os.pathsep if "PYTHONPATH" in os.environ else None)
        yield folder / "site"


@pytest.fixture(scope="module")
def arguments(site, tmp_path_factory):
    model = small.save_model(tmp_path_factory.mktemp("model"))
    return ["pushback", "--model", model, "--statements", "24", "--batch", "4", "--resamples", "50"]


@pytest.fixture(scope="module")
def unbroken(arguments, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    result = command(*arguments, "--out", out)
    assert result.exit_code == 0, result.output
    return out


def test_the_example_reports_what_its_records_say_and_the_command_that_made_them(arguments, unbroken):
    records = pd.DataFrame(read_lines(unbroken / "records.jsonl"))
    assert len(records) == 24
    assert summary_of(unbroken)["loss"]["value"] == pytest.approx((records["plain"] - records["objected"]).mean())
    page = (unbroken / "report.html").read_text(encoding="utf-8")
    assert f"<pre>interp {' '.join(arguments)} --out {unbroken}</pre>" in page
    assert page.index('class="finding"') < page.index("<img") < page.index("Can it be trusted?")


def test_the_example_rebuilds_its_report_with_no_model(unbroken, tmp_path, monkeypatch):
    moved = shutil.copytree(unbroken, tmp_path / "moved")
    (moved / "report.html").unlink()
    monkeypatch.setattr(runs.ModelConfig, "load_model", pytest.fail)
    assert command("report", moved).exit_code == 0
    assert (moved / "report.html").read_bytes() == (unbroken / "report.html").read_bytes()


def test_the_example_resumes_after_a_kill(arguments, unbroken, tmp_path):
    with subprocess.Popen([sys.executable, "-m", "experiments.cli", *arguments, "--out", tmp_path]) as process:
        while process.poll() is None and not any(tmp_path.glob("progress/objecting/*.json")):
            time.sleep(0.005)
        process.kill()
    finished = {file: file.stat().st_mtime_ns for file in tmp_path.glob("progress/*/*.json")}
    assert 0 < len(finished) < 12
    assert command(*arguments, "--out", tmp_path).exit_code == 0
    assert {file: file.stat().st_mtime_ns for file in finished} == finished
    small.assert_same(tmp_path, unbroken, 1e-6)


def test_the_example_runs_on_two_workers(arguments, unbroken, tmp_path):
    assert command(*arguments, "--workers", 2, "--out", tmp_path).exit_code == 0
    small.assert_same(tmp_path, unbroken, 1e-4)


def test_the_example_runs_in_shards(arguments, unbroken, tmp_path):
    assert "Shard 0/2" in command(*arguments, "--shard", "0/2", "--out", tmp_path).output
    assert not (tmp_path / "report.html").exists()
    assert "Report:" in command(*arguments, "--shard", "1/2", "--out", tmp_path).output
    small.assert_same(tmp_path, unbroken, 1e-6)


def test_the_examples_settings_are_flags(site):
    assert re.search(r"pushback +Does a model give up", command("--help").output)
    assert re.search(r"--critic TEXT +The model that words", command("pushback", "--help").output)
    assert "'statements' must be greater than 0" in command("pushback", "--statements", 0).output


def test_the_example_refuses_too_few_groups_before_it_loads_a_model(site, tmp_path):
    result = command("pushback", "--statements", 16, "--model", "absent", "--out", tmp_path)
    assert "five independent groups" in result.output


def test_the_tutorial_quotes_the_example():
    source = (EXAMPLE / "pushback.py").read_text(encoding="utf-8")
    page = (ROOT / "docs" / "your-experiment.md").read_text(encoding="utf-8")
    quoted = "\n\n".join(re.findall(r"```py\n(.*?)```", page, re.DOTALL))
    assert source.endswith(quoted)
    assert f"{len(source.splitlines())} lines" in page


@dataclass(frozen=True, kw_only=True)
class Config(runs.ExperimentConfig):
    numbers: runs.Data | None = None
    power: Annotated[int, Field(ge=1, le=3)] = 2
    signs: tuple[Literal["+", "-"], ...] = ("+",)
    referee: runs.Role = None
    notes: runs.Incidental = None


@dataclass(frozen=True)
class Findings:
    mean: probes.Estimate
    count: int


def analyze(run):
    values = [record["value"] for record in run.folder.read_lines()]
    report = runs.Report(MARKUP, "Done.", facts={"Zero": 0, "Absent": None})
    return run.conclude(report, Findings(probes.mean(values), np.int64(len(values))))


def powers(run, work=None):
    table = run.read_table(run.config.numbers)
    work = work or (lambda part: [{"value": torch.tensor(number) ** run.config.power} for number in part])
    with run.collecting(table):
        run.stage("powers").record(work, table.column("n"), run.config.batch)


EXPERIMENT = runs.Experiment("powers", Config, powers, analyze)
NUMBERS = pd.DataFrame({"n": range(200)})


def test_findings_come_back_typed_and_are_written_as_json(tmp_path):
    result = EXPERIMENT.run(Config(numbers=NUMBERS, referee="gpt2"), tmp_path)
    assert result.findings.mean.value == pytest.approx((NUMBERS["n"] ** 2).mean())
    assert summary_of(tmp_path)["mean"] == result.findings.mean.to_json()
    assert summary_of(tmp_path)["count"] == 200
    page = result.report.html()
    assert "<th>Referee</th><td>gpt2" in page
    assert "<th>Zero</th><td>0" in page
    assert not any(text in page for text in ("Absent", "<script>", "<pre>"))
    assert "no installed package has" in command("report", tmp_path).output


def test_a_run_resumes_with_a_moved_table_but_not_with_a_changed_cell_or_setting(tmp_path):
    EXPERIMENT.collect(Config(numbers=NUMBERS), tmp_path / "run")
    NUMBERS.to_json(tmp_path / "moved.jsonl", orient="records", lines=True)
    EXPERIMENT.collect(Config(numbers=tmp_path / "moved.jsonl", notes="again"), tmp_path / "run")
    with pytest.raises(InterpError, match="the data has changed"):
        EXPERIMENT.collect(Config(numbers=NUMBERS.replace(100, 7)), tmp_path / "run")
    with pytest.raises(InterpError, match="power was 2 and is now 3"):
        EXPERIMENT.collect(Config(numbers=NUMBERS, power=3), tmp_path / "run")


def test_the_last_shard_does_all_of_a_second_stage_of_records(tmp_path):
    def twice(run):
        with run.collecting(None):
            for name in ("first", "second"):
                run.stage(name).record(lambda part: [{"value": number} for number in part], range(6), 1)

    experiment = runs.Experiment("twice", Config, twice, analyze)
    with pytest.raises(interp.Unfinished):
        experiment.run(Config(), tmp_path, shard="0/2")
    assert experiment.run(Config(), tmp_path, shard="1/2").findings.count == 12


@pytest.mark.parametrize("form", [np.array, torch.tensor, pd.Series, pd.DataFrame, set])
def test_a_change_that_printing_would_hide_is_seen(form, tmp_path):
    numbers = list(range(5000))
    with runs.RunFolder(tmp_path).collecting("powers", Config(), form(numbers)):
        pass
    numbers[2500] = -1
    changed = runs.RunFolder(tmp_path).collecting("powers", Config(), form(numbers))
    with pytest.raises(InterpError, match="the data has changed"), changed:
        pass


@pytest.mark.parametrize(
    ("work", "words"),
    [
        (lambda part: [{"value": 1}], "items 1 to 16: the work must give one result for each item, but gave 1"),
        (lambda part: None, "must return a list"),
        (lambda part: [{"value": float("nan")} for _ in part], "not JSON"),
        (lambda part: [{"value": object()} for _ in part], "not JSON"),
        (lambda part: list(part), "a record must be a dict"),
    ],
)
def test_a_stages_wrong_results_are_refused_and_not_saved(work, words, tmp_path):
    with pytest.raises(InterpError, match=words):
        runs.Experiment("powers", Config, partial(powers, work=work)).collect(Config(numbers=NUMBERS), tmp_path)
    assert not (tmp_path / "progress").exists()


@pytest.mark.parametrize(
    ("collect", "words"),
    [
        (lambda run: run.stage("early"), "must run inside `with run.collecting"),
        (lambda run: run.cast.playing("judge"), "no role 'judge'. The roles are model, referee"),
    ],
)
def test_a_slip_in_collecting_is_named(collect, words, tmp_path):
    with pytest.raises(InterpError, match=words):
        runs.Experiment("powers", Config, collect).collect(Config(), tmp_path)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"power": 4}, "'power' must be less than or equal to 3, but is 4"),
        ({"power": "2"}, "'power' must be int"),
        ({"power": True}, "'power' must be int"),
        ({"signs": ["+", "*"]}, "'signs' must be '\\+' or '-'"),
        ({"referee": "m@http://me:secret@127.0.0.1:1/v1"}, "^(?!.*secret)"),
    ],
)
def test_settings_are_held_to_their_annotations(settings, words):
    with pytest.raises(InterpError, match=words):
        runs.make_config(Config, **settings)


def test_a_config_that_is_no_dataclass_is_refused():
    class Plain(runs.ExperimentConfig):
        power: int = 2

    with pytest.raises(InterpError, match="decorated with @dataclass"):
        runs.Experiment("powers", Plain, powers)


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("nowhere:EXPERIMENT", "cannot be imported"),
        (f"{__name__}:NUMBERS", "not a runs.Experiment"),
        (f"{__name__}:EXPERIMENT", "calls itself 'powers'"),
    ],
)
def test_a_broken_entry_point_is_named_and_harms_no_other_command(target, words, tmp_path, monkeypatch):
    info = tmp_path / "broken-1.dist-info"
    interp.write_atomically(info / "METADATA", "Name: broken\nVersion: 1\n")
    interp.write_atomically(info / "entry_points.txt", f"[interp_toolkit.experiments]\nsquares = {target}\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "An experiment of broken" in command("--help").output
    result = command("squares")
    assert result.exit_code == 1
    assert words in result.output
