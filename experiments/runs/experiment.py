"""An experiment is a config and two functions. This gives it resuming, workers, shards, a plan and a command."""

import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic

from experiments.runs import massive
from experiments.runs.config import Config, ExperimentConfig, ModelConfig, Speaker, on_its_date, require_well_formed
from experiments.runs.folder import RunFolder
from experiments.runs.organisms.recipes import Organism, organism_named, with_organism
from experiments.runs.plans.plan import Plan, Work
from experiments.runs.plans.planner import make_plan
from experiments.runs.plans.shapes import Shapes
from experiments.runs.result import Result
from experiments.runs.run import Run
from experiments.runs.settings import Mark, settings_with
from experiments.runs.sources import warn_of_changed_records, with_files
from experiments.runs.workers import collect_on_ray
from interp import InterpError, checked
from interp.kit import WrongArgument, described

_COMMAND = re.compile(r"\w[\w-]*( \w[\w-]*)?")


@checked
class Experiment(Generic[Config]):
    """An experiment that resumes, runs on Ray or in shards, and can rebuild its report.

    A package that names one under the entry points `interp_toolkit.experiments` adds the command `interp NAME`.

    Args:
        name: Of the command. It is written in each run folder, where `interp report` looks it up.
        config: The class of its settings: a frozen dataclass that extends `ExperimentConfig`.
        collect: The part that needs models. It takes a `Run`, and does its stages inside `run.collecting`.
        analyze: The part that needs only the run folder. It takes a `Run`, and returns `run.conclude(...)`.
        work: Counts each stage's tokens and disk beforehand, for `--plan`.
        organisms: Tiny models whose truth is known, by their name for `--organism`.
    """

    def __init__(
        self,
        name: str,
        config: type[Config],
        collect: Callable[[Run[Config]], None],
        analyze: Callable[..., Result] | None = None,
        *,
        work: Callable[[Config, Shapes], Sequence[Work]] | None = None,
        organisms: Mapping[str, Organism] | None = None,
    ) -> None:
        if not _COMMAND.fullmatch(name):
            raise InterpError(f"An experiment's name is a command, such as 'my-experiment', but this is {name!r}.")
        require_well_formed(config)
        self.name = name
        self.config = config
        self.organisms = organisms or {}
        self._collect = collect
        self._analyze = analyze
        self._work = work

    def run(self, config: Any, out: str | os.PathLike[str], model: Speaker | None = None, **placement: Any) -> Result:
        """Collect, analyse and report into the folder `out`. The arguments are those of `collect`."""
        self.collect(config, out, model, **placement)
        return self.analyze(out)

    def collect(
        self,
        config: Any,
        out: str | os.PathLike[str],
        model: Speaker | None = None,
        *,
        workers: int | None = None,
        ray_address: str | None = None,
        shard: str | None = None,
        skip_plan: bool = False,
        command: str | None = None,
        **placement: Any,
    ) -> None:
        """Do all that needs a model. The same call on the same folder resumes, and several at once share the work.

        Args:
            config: The experiment's settings.
            out: The run folder.
            model: Is used instead of loading `config.model`.
            workers: Collect in so many Ray workers, each with its own copy of the model.
            ray_address: The Ray cluster to join. By default one is started on this machine.
            shard: `"I/N"` does only that shard, and raises `interp.Unfinished` unless it is the last to finish.
            skip_plan: Go ahead without printing the plan, and even if the disk seems too small for it.
            command: The command line that the report gives.
            **placement: Arguments of `interp.load`, such as `device`, or of `interp.Endpoint`.
        """
        self._require_own(config)
        folder = RunFolder(out, shard)
        on_ray = workers is not None or ray_address is not None
        if on_ray and shard is not None:
            raise InterpError("Use either Ray's workers or shards, not both.")
        if on_ray and model is not None:
            raise InterpError("Each worker loads its own model. Name it in the config, and do not pass a loaded one.")

        config = with_files(config.played_by(model), folder.path)
        model = on_its_date(model, config)
        config = with_organism(config, self.organisms, folder.path)
        config = _settled(config, folder)
        warn_of_changed_records(config)

        if self._work is not None and not skip_plan:
            plan = self.plan(config, model, **placement)
            print(plan, file=sys.stderr, flush=True)
            plan.require_room(folder.path)

        if on_ray and not _only_takes_records(config):
            collect_on_ray(partial(self.collect, skip_plan=True), config, folder.path, placement, workers, ray_address)
        else:
            self._collect(Run(self.name, config, folder, model, placement))
        if not (folder.path / "config.json").exists():
            raise InterpError(f"The collection of {self.name} began no run. It needs `with run.collecting(inputs):`.")
        if command is not None:
            folder.note(command=command)

    def analyze(self, out: str | os.PathLike[str], **options: Any) -> Result:
        """Write the tables, summary and report of a collected run, with no model.

        `options` go to the experiment's own `analyze`.
        """
        if self._analyze is None:
            raise InterpError(f"{out} holds a run of `interp {self.name}`, which has no report.")
        folder = RunFolder(out)
        config = folder.config(self.name, self.config)
        result = self._analyze(Run(self.name, config, folder), **options)
        if not isinstance(result, Result):
            raise InterpError(f"The analysis must return `run.conclude(...)`, but returned {described(result)}.")
        return result

    def plan(self, config: Any, model: Speaker | None = None, **placement: Any) -> Plan:
        """The most rows, tokens, requests and disk that a run takes. No weights are loaded."""
        self._require_own(config)
        config = config.played_by(model)
        if isinstance(config, ExperimentConfig) and config.organism and config.model is None:
            organism_named(config.organism, self.organisms)
            return Plan((), {}, note="a tiny model is trained, and the plan of its study is printed then.")
        if self._work is None:
            return Plan((), {}, note="this experiment does not count its work beforehand.")
        with TemporaryDirectory() as scratch:  # the count sees tables as the run will: as files
            config = with_files(config, Path(scratch))
            return make_plan(self._work, config, Shapes(config, model, placement))

    @property
    def has_report(self) -> bool:
        """Whether it has an analysis."""
        return self._analyze is not None

    def __repr__(self) -> str:
        return f"Experiment({self.name})"

    def _require_own(self, config: object) -> None:
        if not isinstance(config, self.config):
            package = self.config.__module__.removesuffix(".config")
            article = "an" if package[0] in "aeiou" else "a"
            raise WrongArgument(
                f"`config` must be {article} {package}.{self.config.__name__}, but is {described(config)}."
            )


def _settled(config: Config, folder: RunFolder) -> Config:
    """Settings that were left open are decided as the folder's run was begun."""
    begun = None
    with suppress(InterpError):  # there is no run yet, or collecting will say what is wrong with it
        begun = folder.header["config"]
    try:
        return massive.settled(config, begun).settled(begun)
    except InterpError as error:
        if begun is None:
            raise
        raise InterpError(f"{folder.path} holds a different run. {error} Choose another folder with --out.") from None


def _only_takes_records(config: ModelConfig) -> bool:
    """A table called `records` holds work that was done elsewhere. With no model, workers would have none to do."""
    can_take_records = "records" in settings_with(Mark.TABLE, type(config))
    return can_take_records and config.model is None and bool(getattr(config, "records", None))
