"""One process, Ray's workers and shards give the same results. The Ray is real, and on loopback."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest

import interp
from experiments import layer_sweep
from experiments.runs.cluster import Allotment, allot, connected
from tests import zoo
from tests.experiments import small
from tests.experiments.commands import command, installed_command, summary_of

ROUNDING = 1e-4  # a worker may have fewer threads, or find a row in the store that another batch computed


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return small.save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def alone(model, tmp_path_factory):
    @cache
    def folder(name):
        small.collect(name, model, out := tmp_path_factory.mktemp("alone"))
        return out

    return folder


@pytest.fixture(scope="module")
def ray():
    """Started as if under `uv run`, which Ray tells by the command lines of a process's ancestors."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "ray._private.runtime_env.uv_runtime_env_hook._get_uv_run_cmdline", lambda: ["uv", "run", "interp"]
        )
        with connected() as started:
            yield started


@pytest.mark.parametrize("name", [name for name in small.NAMES if name != "train"])
def test_three_shards_equal_one_process(name, model, alone, tmp_path):
    for shard in ("1/3", "2/3"):
        with pytest.raises(interp.Unfinished):
            small.collect(name, model, tmp_path, shard=shard)
    small.collect(name, model, tmp_path, shard="3/3")
    small.assert_same(tmp_path, alone(name), ROUNDING)


def test_the_last_shard_of_a_command_writes_the_report(model, tmp_path):
    small.STATEMENTS.to_csv(tmp_path / "data.csv")
    sweep = [
        "sweep",
        tmp_path / "data.csv",
        "--model",
        model,
        "--layers",
        1,
        "--batch-tokens",
        8,
        "--out",
        tmp_path / "run",
    ]
    first = command(*sweep, "--shard", "0/2")
    assert (first.exit_code, "has done its share" in first.output) == (0, True)
    assert "has not finished" in command("report", tmp_path / "run").output
    assert command(*sweep, "--shard", "1/2").exit_code == 0
    assert summary_of(tmp_path / "run")["rows"] == 120


@pytest.mark.parametrize("name", small.NAMES)
def test_two_workers_equal_one_process(name, model, alone, tmp_path, ray):
    small.collect(name, model, tmp_path, workers=2)
    small.assert_same(tmp_path, alone(name), ROUNDING)


def test_a_worker_that_is_killed_at_work_loses_nothing(model, alone, tmp_path, ray):
    def kill_one_at_work():
        """Among this test's own descendants, one that holds a batch's lock."""
        while not (tmp_path / "activations.safetensors").exists():
            for child in (
                psutil.Process().children(recursive=True) if any(tmp_path.glob("store/*/*.safetensors")) else ()
            ):
                if any(file.path.startswith(str(tmp_path / "store" / ".locks")) for file in child.open_files()):
                    child.kill()
                    return True
            time.sleep(0.01)
        return False

    with ThreadPoolExecutor() as pool:
        killed = pool.submit(kill_one_at_work)
        try:
            small.collect("sweep", model, tmp_path, workers=2)
        finally:
            (tmp_path / "activations.safetensors").touch()
    assert killed.result()
    small.assert_same(tmp_path, alone("sweep"), ROUNDING)


def test_a_worker_that_ray_ends_for_lack_of_memory_is_started_only_three_times_more(tmp_path, ray, monkeypatch):
    """Ray itself would retry for ever, unless it is given no retries at all."""
    starts = []

    def remote(max_retries, **_):
        def start(*_):
            starts.append(max_retries)
            return ray.put(None)

        return lambda work: SimpleNamespace(remote=start)

    monkeypatch.setattr(ray, "remote", remote)
    monkeypatch.setattr(ray, "get", Mock(side_effect=ray.exceptions.OutOfMemoryError("ended")))
    with pytest.raises(interp.InterpError, match="Every worker died, probably for lack of memory"):
        layer_sweep.collect(layer_sweep.Config(model="unused"), tmp_path, workers=2)
    assert starts == [0] * 8


def test_the_command_joins_a_cluster(model, alone, tmp_path, ray):
    small.STATEMENTS.to_csv(tmp_path / "data.csv")
    address = ray.get_runtime_context().gcs_address
    assert address.startswith("127.0.0.1:")
    arguments = [
        "capture",
        "data.csv",
        "--model",
        model,
        "--dtype",
        "float32",
        "--out",
        "run",
        "--ray-address",
        address,
    ]
    (tmp_path / "probes.py").write_text("raise ImportError('the user has a module of this name')")
    installed_command(*arguments, cwd=tmp_path)
    found, expected = (interp.Activations.load(folder).values for folder in (tmp_path / "run", alone("sweep")))
    assert zoo.error(found, expected) < ROUNDING


def test_a_local_ray_uploads_nothing_and_counts_the_usable_cores(ray):
    assert not ray.get_runtime_context().runtime_env
    assert ray.cluster_resources()["CPU"] == interp.usable_cores()


def test_a_workers_error_comes_back_plain(model, tmp_path, ray):
    config = layer_sweep.Config(data=small.STATEMENTS.assign(label=[None] + [1] * 119), model=model)
    with pytest.raises(interp.InterpError, match=r"^data.jsonl, line 1 \(row 1\): 'label' has no value"):
        layer_sweep.collect(config, tmp_path, workers=1)
    with pytest.raises(interp.InterpError, match="loads its own model"):
        layer_sweep.collect(config, tmp_path, zoo.model("llama"), workers=2)


@pytest.mark.parametrize(
    ("nodes", "workers", "expected"),
    [
        ([{"CPU": 2}], 3, Allotment(3, 0.5, 0)),
        ([{"CPU": 64}, {"CPU": 32}, {}], None, Allotment(2, 32, 0)),
        ([{"CPU": 64, "GPU": 8}], None, Allotment(8, 8, 1)),
        ([{"CPU": 4}, {"CPU": 64, "GPU": 8}, {"CPU": 96, "GPU": 8}], 5, Allotment(5, 16, 2)),
        ([{"CPU": 16, "GPU": 1}], 3, Allotment(3, 5, 0.3333)),
    ],
)
def test_each_workers_share(nodes, workers, expected):
    assert allot(nodes, workers) == expected
