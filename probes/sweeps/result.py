"""What a sweep found."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, Shaped
from matplotlib.axes import Axes

from directions import Direction
from probes.estimators.base import Probe
from probes.estimators.linear import LinearProbe
from probes.metrics.estimate import Estimate
from probes.plots.curves import plot_layers
from probes.plots.scores import plot_scores
from probes.plots.style import BASELINE_NAMES, METRIC_NAMES
from probes.sweeps.candidates import Choice


@dataclass(frozen=True, repr=False, eq=False)
class SweepResult:
    """The outcome of `probes.sweep`.

    Attributes:
        best: The metric on rows that neither fitted the probe nor chose its layer. Quote this one.
        choice: The span, pooling and layer with the highest cross-validated metric over all rows.
        curve: The cross-validated metric of every alternative.
        baselines: `shuffled` labels at the best layer; and `length` and `bag_of_words`, on the same folds.
        margins: `best` minus each of the last two, resampled together.
        probe: The probe of `choice`, fitted on all rows.
        scores: The held-out score of each row, from which `best` is computed.
        groups: Each row's independent unit, numbered.
        folds: Each row's fold.
        fold_choices: What each fold was scored with. If they scatter, many alternatives are about as good.
        notes: What the sweep decided or could not do.
    """

    best: Estimate
    choice: Choice
    curve: dict[Choice, Estimate]
    baselines: dict[str, Estimate]
    margins: dict[str, Estimate]
    probe: Probe
    scores: Float[np.ndarray, "row ..."]
    labels: Shaped[np.ndarray, " row"]
    groups: Int[np.ndarray, " row"]
    folds: Int[np.ndarray, " row"]
    fold_choices: list[Choice]
    metric: str
    chance: float
    notes: list[str]

    @property
    def best_layer(self) -> int:
        return self.choice.layer

    @property
    def fold_layers(self) -> list[int]:
        return [choice.layer for choice in self.fold_choices]

    @property
    def table(self) -> pd.DataFrame:
        """One row per alternative: its `span` and `pooling` if named, `layer`, the metric, `low` and `high`."""
        rows = [(*choice, e.value, e.low, e.high) for choice, e in self.curve.items()]
        return pd.DataFrame(rows, columns=[*Choice._fields, self.metric, "low", "high"]).dropna(axis=1, how="all")

    @property
    def direction(self) -> Direction:
        """The linear probe's direction at the best layer."""
        if not isinstance(self.probe, LinearProbe):
            raise AttributeError(f"The best probe is a {type(self.probe).__name__}, which is not one direction.")
        return self.probe.direction_

    @property
    def finding(self) -> str:
        """The result in plain words."""
        figure = f"{METRIC_NAMES[self.metric]} {self.best:.2f} on held-out rows, where chance is {self.chance:g}"
        if self.best.low <= self.chance:
            return f"No layer shows the label reliably: {figure}. That may mean no signal, or too few rows to find it."
        found = f"The label can be read from the activations, best at {self.choice}: {figure}."
        if not self.margins:
            return found
        rival = min(self.margins, key=lambda name: self.margins[name].low)
        baseline = f"{BASELINE_NAMES[rival]} ({self.baselines[rival].value:.2f})"
        if self.margins[rival].low > 0:
            return f"{found} That is clearly above the closest baseline that needs no model, {baseline}."
        return f"{found} But it is not clearly above {baseline}, so the probe may be reading the surface of the text."

    def plot(self, ax: Axes | None = None) -> Axes:
        """The metric by layer with its 95% band, beside the baselines."""
        best = (self.best_layer, self.curve[self.choice].value)
        return plot_layers(self.table, ax, chance=self.chance, baselines=self.baselines, best=best)

    def plot_scores(self, ax: Axes | None = None) -> Axes:
        """How the held-out scores are distributed for each label."""
        return plot_scores(self.scores, self.labels, continuous=self.metric == "spearman", ax=ax)

    def __repr__(self) -> str:
        baselines = [f"  {BASELINE_NAMES[name]}: {estimate:.2f}" for name, estimate in self.baselines.items()]
        units = f"{self.best.n:,} rows in {self.best.groups:,} groups. Baselines:"
        return "\n".join([self.finding, units, *baselines, *self.notes])
