"""What steering does against what it costs."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from probes.plots.style import GREY, axes, colour, legend_beside


def plot_steering(runs: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Positive strengths are solid and negative ones dashed; the strongest of each is labelled."""
    ax = axes(ax, x="Damage: KL on neutral text (nats per token)", y="Change in the target's probability")
    runs = runs[runs["strength"] != 0]
    fitted, controls = runs[runs["direction"] == "fitted"], runs[runs["direction"] != "fitted"]
    ax.axhline(0, color="#DDDDDD", linewidth=1, zorder=0)
    for index, (layer, part) in enumerate(fitted.groupby("layer")):
        for side, (positive, arm) in enumerate(reversed(list(part.groupby(part["strength"] > 0)))):
            arm = arm.sort_values("strength", key=abs)
            errors = [arm["effect"] - arm["low"], arm["high"] - arm["effect"]]
            style, label = "o-" if positive else "o--", None if side else f"layer {layer}"
            ax.errorbar(
                arm["kl"],
                arm["effect"],
                errors,
                fmt=style,
                markersize=4,
                elinewidth=0.8,
                color=colour(index),
                label=label,
            )
            last = arm.iloc[-1]
            place = (last["kl"], last["effect"])
            ax.annotate(
                f"{last['strength']:+g}",
                place,
                (5, 0),
                textcoords="offset points",
                va="center",
                color=colour(index),
                fontsize="small",
            )
    if len(controls):
        ax.scatter(
            controls["kl"], controls["effect"], s=10, color=GREY, alpha=0.6, linewidths=0, label="random directions"
        )
    ax.set_xscale("log")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.margins(x=0.08)
    legend_beside(ax)
    return ax
