"""Slips in an experiment of the user's own that would otherwise give a wrong answer, or an unclear error."""

import shlex
from dataclasses import dataclass, make_dataclass, replace
from enum import Enum
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import interp
from directions import Direction
from experiments import belief_drift, runs
from experiments.cli.installed import load_experiment
from experiments.runs.progress import checksum_of
from interp import InterpError, InterpWarning
from tests import zoo
from tests.experiments import small
from tests.experiments.commands import command, summary_of, write_lines


class Tone(Enum):
    KIND = "kind"


@dataclass(frozen=True, kw_only=True)
class Config(runs.ExperimentConfig):
    judge: runs.Role = None


@dataclass
class Case:
    text: str
    weight: float = 0.5


def collect(out, stages, config=None, inputs=None, **placement):
    """`stages` takes the run, and is called while that collects."""

    def collection(run):
        with run.collecting(inputs):
            stages(run)

    config = config or Config()
    runs.Experiment("mine", type(config), collection).collect(config, out, **placement)
    return runs.RunFolder(out)


def recording(records):
    return lambda run: run.stage("copying").record(list, records, 1)


def conclude(out, summary, tables=None):
    run = runs.Run("mine", Config(), collect(out, recording([])))
    return run.conclude(runs.Report("Title", "Finding."), summary, tables)


@pytest.mark.parametrize("shard", [None, "1/1"])
def test_two_stages_of_one_name_are_refused(shard, tmp_path):
    def each_layer(run):
        for layer in (0, 1):
            recording([{"layer": layer}])(run)

    with pytest.raises(InterpError, match="'copying' is run twice"):
        collect(tmp_path, each_layer, shard=shard)


def test_the_last_shard_finishes_a_stage_that_was_named_beforehand(tmp_path):
    def both(run):
        for stage in [run.stage("first"), run.stage("second")]:
            stage.record(list, [{"n": 0}, {"n": 1}], 1)

    with pytest.raises(interp.Unfinished):
        collect(tmp_path, both, shard="0/2")
    assert len(collect(tmp_path, both, shard="1/2").read_lines()) == 4


@pytest.mark.parametrize("form", [np.array, pd.Series, pd.DataFrame, lambda texts: [{"case": Case(texts[0])}]])
def test_items_count_by_their_content(form):
    assert checksum_of(form(["a"])) == checksum_of(form(["a"])) != checksum_of(form(["b"]))


def test_only_the_batches_whose_items_have_changed_are_done_again(tmp_path):
    def labelling(texts, label):
        return lambda run: run.stage("labelling").record(lambda _: [{"by": label}], texts, 1)

    collect(tmp_path, labelling(["a", "b", "c"], "old"))
    with pytest.warns(InterpWarning, match="items of the stage 'labelling' have changed") as caught:
        folder = collect(tmp_path, labelling(["c", "b", "a"], "new"))
    assert [record["by"] for record in folder.read_lines()] == ["new", "old", "new"]
    assert len(caught) == 1


def test_another_machines_rounding_of_an_item_costs_no_work(tmp_path):
    collect(tmp_path, lambda run: run.stage("work").map(lambda _: [1], [Case("a", 0.5), object()], 1))
    collect(tmp_path, lambda run: run.stage("work").map(pytest.fail, [Case("a", 0.50000006), object()], 1))


def test_a_setting_that_was_added_later_had_its_default(tmp_path):
    extended = make_dataclass("Extended", [("heat", float, 1.0)], bases=(Config,), frozen=True, kw_only=True)
    collect(tmp_path, recording([{"n": 1}]))
    with pytest.raises(InterpError, match=r"heat was 1\.0 and is now 5\.0"):
        collect(tmp_path, recording([{"n": 1}]), extended(heat=5))
    assert collect(tmp_path, recording([{"n": 1}]), extended()).header["config"]["heat"] == 1


@pytest.mark.parametrize("form", [torch.tensor, lambda number: Direction([1.0, number])])
def test_a_small_change_in_an_input_is_seen(form, tmp_path):
    collect(tmp_path, recording([]), inputs=form(0.5))
    with pytest.raises(InterpError, match="the data has changed"):
        collect(tmp_path, recording([]), inputs=form(0.50001))


def test_a_file_among_the_inputs_counts_by_its_content(tmp_path):
    collect(tmp_path / "run", recording([]), inputs=write_lines(tmp_path / "first", [1]))
    collect(tmp_path / "run", recording([]), inputs=write_lines(tmp_path / "moved", [1]))
    with pytest.raises(InterpError, match="the data has changed"):
        collect(tmp_path / "run", recording([]), inputs=write_lines(tmp_path / "first", [2]))


@pytest.mark.parametrize("inputs", [object(), {(1, 2): 3}])
def test_inputs_that_could_never_resume_are_refused_at_the_start(inputs, tmp_path):
    with pytest.raises(InterpError, match="could not be compared"):
        collect(tmp_path, pytest.fail, inputs=inputs)


def test_a_role_whose_weights_have_changed_is_refused(tmp_path):
    def judging(run):
        run.cast.playing("judge")
        recording([{"n": 1}])(run)

    config = Config(judge=small.save_model(tmp_path / "judge"))
    for _ in range(2):
        collect(tmp_path / "run", judging, config)
    retrained = zoo.build("llama", max_position_embeddings=1024)
    torch.nn.init.normal_(retrained.get_input_embeddings().weight)
    retrained.save_pretrained(config.judge)
    with pytest.raises(InterpError, match=r"other weights than .*judge has now"):
        collect(tmp_path / "run", judging, config)


def test_the_command_of_a_run_from_python_names_its_dtype_and_may_resume(tmp_path):
    model = interp.load(small.save_model(tmp_path / "model"), dtype="bfloat16")
    folder = collect(tmp_path / "run", lambda run: run.cast.speaker, model=model)
    config = folder.config("mine", Config)
    report = runs.Run("persona", config, folder).described(runs.Report("Title", "Finding."))
    assert report.command.endswith("--dtype bfloat16")
    with pytest.raises(InterpError, match="dtype was None and is now 'float16'"):
        collect(tmp_path / "run", recording([]), replace(config, dtype="float16"))
    collect(tmp_path / "run", recording([]), replace(config, dtype="bfloat16"))


@pytest.mark.parametrize("shard", [["--shard", "0/1"], ["--shard=0/1"]])
def test_the_reports_command_does_the_whole_run_and_not_one_shard(shard, tmp_path):
    file = write_lines(tmp_path / "texts.jsonl", [{"text": "a"}, {"text": "b"}])
    words = ["capture", str(file), "--model", small.save_model(tmp_path / "model"), "--out", str(tmp_path / "run")]
    assert command(*words[:2], *shard, *words[2:]).exit_code == 0
    assert runs.RunFolder(tmp_path / "run").header["command"] == shlex.join(["interp", *words])


def test_results_come_back_as_json_has_them(tmp_path):
    record = {"tone": Tone.KIND, "file": Path("a"), "by_layer": {np.int64(1): torch.ones(1)}, "word": np.str_("a")}
    expected = {"tone": "kind", "file": "a", "by_layer": {"1": [1.0]}, "word": "a"}
    assert collect(tmp_path, recording([record])).read_lines() == [expected]


@pytest.mark.parametrize(
    ("work", "items", "words"),
    [
        (list, [{"p": 1}, {"p": [np.float32("nan")]}], r"at item 2: result\['p'\]\[0\] is nan"),
        (lambda part: pd.DataFrame({"a": part, "b": part}), [1, 2], "must return a list, but gave a DataFrame"),
        (set, [1, 2], "must return a list, but gave a set"),
    ],
)
def test_a_stages_slip_is_named(work, items, words, tmp_path):
    with pytest.raises(InterpError, match=words):
        collect(tmp_path, lambda run: run.stage("work").map(work, items, 2))


@pytest.mark.parametrize("collection", [lambda run: None, lambda run: run.cast.speaker])
def test_a_missing_block_is_named(collection, tmp_path):
    model = interp.wrap(zoo.build("llama", 1))
    with pytest.raises(InterpError, match=r"`with run\.collecting"):
        runs.Experiment("mine", Config, collection).collect(Config(), tmp_path, model)


def test_the_labels_of_a_groupby_are_kept(tmp_path):
    rows = pd.DataFrame({"layer": [3, 7], "auroc": [0.5, 0.75]})
    means = rows.groupby("layer").mean()
    conclude(tmp_path, {"auroc": means["auroc"], "last": rows["auroc"][1:]}, {"means": means, "last": rows[1:]})
    assert summary_of(tmp_path)["auroc"] == {"3": 0.5, "7": 0.75}
    assert summary_of(tmp_path)["last"] == [0.75]
    assert pd.read_csv(tmp_path / "tables" / "means.csv").equals(rows)
    assert list(pd.read_csv(tmp_path / "tables" / "last.csv")) == ["layer", "auroc"]
    report = runs.Report("Title", "Finding")
    report.add_table("Means", "", means)
    assert ">layer<" in report.html()


@pytest.mark.parametrize(
    ("summary", "words"),
    [({"loss": {"low": np.nan}}, r"summary\['loss'\]\['low'\] is nan"), ({"checks": 3}, "cannot have 'checks'")],
)
def test_a_summarys_slip_is_named(summary, words, tmp_path):
    with pytest.raises(InterpError, match=words):
        conclude(tmp_path, summary)


def test_a_package_that_takes_a_built_in_name_is_told_and_changes_nothing(tmp_path, monkeypatch):
    info = tmp_path / "greedy-1.dist-info"
    interp.write_atomically(info / "METADATA", "Name: greedy\nVersion: 1\n")
    interp.write_atomically(info / "entry_points.txt", "[interp_toolkit.experiments]\nbelief-drift = nowhere:IT\n")
    assert "hides" not in command("belief-drift", "--help").output
    monkeypatch.syspath_prepend(tmp_path)
    assert "hides the experiment of that name in greedy" in command("belief-drift", "--help").output
    assert load_experiment("belief-drift") is belief_drift.EXPERIMENT
