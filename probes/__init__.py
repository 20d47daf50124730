"""Probes, layer sweeps and metrics. No number comes without its interval."""

from probes.estimators.base import Probe
from probes.estimators.linear import LinearProbe
from probes.metrics.estimate import Estimate
from probes.metrics.ranking import auroc, auroc_by_layer
from probes.sweeps.result import SweepResult
from probes.sweeps.search import check_labels, sweep
from probes.sweeps.steering import SteeringResult, steering_sweep
from probes.sweeps.transfer_matrix import TransferResult, transfer

__all__ = [
    "Estimate",
    "LinearProbe",
    "Probe",
    "SteeringResult",
    "SweepResult",
    "TransferResult",
    "auroc",
    "auroc_by_layer",
    "check_labels",
    "steering_sweep",
    "sweep",
    "transfer",
]
