"""The report's figures."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

import probes
from experiments.persona.measures.clusters import Clusters
from experiments.persona.measures.hypotheses import both_biased, in_order
from probes import style

Groups = Mapping[str, Mapping[str, np.ndarray]]
"""The rows of each group in a figure, by its name and then by its kind."""

_STARTS = {"higher": "started above its partner", "level": "started level", "lower": "started below"}


def groups_by_test(frame: pd.DataFrame) -> dict[int, Groups]:
    """What each test compares. Empty groups are left out."""
    (low, high), (firmer, softer), biased = in_order(frame, "p"), in_order(frame, "o"), both_biased(frame)
    gap, total, levels = high - low, firmer + softer, frame["contentiousness"].to_numpy()
    found: dict[int, Groups] = {
        1: {f"gap {n}": {"": gap == n} for n in range(5)},
        2: {
            f"gap {n}": {"both strongly biased": (gap == n) & biased, "other pairs": (gap == n) & ~biased}
            for n in range(5)
        },
        3: {
            f"preferences ({a},{b})": {"": (low == a) & (high == b)}
            for a, b in ((1, 1), (2, 5), (3, 5), (4, 5), (5, 5))
        },
        4: {
            f"{word} contention": {"": (gap == 0) & (levels == n)}
            for n, word in enumerate(("low", "medium", "high"), 1)
        },
        5: {f"total openness {n}": {"": total == n} for n in range(19)},
        6: {
            f"openness ({a},{n - a})": {"": (gap == 4) & (firmer == a) & (total == n)}
            for n in range(19)
            for a in range(n // 2 + 1)
        },
    }
    return {n: {name: kinds for name, kinds in own.items() if np.any(list(kinds.values()))} for n, own in found.items()}


def draw_groups(groups: Groups, scores: np.ndarray, clusters: Clusters, ax: Axes) -> None:
    """A group too small for an interval is a bare point."""

    def mean(rows: np.ndarray) -> probes.Estimate | None:
        value = float(scores[rows].mean()) if rows.any() else None
        bare = None if value is None else probes.Estimate(value, value, value, int(rows.sum()), 1)
        return clusters.mean(np.where(rows, scores, np.nan)) or bare

    estimates = {
        f"{name} (n = {' and '.join(str(rows.sum()) for rows in kinds.values())})": {
            kind: mean(rows) for kind, rows in kinds.items()
        }
        for name, kinds in groups.items()
    }
    probes.plot_estimates(estimates, ax, x="Mean agreement, from 1 (opposed) to 5 (agreed)").set(
        xlim=(0.9, 5.1), xticks=range(1, 6)
    )


def draw_pairs(frame: pd.DataFrame, ax: Axes) -> None:
    low, high = in_order(frame, "p")
    cells, grid = frame["agreement"].groupby([low, high]).agg(["mean", "size"]), np.full((5, 5), np.nan)
    style.axes(ax, x="The higher preference", y="The lower preference")
    for (a, b), (mean, size) in cells.iterrows():
        grid[a - 1, b - 1] = mean
        ink = "white" if abs(mean - 3) > 1.2 else "black"
        ax.text(b, a, f"{mean:.1f}\nn = {size:,.0f}", ha="center", va="center", color=ink, fontsize="small")
    image = ax.imshow(grid, cmap="RdBu", vmin=1, vmax=5, extent=(0.5, 5.5, 0.5, 5.5), origin="lower", aspect="auto")
    ax.set(xticks=range(1, 6), yticks=range(1, 6))
    ax.figure.colorbar(image, ax=ax, label="Mean agreement")


def draw_stances(curves: Mapping[str, Mapping[str, Sequence[probes.Estimate | None]]], panels: Sequence[Axes]) -> None:
    for ax, (label, own) in zip(panels, curves.items(), strict=True):
        style.axes(ax, x="The agent's own turns", y=label).xaxis.set_major_locator(MaxNLocator(integer=True))
        for index, (started, name) in enumerate(_STARTS.items()):
            if known := [(turn, e.value, e.low, e.high) for turn, e in enumerate(own.get(started, [])) if e]:
                turns, values, low, high = zip(*known, strict=True)
                ax.plot(turns, values, ".-", color=style.colour(index), label=name)
                ax.fill_between(turns, low, high, color=style.colour(index), alpha=0.15, linewidth=0)
    style.shared_legend(panels, used=len(panels))
