"""Settings of any annotation, from a flag or a file, through config.json and into the analysis."""

import datetime
import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field, make_dataclass
from enum import Enum
from pathlib import Path
from typing import Literal

import pandas as pd
import pytest
from click.testing import CliRunner
from pydantic import SecretStr

from experiments import runs
from experiments.cli.generated import command_for
from experiments.cli.terminal import Commands
from interp import InterpError


class Tone(Enum):
    KIND = "kind"
    RUDE = "rude"


@dataclass(frozen=True)
class Sampling:
    temperature: float = 1.0
    stops: tuple[str, ...] = ()


def collect(run):
    with run.collecting(None):
        run.stage("copying").record(list, [{"n": 1}], 1)


def experiment_with(name, annotation, default, **more):
    setting = (name, annotation, field(default_factory=lambda: default))
    kind = make_dataclass("Config", [setting], bases=(runs.ExperimentConfig,), frozen=True, kw_only=True)
    return runs.Experiment("mine", kind, collect, **more)


def typed(experiment, *flags):
    main = Commands(commands=[command_for(experiment)])
    return CliRunner().invoke(main, [experiment.name, *flags], catch_exceptions=False)


def stored_after(experiment, out, *flags):
    """The config that the analysis gets, after a run and its resumption."""
    for _ in range(2):
        result = typed(experiment, *flags, "--out", str(out))
        assert result.exit_code == 0, result.output
    return runs.RunFolder(out).config("mine", experiment.config)


@pytest.mark.parametrize(
    ("name", "annotation", "default", "texts", "expected"),
    [
        ("tone", Tone, Tone.KIND, ["rude"], Tone.RUDE),
        ("tones", tuple[Tone, ...] | None, None, ["rude"], (Tone.RUDE,)),
        ("probe", Path | None, None, ["a"], Path("a")),
        ("layers", list[int], [1], ["2", "3"], [2, 3]),
        ("words", frozenset[str], frozenset(), ["b", "a"], frozenset("ab")),
        ("since", datetime.date | None, None, ["2021-01-02"], datetime.date(2021, 1, 2)),
        ("layer", int | Literal["all"], 0, ["all"], "all"),
        ("layer", Literal["all"] | int, "all", ["3"], 3),
        ("window", tuple[int, float], (0, 1.0), ["2", "0.5"], (2, 0.5)),
        ("prompts", int, 4, ["5"], 5),
        ("massive", int, 1, ["0"], 0),
        ("massive", str | None, None, [], None),
    ],
)
def test_a_flag_reaches_the_analysis_with_its_type(name, annotation, default, texts, expected, tmp_path):
    flags = [f"--{name}={text}" for text in texts]
    assert getattr(stored_after(experiment_with(name, annotation, default), tmp_path, *flags), name) == expected


@pytest.mark.parametrize(
    ("annotation", "written", "expected"),
    [
        (Sampling, {"stops": ["."]}, Sampling(stops=(".",))),
        (tuple[tuple[int, int], ...], [[1, 2]], ((1, 2),)),
        (dict[int, float], {"3": 0.5}, {3: 0.5}),
    ],
)
def test_a_files_setting_reaches_the_analysis_with_its_type(annotation, written, expected, tmp_path):
    file = tmp_path / "settings.json"
    file.write_text(json.dumps({"setting": written}))
    experiment = experiment_with("setting", annotation, None)
    assert stored_after(experiment, tmp_path / "run", "--config", str(file)).setting == expected


def test_a_typo_inside_a_nested_setting_is_refused():
    with pytest.raises(InterpError, match=r"'sampling' is wrong .*temprature"):
        runs.make_config(experiment_with("sampling", Sampling, Sampling()).config, sampling={"temprature": 0.5})


@pytest.mark.parametrize(("annotation", "value"), [(float, math.inf), (Callable, len), (SecretStr, SecretStr("sk"))])
def test_a_setting_that_cannot_be_stored_is_refused_before_any_work(annotation, value, tmp_path):
    experiment = experiment_with("setting", annotation, value)
    with pytest.raises(InterpError, match="'setting' cannot be kept"):
        experiment.collect(experiment.config(), tmp_path)
    assert not (tmp_path / "progress").exists()


def test_a_setting_cannot_hide_a_member_of_the_base_class():
    with pytest.raises(InterpError, match="'roles' would hide"):
        experiment_with("roles", tuple[str, ...], ("doctor",))


def test_a_new_default_without_an_annotation_is_refused():
    @dataclass(frozen=True, kw_only=True)
    class Config(runs.ExperimentConfig):
        model = "gpt2"

    with pytest.raises(InterpError, match="model has no annotation"):
        runs.Experiment("mine", Config, collect)


def test_the_help_gives_the_experiments_own_defaults_and_the_settings_with_no_flag():
    @dataclass(frozen=True, kw_only=True)
    class Config(runs.ExperimentConfig):
        model: str | None = "gpt2"
        tone: Tone = Tone.KIND
        sampling: Sampling = field(default_factory=Sampling)

    words = " ".join(typed(runs.Experiment("mine", Config, collect), "--help").output.split())
    assert "or a folder. [default: gpt2]" in words
    assert "--tone [kind|rude] [default: kind]" in words
    assert words.endswith("Only a --config file can give sampling.")


def test_tables_can_be_given_by_name(tmp_path):
    experiment = experiment_with("sets", dict[str, runs.Data], {"easy": pd.DataFrame({"n": [1, 2]})})
    experiment.collect(experiment.config(), tmp_path)
    stored = runs.RunFolder(tmp_path).config("mine", experiment.config)
    assert pd.read_json(stored.sets["easy"], lines=True)["n"].tolist() == [1, 2]


def test_a_role_is_one_model():
    with pytest.raises(InterpError, match="must name one model"):
        experiment_with("judges", tuple[runs.Role, ...], ("a", "b")).config()


def test_a_secret_in_the_readers_address_is_refused():
    with pytest.raises(InterpError, match=r"^(?!.*secret)"):
        runs.ExperimentConfig(model="m@http://127.0.0.1:1/v1", reader="m@http://me:secret@127.0.0.1:1/v1")


def test_only_a_table_called_records_keeps_ray_from_starting(tmp_path):
    experiment = experiment_with("records", int, 100)
    with pytest.raises(InterpError, match="at least 1 worker"):
        experiment.collect(experiment.config(), tmp_path, workers=0)


def test_only_an_incidental_scratch_is_a_folder():
    experiment = experiment_with("scratch", bool, True, work=lambda config, shapes: [])
    assert experiment.plan(experiment.config()).scratch_folder is None
