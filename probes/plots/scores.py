"""A probe's scores against the labels."""

import numpy as np
from jaxtyping import Float, Shaped
from matplotlib.axes import Axes
from scipy.special import softmax

from probes.plots.style import GREY, axes, colour, legend_beside, literal


def plot_scores(
    scores: Float[np.ndarray, "row ..."],
    labels: Shaped[np.ndarray, " row"],
    *,
    continuous: bool,
    ax: Axes | None = None,
) -> Axes:
    """A histogram for each class, or predictions against a continuous label."""
    if continuous:
        ax = axes(ax, x="Label", y="Held-out prediction")
        ax.scatter(labels, scores, s=10, alpha=0.5, color=colour(0), linewidths=0)
        ax.axline((labels.mean(), labels.mean()), slope=1, color=GREY, linewidth=1)
        return ax
    classes, codes = np.unique(labels, return_inverse=True)
    if scores.ndim == 1:
        ax = axes(ax, x=f"Held-out log-odds of label {literal(classes[1])}", y="Rows")
        ax.axvline(0, color=GREY, linewidth=1)
    else:
        ax = axes(ax, x="Held-out probability of the row's own label", y="Rows")
        scores = softmax(scores, axis=1)[np.arange(len(codes)), codes]
    edges = np.histogram_bin_edges(scores, bins=30, range=(0, 1) if len(classes) > 2 else None).tolist()
    for code in reversed(range(len(classes))):
        shade = colour(len(classes) - 1 - code)
        name = f"label {literal(classes[code])} (n = {(codes == code).sum():,})"
        ax.hist(
            scores[codes == code], edges, histtype="stepfilled", facecolor=(shade, 0.3), edgecolor=shade, label=name
        )
    legend_beside(ax)
    return ax
