"""The whole layer sweep."""

import os
from typing import Any

import interp
from experiments.layer_sweep.analysis import LayerSweep, analyze
from experiments.layer_sweep.collection import collect
from experiments.layer_sweep.config import Config


def run(config: Config, out: str | os.PathLike[str], model: interp.Model | None = None, **placement: Any) -> LayerSweep:
    """Capture, cross-validate and report into the folder `out`. The arguments are those of `collect`."""
    collect(config, out, model, **placement)
    return analyze(out)
