"""A probe's scores in the four cells of label by confound."""

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes

from directions.decomposition import CELLS
from probes.plots.style import GREY, axes, colour

_MOST_POINTS = 500


def plot_cells(scores: Float[np.ndarray, " row"], cells: Int[np.ndarray, " row"], ax: Axes | None = None) -> Axes:
    """Rows as dots over each cell's median and quartiles. The two conflict cells are in colour."""
    ax = axes(ax, x="Score", y="", size=(7, 3.2))
    rng, names = np.random.default_rng(0), []
    for index, (name, (label, confound)) in enumerate(CELLS.items()):
        own = scores[cells == index]
        names.append(f"{name}: label {label}, confound {confound}\nn = {len(own):,}")
        if len(own):
            shown = rng.permutation(own)[:_MOST_POINTS]
            shade = GREY if label == confound else colour(confound)
            ax.scatter(shown, index + rng.uniform(-0.3, 0.3, len(shown)), s=8, alpha=0.45, color=shade, linewidths=0)
            low, median, high = np.quantile(own, [0.25, 0.5, 0.75])
            ax.errorbar(median, index, xerr=[[median - low], [high - median]], fmt="o", color="black", markersize=5)
    ax.set_yticks(range(len(CELLS)), names, fontsize="small")
    ax.set_ylim(len(CELLS) - 0.5, -0.5)
    return ax
