"""The wheel, installed outside the checkout, beside a user's own modules and with no extras."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.experiments.commands import summary_of

ROOT = Path(__file__).parents[1]
PACKAGES = ("interp", "directions", "probes", "experiments")
EXTRAS = ("peft", "openai", "transformer_lens", "nnsight", "ray", "gguf", "datasets", "beartype", "IPython")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    flags = ["--quiet", "--no-deps", "--no-build-isolation", "--no-compile", "--target", target]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, source], check=True)
    (target / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({EXTRAS}))")
    return target


@pytest.fixture
def python(site, tmp_path):
    """Runs in a folder that has the user's own `experiments/` and `probes.py`."""
    (tmp_path / "experiments").mkdir()
    (tmp_path / "experiments" / "mine.py").write_text("ANSWER = 42")
    (tmp_path / "probes.py").write_text("")

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_the_wheel_has_every_file_of_the_packages(site):
    def files(root):
        found = (file for name in PACKAGES for file in (root / name).rglob("*.*"))
        return {file.relative_to(root) for file in found if file.suffix != ".pyc"}

    assert files(site) == files(ROOT)
    assert all((package.parent / "py.typed").exists() for package in site.glob("experiments/*/__init__.py"))
    assert all((site / name / "py.typed").exists() for name in PACKAGES[:3])


def test_the_command_sweeps_the_built_in_data(python, site, tmp_path, tiny_folder):
    python(site / "bin" / "interp", "sweep", "--model", tiny_folder, "--layers", "1", "--out", "run")
    assert summary_of(tmp_path / "run")["rows"] == 400


def test_directions_and_both_kinds_of_experiment_import_with_no_model_library(python, site):
    code = "import sys, directions, interp, experiments.mine, experiments.cli as c; print(c.__file__, *sys.modules)"
    place, *loaded = python("-c", code).split()
    assert Path(place).is_relative_to(site)
    assert "experiments.mine" in loaded
    assert not {"transformers", "sklearn", "matplotlib", "pandas"} & set(loaded)


def test_help_loads_no_large_library(python):
    code = "import sys, experiments.cli as c; c.main(['--help'], standalone_mode=False); print(*sys.modules)"
    assert not {"torch", "numpy", "interp"} & set(python("-c", code).splitlines()[-1].split())
