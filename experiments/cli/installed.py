"""Experiments that installed packages name in their entry points, ours among them."""

from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from experiments.runs import Experiment

GROUP = "interp_toolkit.experiments"


def command_names() -> set[str]:
    """An entry point with a dot in its name is a subcommand's, as `belief-drift.train` is."""
    return {name for name in entry_points(group=GROUP).names if "." not in name}


def entry_point_of(name: str) -> EntryPoint | None:
    matches = entry_points(group=GROUP, name=name.replace(" ", "."))
    if built_in := next(filter(_is_built_in, matches), None):
        return built_in
    if len({match.value for match in matches}) > 1:
        packages = " and ".join(sorted(_package_of(match) for match in matches))
        raise click.ClickException(f"Both {packages} have an experiment called {name!r}. Uninstall one.")
    return next(iter(matches), None)


def load_experiment(name: str) -> "Experiment[Any] | None":
    """`None` if no package has it. A run folder gives only a name, and so cannot make us import anything else."""
    from experiments import runs

    entry_point = entry_point_of(name)
    if entry_point is None:
        return None
    where = f"The entry point {name!r} of {_package_of(entry_point)} names {entry_point.value}"
    try:
        experiment = entry_point.load()
    except (ImportError, AttributeError) as error:
        raise click.ClickException(f"{where}, which cannot be imported: {error}") from error
    if not isinstance(experiment, runs.Experiment):
        raise click.ClickException(f"{where}, which is not a runs.Experiment.")
    if experiment.name != name:
        raise click.ClickException(f"{where}, which calls itself {experiment.name!r}. The two names must be the same.")
    return experiment


def warn_if_hidden(built_in_name: str) -> None:
    """Its author would otherwise take the built-in command's output for their own."""
    for entry_point in entry_points(group=GROUP, name=built_in_name):
        if not _is_built_in(entry_point):
            whose = f"the experiment of that name in {_package_of(entry_point)}"
            click.echo(f"Warning: `interp {built_in_name}` is built in, and hides {whose}. Rename that.", err=True)


def summary_of(name: str) -> str:
    """For the list of commands: what its package says of itself, which can be read without importing that."""
    entry_point = next(iter(entry_points(group=GROUP, name=name)))
    summary = entry_point.dist and entry_point.dist.metadata.json.get("summary")
    return str(summary) if summary else f"An experiment of {_package_of(entry_point)}."


def _is_built_in(entry_point: EntryPoint) -> bool:
    return _package_of(entry_point).replace("_", "-") == "interp-toolkit"


def _package_of(entry_point: EntryPoint) -> str:
    return entry_point.dist.name if entry_point.dist else entry_point.module
