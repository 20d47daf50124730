"""What a sweep found."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped
from matplotlib.axes import Axes

from directions import Direction
from probes.estimators.base import Probe
from probes.metrics.estimate import Estimate
from probes.plots.curves import plot_layer_curves
from probes.plots.scores import plot_scores
from probes.plots.style import BASELINE_NAMES, METRIC_NAMES


@dataclass(frozen=True, repr=False, eq=False)
class SweepResult:
    """The outcome of `probes.sweep`.

    Attributes:
        best: The metric on rows that neither fitted the probe nor chose its layer. Quote this one.
        best_layer: The layer with the highest cross-validated metric over all rows.
        curve: The cross-validated metric of each layer.
        baselines: `shuffled` labels at the best layer; and `length` and `bag_of_words`, on the same folds.
        margins: `best` minus each of the last two, resampled together.
        probe: The probe at `best_layer`, fitted on all rows.
        scores: The held-out score of each row, from which `best` is computed.
        groups: Each row's independent unit, numbered.
        folds: Each row's fold.
        fold_layers: The layer that each fold was scored at. If they scatter, many layers are about as good.
        notes: What the sweep decided or could not do.
    """

    best: Estimate
    best_layer: int
    curve: dict[Any, Estimate]
    baselines: dict[str, Estimate]
    margins: dict[str, Estimate]
    probe: Probe
    scores: Float[np.ndarray, "row ..."]
    labels: Shaped[np.ndarray, " row"]
    groups: Int[np.ndarray, " row"]
    folds: Int[np.ndarray, " row"]
    fold_layers: list[int]
    metric: str
    chance: float
    notes: list[str]

    @property
    def table(self) -> pd.DataFrame:
        """One row per layer: `layer`, the metric, `low` and `high`."""
        rows = [{"layer": key, self.metric: e.value, "low": e.low, "high": e.high} for key, e in self.curve.items()]
        return pd.DataFrame(rows)

    @property
    def direction(self) -> Direction:
        """The linear probe's direction at the best layer."""
        return self.probe.direction_

    @property
    def finding(self) -> str:
        """The result in plain words."""
        figure = f"{METRIC_NAMES[self.metric]} {self.best:.2f} on held-out rows, where chance is {self.chance:g}"
        if self.best.low <= self.chance:
            return f"No layer shows the label reliably: {figure}. That may mean no signal, or too few rows to find it."
        found = f"The label can be read from the activations, best at layer {self.best_layer}: {figure}."
        if not self.margins:
            return found
        rival = min(self.margins, key=lambda name: self.margins[name].low)
        baseline = f"{BASELINE_NAMES[rival]} ({self.baselines[rival].value:.2f})"
        if self.margins[rival].low > 0:
            return f"{found} That is clearly above the closest baseline that needs no model, {baseline}."
        return f"{found} But it is not clearly above {baseline}, so the probe may be reading the surface of the text."

    def plot(self, ax: Axes | None = None) -> Axes:
        """The metric by layer with its 95% band, beside the baselines."""
        return plot_layer_curves(self.table, self.metric, self.chance, self.baselines, self.best_layer, ax)

    def plot_scores(self, ax: Axes | None = None) -> Axes:
        """How the held-out scores are distributed for each label."""
        return plot_scores(self.scores, self.labels, continuous=self.metric == "spearman", ax=ax)

    def __repr__(self) -> str:
        baselines = [f"  {BASELINE_NAMES[name]}: {estimate:.2f}" for name, estimate in self.baselines.items()]
        units = f"{self.best.n:,} rows in {self.best.groups:,} groups. Baselines:"
        return "\n".join([self.finding, units, *baselines, *self.notes])
