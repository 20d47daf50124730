"""One run of an experiment, as the experiment's own code sees it."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import entry_points
from typing import Any, Generic

import pandas as pd

import interp
from experiments.runs.cast import Cast
from experiments.runs.config import Config, Speaker, TableConfig, split_endpoint
from experiments.runs.data.reading import TableReader
from experiments.runs.folder import RunFolder
from experiments.runs.report import Report
from experiments.runs.result import Result
from experiments.runs.settings import Data
from experiments.runs.stages import Stage
from interp import InterpError

_ENTRY_POINTS = "interp_toolkit.experiments"


class Run(Generic[Config]):
    """What an `Experiment` hands to its two functions.

    Attributes:
        name: The experiment's.
        config: The settings.
        folder: Where all that is collected and concluded goes.
        cast: The models, by role.
        model: The one that the caller had already loaded, if any. Usually you want `cast.speaker`.
        placement: Where the models run: further arguments of `interp.load`, or of `interp.Endpoint`.
    """

    def __init__(
        self,
        name: str,
        config: Config,
        folder: RunFolder,
        model: Speaker | None = None,
        placement: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name
        self.config = config
        self.folder = folder
        self.model = model
        self.placement = placement or {}
        self.cast = Cast(config, folder, model, self.placement)
        self._is_collecting = False

    def read_table(self, source: Data) -> interp.Table:
        """A table that a `Data` setting names, read with the user's `--encoding` and `--delimiter`."""
        reader = TableReader.of(self.config) if isinstance(self.config, TableConfig) else TableReader()
        return reader.read(source)

    @contextmanager
    def collecting(self, inputs: object, unsettled: Sequence[str] = ()) -> Iterator[None]:
        """The block in which stages run. It starts the run, or resumes it.

        A folder that was begun with other settings, inputs or weights is refused. When the block ends, the run counts
        as collected.

        Args:
            inputs: All that the work depends on beside the config: tables, arrays, directions, dataclasses, or
                anything JSON. A file's `Path` counts by its content, and any other object by its printed form.
            unsettled: Settings that no finished work depends on, and that may therefore change.
        """
        with self.folder.collecting(self.name, self.config, inputs, unsettled):
            if "weights" in self.folder.header:
                _ = self.cast.reader  # loading it compares its weights with those that the run began with
            self._is_collecting = True
            try:
                yield
            finally:
                self._is_collecting = False
                self._note_concessions()

    def stage(self, name: str) -> Stage:
        """A part of the collection that keeps each batch of work as it is finished."""
        if not self._is_collecting:
            raise InterpError(f"The stage {name!r} must run inside `with run.collecting(inputs):`.")
        return self.folder.stage(name)

    def conclude(self, report: Report, summary: object, tables: Mapping[str, pd.DataFrame] | None = None) -> Result:
        """Write `report.html`, `figures/`, `summary.json` and `tables/`.

        Args:
            report: It gains the command, the models and the versions.
            summary: A dataclass or a dict of what was found. Estimates are written with their intervals.
            tables: Each becomes a CSV file of its name.
        """
        return Result.written(self.folder, summary, tables or {}, self.described(report))

    def described(self, report: Report) -> Report:
        """The report, with how this run was made around its own facts. `conclude` calls it."""
        header = self.folder.header
        versions = ", ".join(f"{name} {version}" for name, version in header.get("versions", {}).items())
        facts = {"Model": _model_in_words(header.get("model"))}
        if split_endpoint(self.config.model):
            facts["Endpoint"] = self.config.model
        for role, name in self.config.roles.items():
            facts[role.replace("_", " ").capitalize()] = name
        facts["Not as asked"] = " ".join(header.get("concessions", []))
        report.facts = {**facts, **report.facts, "Versions": versions}
        report.command = header.get("command") or self._equal_command()
        return report

    def __repr__(self) -> str:
        return f"Run({self.name} in {self.folder.path})"

    def _equal_command(self) -> str:
        """For a run that was made from Python. An experiment that is not installed has no command."""
        words = self.name.split()
        if not entry_points(group=_ENTRY_POINTS, name=words[0]):
            return ""
        settings = self.folder.path / "config.json"
        words += ["--config", str(settings), "--out", str(self.folder.path)]
        model = self.folder.header.get("model")
        if model and self.config.dtype is None and (model["dtype"], model["device"]) != ("float32", "cpu"):
            words += ["--dtype", model["dtype"]]  # the caller may have loaded it in another than the default
        return shlex.join(["interp", *words])

    def _note_concessions(self) -> None:
        """A warning scrolls away, so the report repeats what an endpoint did otherwise than asked."""
        if concessions := self.cast.concessions:
            earlier = self.folder.header.get("concessions", [])
            self.folder.note(concessions=sorted(concessions.union(earlier)))


def _model_in_words(model: Mapping[str, Any] | None) -> str | None:
    if not model:
        return None
    revision = f" at {model['revision'][:12]}" if model["revision"] else ""
    return f"{model['name']}{revision}, {model['layers']} layers, {model['dtype']} on {model['device']}"
