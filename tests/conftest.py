"""Shared fixtures. Under test, and only there, type and shape annotations are checked at run time."""

import gc
import os
import signal
import threading
from pathlib import Path

import pytest
from hypothesis import settings
from tqdm import tqdm

from tests import tiers, typechecker

typechecker.install(["interp", "directions", "probes", "experiments"])
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# tqdm's own lock is shared with forked processes. One that a test kills while it holds the lock would block all others.
tqdm.set_lock(threading.RLock())


def pytest_addoption(parser):
    parser.addoption("--tier", choices=tiers.NAMES, help="run a part of the suite: see tests/tiers.py")


def pytest_ignore_collect(collection_path, config):
    tier = config.getoption("tier")
    if tier and collection_path.match("test_*.py") and not tiers.has_file(tier, collection_path):
        return True
    return None  # False would overrule pytest's own reasons to ignore a path


def pytest_collection_modifyitems(config, items):
    if tier := config.getoption("tier"):
        config.hook.pytest_deselected(items=[item for item in items if not tiers.has_test(tier, item)])
        items[:] = [item for item in items if tiers.has_test(tier, item)]
    items.sort(key=lambda item: not tiers.is_long(item.path))  # so that no process is left with one at the end


def pytest_collection_finish():
    gc.freeze()  # or each collection of garbage would search all that the imports made


def pytest_runtest_setup():
    typechecker.count_calls_afresh()


@pytest.fixture(autouse=True)
def loopback_without_proxy_or_key(monkeypatch):
    monkeypatch.setenv("no_proxy", ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy")])))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_interrupts():
    """A shell starts background jobs with Ctrl-C ignored, and a test that sends one would then wait for ever."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def smol():
    import interp

    return interp.load("HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu")


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """A tiny chat model on disk."""
    from tests import zoo

    folder = tmp_path_factory.mktemp("tiny")
    zoo.build("llama").save_pretrained(folder)
    zoo.tokenizer("qwen3").save_pretrained(folder)
    return folder
