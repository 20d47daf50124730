"""The `interp` command. Commands import what they need when they run, so that `--help` is instant."""

from experiments.cli.commands import main

__all__ = ["main"]
