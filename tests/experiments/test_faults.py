"""Kills, a full disk and two writers, with real processes and signals."""

import multiprocessing
import os
import random
import resource
import signal
import sys
import time

import pandas as pd
import psutil
import pytest
import torch
from tqdm.auto import tqdm

import interp
from experiments import layer_sweep
from experiments.runs import RunFolder
from interp.engine import batches
from probes.sweeps.parallel import in_parallel
from tests import zoo
from tests.experiments import small
from tests.experiments.commands import command

pytestmark = [
    pytest.mark.skipif(
        sys.platform != "linux" or zoo.DEVICE != "cpu", reason="forks, to spare each process its imports"
    ),
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded"),
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as a forked process must have it
    yield small.save_model(tmp_path_factory.mktemp("model"))
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def few_passes_in_a_shard(monkeypatch):
    monkeypatch.setattr(batches, "_MOST_PASSES", 4)


def started(work, *arguments):
    process = multiprocessing.get_context("fork").Process(target=work, args=arguments)
    process.start()
    return process


def finished_work(folder):
    files = [*folder.glob("progress/*/*.json"), *folder.glob("store/*/*.safetensors")]
    return {file: file.stat().st_mtime_ns for file in files}


@pytest.mark.parametrize("name", ["sweep", "belief-drift"])
def test_twenty_kills_at_random_moments_end_equal_to_an_unbroken_run(name, model, tmp_path):
    small.collect(name, model, tmp_path / "warm")
    start = time.perf_counter()
    small.collect(name, model, tmp_path / "whole")
    latest_kill = 0.7 * (time.perf_counter() - start)
    rng = random.Random(0)
    kills = runs = resumed = 0
    while kills < 20:
        before = finished_work(out := tmp_path / str(runs))
        process = started(small.collect, name, model, out)
        process.join(rng.uniform(0, latest_kill))
        process.kill()
        process.join()
        assert before.items() <= finished_work(out).items()
        assert process.exitcode in (0, -signal.SIGKILL)
        kills += process.exitcode != 0
        resumed += bool(before)
        if not resumed and not finished_work(out):  # a fork can be much slower to start than this process was
            latest_kill *= 1.2
        if process.exitcode == 0 or kills == 20:
            small.collect(name, model, out)
            small.assert_same(out, tmp_path / "whole")
            runs += 1
    assert resumed


def test_a_process_that_is_killed_while_it_draws_a_bar_does_not_block_this_one():
    def die_with_the_lock():
        with tqdm.get_lock():
            signal.raise_signal(signal.SIGKILL)

    tqdm(disable=True)
    started(die_with_the_lock).join()
    successor = started(lambda: tqdm(disable=True))
    successor.join(30)
    successor.kill()
    assert successor.exitcode == 0


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def eventually(condition):
    for _ in range(600):
        if condition():
            return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize("kill", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_sweep_leaves_no_worker_whether_busy_or_idle(kill, tmp_path):
    def work(index):
        (tmp_path / str(index)).touch()
        while index == 0:
            pass

    parent = started(lambda: list(in_parallel(work, 2, 2)))
    eventually(lambda: len(list(tmp_path.iterdir())) == 2)
    workers = psutil.Process(parent.pid).children()
    try:
        os.kill(parent.pid, kill)
        assert len(workers) == 2
        assert eventually(lambda: all(map(has_ended, workers)))
    finally:
        for worker in workers:
            if not has_ended(worker):
                worker.kill()
        parent.join()


def test_the_flag_that_a_killed_worker_advises_reaches_the_sweep(model, tmp_path, monkeypatch):
    with pytest.raises(interp.InterpError, match="interp sweep --jobs N"):
        list(in_parallel(lambda _: signal.raise_signal(signal.SIGKILL), 2, 2))
    asked = []
    monkeypatch.setattr("probes.sweeps.fitting.workers_for", lambda _, jobs, __: asked.append(jobs) or 1)
    small.STATEMENTS.to_csv(tmp_path / "data.csv")
    result = command(
        "sweep", tmp_path / "data.csv", "--model", model, "--layers", 1, "--jobs", 3, "--out", tmp_path / "run"
    )
    assert (result.exit_code, set(asked)) == (0, {3})


def test_a_command_keeps_its_threads_to_the_usable_cores(monkeypatch):
    limits = []
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", limits.append)
    monkeypatch.setattr("threadpoolctl.threadpool_limits", limits.append)
    command("sweep", "absent.csv")
    assert limits == [1, 1]


def test_two_writers_do_each_batch_once(tmp_path):
    def work(part):
        time.sleep(0.05)
        with (tmp_path / "done").open("a") as log:
            log.write(f"{part[0]} {multiprocessing.current_process().pid}\n")
        return part

    def collect():
        assert RunFolder(tmp_path).stage("copying").map(work, range(12), 1) == list(range(12))

    for process in (writers := [started(collect), started(collect)]):
        process.join()
    done = pd.read_csv(tmp_path / "done", sep=" ", names=["item", "writer"])
    assert [process.exitcode for process in writers] == [0, 0]
    assert (sorted(done["item"]), done["writer"].nunique()) == (list(range(12)), 2)


@pytest.mark.parametrize(("name", "room"), [("sweep", 11_200), ("belief-drift", 4000)])
def test_a_full_disk_stops_the_run_and_it_resumes(name, room, model, tmp_path):
    def cramped():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        with pytest.raises(interp.InterpError, match=r"Cannot write .*too large"):
            small.collect(name, model, tmp_path / "run")

    (process := started(cramped)).join()
    assert (process.exitcode, list(tmp_path.rglob("*.partial"))) == (0, [])
    assert (kept := finished_work(tmp_path / "run"))
    for folder in ("run", "whole"):
        small.collect(name, model, tmp_path / folder)
    assert kept.items() <= finished_work(tmp_path / "run").items()
    small.assert_same(tmp_path / "run", tmp_path / "whole")


def test_ctrl_c_says_that_the_command_resumes(monkeypatch, tmp_path):
    monkeypatch.setattr(layer_sweep, "capture_table", lambda *_, **__: signal.raise_signal(signal.SIGINT))
    result = command("capture", "--out", tmp_path)
    assert (result.exit_code, "the same command resumes" in result.stderr) == (130, True)


def test_no_text_becomes_a_formula_in_a_table(tmp_path):
    texts = {"@SUM(1)": "'@SUM(1)", " =1+1": "' =1+1", "a\r=1": "a\r=1", "a;=1": "a;'=1", "plain; -1": "plain; -1"}
    RunFolder(tmp_path).write_table("t", pd.DataFrame({"=A1": list(texts), "n": -1}))
    assert pd.read_csv(tmp_path / "tables" / "t.csv").to_dict("list") == {"'=A1": list(texts.values()), "n": [-1] * 5}
