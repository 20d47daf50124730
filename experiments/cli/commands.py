"""The commands."""

from typing import Any

import click

from experiments.cli.options import capture_options, model_options, pop_placement, run_options
from experiments.cli.terminal import Commands


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="interp-toolkit")
def main() -> None:
    """What does this model represent, and can you trust the probe that says so?"""


@main.command()
@capture_options
@click.option("--pool", help="last, mean, attention or covariance; or several, to compare.  [default: last]")
@click.option("--label", metavar="COLUMN", help="The column of labels.  [default: found by its name]")
@click.option("--task", type=click.Choice(["classification", "regression"]), help="[default: by the labels]")
@click.option("--confound", metavar="COLUMN", help="Audit whether the probe follows this column instead.")
@click.option("--group", metavar="COLUMN", help="Rows that share a value are not independent.  [default: group]")
@click.option("--records", metavar="FILE", help="Use an earlier run's records.jsonl and activations, with no model.")
@click.option("--seed", type=int, help="Seeds folds, shuffles and resamples.  [default: 0]")
@click.option("--preset", type=click.Choice(["quick", "paper"]), help="paper: more resamples.  [default: quick]")
@run_options
@model_options
def sweep(out: str | None, **flags: Any) -> None:
    """Find the layer that represents a label.

    DATA is a CSV, TSV, JSON, JSON Lines or Parquet table of texts and labels. Without it, a built-in set of true
    and false statements is used.
    """
    from experiments import layer_sweep, runs

    placement = pop_placement(flags)
    click.echo(layer_sweep.run(runs.make_config(layer_sweep.Config, **flags), out or "runs/sweep", **placement))


@main.command()
@capture_options
@click.option("--pool", type=click.Choice(["last", "mean", "none"]), help="none keeps every token.  [default: last]")
@run_options
@model_options
def capture(out: str | None, **flags: Any) -> None:
    """Save the activations of a table's texts.

    Open them with interp.Activations.load(DIR), or probe them with interp sweep --records DIR/records.jsonl.
    """
    from experiments import layer_sweep, runs

    placement, out = pop_placement(flags), out or "runs/capture"
    acts = layer_sweep.capture_table(runs.make_config(layer_sweep.CaptureConfig, **flags), out, **placement)
    click.echo(f"{acts}\nSaved in {out}")


@main.command()
@model_options
@click.option("--backend", type=click.Choice(["huggingface", "transformer-lens", "nnsight"]), default="huggingface")
def check(backend: str, **flags: Any) -> None:
    """Test the toolkit on your own model, against plain forward passes."""
    from experiments import runs

    placement = pop_placement(flags)
    checks = runs.ModelConfig(**flags).load_model(backend=backend, **placement).check()
    click.echo(checks)
    if not checks.passed:
        raise click.ClickException("Do not trust what failed on this model.")


@main.command()
@click.argument("folder", metavar="DIR")
def report(folder: str) -> None:
    """Analyse a run folder again, with no model."""
    from experiments import layer_sweep, runs

    experiment = runs.RunFolder(folder).header["experiment"]
    if experiment != "sweep":
        raise click.ClickException(f"{folder} holds a run of `interp {experiment}`, which has no report.")
    click.echo(layer_sweep.analyze(folder))
