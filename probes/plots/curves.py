"""A metric by layer."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from probes.metrics.estimate import Estimate
from probes.plots.style import BASELINE_NAMES, GREY, METRIC_NAMES, axes, colour, legend_beside, literal

_BASELINE_LINES = {"shuffled": (GREY, ":"), "length": ("#E69F00", "-."), "bag_of_words": ("#000000", "--")}


def plot_layer_curves(
    table: pd.DataFrame,
    metric: str,
    chance: float,
    baselines: Mapping[str, Estimate],
    best_layer: int,
    ax: Axes | None = None,
) -> Axes:
    """One curve with its band for each combination of the table's columns before `layer`."""
    ax = axes(ax, x="Layer", y=f"Cross-validated {METRIC_NAMES[metric]}")
    kinds = list(table.columns[: table.columns.get_loc("layer")])
    for index, (name, part) in enumerate(table.groupby(kinds, sort=False) if kinds else [(("probe",), table)]):
        part = part.sort_values("layer")
        ax.plot(
            part["layer"], part[metric], marker="o", markersize=3, color=colour(index), label=literal(", ".join(name))
        )
        if len(part) > 1:
            ax.fill_between(part["layer"], part["low"], part["high"], color=colour(index), alpha=0.16, linewidth=0)
        else:
            ax.vlines(part["layer"], part["low"], part["high"], color=colour(index))
    top = table[table["layer"] == best_layer][metric].max()
    ax.plot(best_layer, top, "o", markersize=10, fillstyle="none", color="black", label=f"best: layer {best_layer}")
    ax.axhline(chance, color="#DDDDDD", linewidth=1, zorder=0)
    for name, estimate in baselines.items():
        line, style = _BASELINE_LINES[name]
        ax.axhline(estimate.value, color=line, linestyle=style, linewidth=1.3, label=BASELINE_NAMES[name])
    ax.set_ylim(min(ax.get_ylim()[0], chance - 0.05), 1.02)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    legend_beside(ax)
    return ax
