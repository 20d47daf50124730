"""What the experiments' tests share: the command, and files for it to read."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner

from experiments.cli import main

MARKUP = "=1+1 <script>alert(1)</script>"


def command(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def successful_command(*arguments):
    result = command(*arguments)
    assert result.exit_code == 0, result.output
    return result


def installed_command(*arguments, cwd=None):
    """Runs the installed command, which must succeed."""
    program = Path(sys.executable).with_name("interp")
    result = subprocess.run([program, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result


def write_lines(file, records):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    return file


def read_lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


@contextmanager
def killed(owner, method, after):
    """Inside, a method stops the run, as Ctrl-C does, once it has been called `after` times."""
    original, calls = getattr(owner, method), []

    def counted(*arguments, **options):
        if len(calls) == after:
            raise KeyboardInterrupt
        calls.append(None)
        return original(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, method, counted)
        with pytest.raises(KeyboardInterrupt):
            yield
