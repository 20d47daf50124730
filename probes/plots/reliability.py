"""The reliability diagram."""

import pandas as pd
from matplotlib.axes import Axes

from probes.plots.style import GREY, axes, colour, legend_beside, literal

_COUNT_ROW = 0.05


def plot_reliability(table: pd.DataFrame, summary: str, label: str | None, ax: Axes | None = None) -> Axes:
    """Frequency against probability with a band, and each bin's count in a row above. Each call adds a predictor."""
    ax = axes(ax, x="Stated probability", y="Observed frequency", size=(6.6, 4.4))
    index = len(ax.get_legend_handles_labels()[0])
    shade = colour(index)
    if index == 0:
        ax.plot([0, 1], [0, 1], color=GREY, linewidth=1, linestyle=":")
    name = summary if label is None else f"{literal(label)}\n{summary}"
    ax.plot(table["probability"], table["frequency"], "o-", markersize=4, color=shade, label=name)
    ax.fill_between(table["probability"], table["low"], table["high"], color=shade, alpha=0.16, linewidth=0)
    ax.vlines(table["probability"], table["low"], table["high"], color=shade, alpha=0.4, linewidth=1)
    height = 1.03 + _COUNT_ROW * index
    ax.text(-0.03, height, "n", ha="right", color=shade, fontsize="x-small")
    written = -1.0
    for middle, count in zip((table["start"] + table["stop"]) / 2, table["count"], strict=True):
        if middle - written >= 0.06:  # bins of equal mass can crowd together, and their counts are alike
            ax.text(middle, height, f"{count:,}", ha="center", color=shade, fontsize="x-small")
            written = middle
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, height + _COUNT_ROW), yticks=[0, 0.2, 0.4, 0.6, 0.8, 1])
    legend_beside(ax)
    return ax
