"""The alternatives that a sweep chooses among."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Int
from sklearn.base import clone

from interp import Activations
from interp.activations import InMemory, as_activations
from probes.estimators.base import Probe
from probes.estimators.linear import LinearProbe
from probes.sweeps.folds import FitAndScore
from probes.targets import Target

_SWEEP_TOLERANCE = 1e-3  # a third quicker than the default, and it moves an AUROC in the fourth decimal


@dataclass(frozen=True)
class Candidate:
    """One probe on one layer."""

    acts: Activations
    probe: Probe

    @property
    def layer(self) -> int:
        return self.acts.layers[0]

    @property
    def key(self) -> int:
        return self.layer

    def fit(self, target: Target, groups: Int[np.ndarray, " row"], acts: Activations | None = None) -> Probe:
        probe = clone(self.probe).set_params(task=target.task, layer=None)
        return probe.fit(self.acts if acts is None else acts, target.labels, groups=groups)

    def fitter(self, groups: Int[np.ndarray, " row"]) -> FitAndScore:
        """Reads the layer once, and holds it only as long as the result lives."""
        values = self.acts.values
        acts = replace(self.acts, source=InMemory(values, self.acts.layers), starts=np.arange(len(values)))
        return lambda target, train: self.fit(target[train], groups[train], acts[train]).decision_function(acts[~train])


def list_candidates(acts: Any, probe: Probe | None) -> list[Candidate]:
    acts = as_activations(acts)
    return [Candidate(acts.layer(layer), probe or LinearProbe(tol=_SWEEP_TOLERANCE)) for layer in acts.layers]
