"""A metric by layer."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from interp import InterpError, checked
from interp.kit import Caption, listing
from probes.metrics.estimate import Estimate
from probes.plots.style import BASELINE_NAMES, FAINT, GREY, METRIC_NAMES, axes, colour, legend_beside, literal

_BASELINE_LINES = {"shuffled": (GREY, ":"), "length": ("#E69F00", "-."), "bag_of_words": ("#000000", "--")}
_MOST_TICKS = 10


@checked
def plot_layers(
    table: pd.DataFrame | Mapping[str, Sequence[Estimate]] | Sequence[Estimate],
    ax: Axes | None = None,
    *,
    layers: Sequence[int] | None = None,
    chance: float = 0.5,
    baselines: Mapping[str, Estimate] | None = None,
    best: tuple[int, float] | None = None,
    ylabel: Caption | None = None,
) -> Axes:
    """A metric by layer, as curves with their 95% bands.

    Args:
        table: What `auroc_by_layer` returns, or several such by name. Or a data frame with the columns
            `layer`, a metric, `low` and `high`. Any columns before those name the curves. Where a column
            `tied` is true, the point is ringed as one that cannot be told from the best.
        ax: Where to draw; by default a new figure.
        layers: The layers of a list of estimates, if they are not 0, 1 and so on.
        chance: Where a faint line is drawn.
        baselines: By name, estimates to draw as level lines.
        best: The layer and the value of a point to mark.
        ylabel: What the values are; by default the name of the metric.
    """
    if not isinstance(table, pd.DataFrame):
        table = _as_table(table if isinstance(table, Mapping) else {"probe": table}, layers)
    if not {"layer", "low", "high"} <= set(table.columns) or table.columns[-1] == "layer":
        raise InterpError(f"`table` must have columns layer, a metric, low and high, but has {listing(table.columns)}.")
    metric = table.columns[table.columns.get_loc("layer") + 1]
    if ylabel is None:
        ylabel = METRIC_NAMES.get(metric, literal(metric))
    ax = axes(ax, x="Layer", y=ylabel, title=f"{ylabel} by layer, with 95% intervals")

    for index, (name, curve) in enumerate(_curves(table)):
        _draw_curve(ax, curve.sort_values("layer"), metric, name, colour(index))
    if best is not None:
        name = f"best: layer {best[0]}"
        ax.plot(*best, "o", markersize=11, fillstyle="none", color="black", label=name, clip_on=False)
    if "tied" in table and table["tied"].sum() > 1:
        tied = table[table["tied"]]
        name = "cannot be told\nfrom the best"
        ax.plot(tied["layer"], tied[metric], "o", markersize=7, fillstyle="none", color=GREY, label=name)
    ax.axhline(chance, color=FAINT, linewidth=1, zorder=0)
    for name, estimate in (baselines or {}).items():
        _draw_baseline(ax, name, estimate)

    bottom, _ = ax.get_ylim()
    ax.set_ylim(min(bottom, chance - 0.05), 1.02)
    _mark_layers(ax, sorted(set(table["layer"])))
    legend_beside(ax)
    return ax


def _mark_layers(ax: Axes, layers: Sequence[int]) -> None:
    """A tick at each layer if there is room, so that none stands at a layer that was not measured."""
    gaps = [second - first for first, second in pairwise(layers)]
    if gaps and sum(gaps) <= _MOST_TICKS * min(gaps):
        ax.set_xticks(layers)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _curves(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each curve's name and points. The columns before `layer` tell the curves apart."""
    naming_columns = list(table.columns[: table.columns.get_loc("layer")])
    if not naming_columns:
        yield "probe", table
        return
    for names, curve in table.groupby(naming_columns, sort=False, dropna=False):
        words = [literal(name, 44) for name in names if not pd.isna(name)]
        yield ", ".join(words) or "probe", curve


def _draw_curve(ax: Axes, curve: pd.DataFrame, metric: object, name: str, ink: str) -> None:
    ax.plot(curve["layer"], curve[metric], marker="o", markersize=3, color=ink, label=name)
    if len(curve) > 1:
        ax.fill_between(curve["layer"], curve["low"], curve["high"], color=ink, alpha=0.16, linewidth=0)
    else:
        ax.vlines(curve["layer"], curve["low"], curve["high"], color=ink)


def _draw_baseline(ax: Axes, name: str, estimate: Estimate) -> None:
    ink, dashes = _BASELINE_LINES.get(name, (GREY, "--"))
    label = BASELINE_NAMES.get(name, literal(name))
    ax.axhline(estimate.value, color=ink, linestyle=dashes, linewidth=1.3, label=label)


def _as_table(curves: Mapping[str, Sequence[Estimate]], layers: Sequence[int] | None) -> pd.DataFrame:
    lines = []
    for name, curve in curves.items():
        numbers = range(len(curve)) if layers is None else layers
        if len(numbers) != len(curve):
            raise InterpError(f"There are {len(numbers)} `layers`, but {name!r} has {len(curve)} estimates.")
        for layer, estimate in zip(numbers, curve, strict=True):
            lines.append((name, layer, estimate.value, estimate.low, estimate.high))
    return pd.DataFrame(lines, columns=["curve", "layer", "auroc", "low", "high"])
