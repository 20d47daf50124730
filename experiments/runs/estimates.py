"""Estimates that may not be possible."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import pandas as pd

import probes
from experiments.runs.config import ExperimentConfig
from interp import InterpError

Found = TypeVar("Found")


class Estimator:
    """Calls the metrics of `probes` with a run's resamples and seed, and keeps the reason where one cannot be made."""

    def __init__(self, config: ExperimentConfig) -> None:
        self.options: dict[str, Any] = {"resamples": config.resamples, "seed": config.seed}
        self.reasons: dict[str, str] = {}

    def __call__(self, name: str, metric: Callable[..., Found], /, *data: Any, **options: Any) -> Found | None:
        """`name` is the key of the reason in `reasons`, which a summary gives as `not_estimated`."""
        try:
            if any(hasattr(part, "__len__") and not len(part) for part in data):
                raise InterpError("There are no rows to estimate it from.")
            return metric(*data, **self.options, **options)
        except InterpError as error:
            self.reasons[name] = str(error)
            return None


def estimates_table(keys: list[str], found: Mapping[Any, Mapping[str, Any]]) -> pd.DataFrame:
    """One row for each estimate in `found`, whose keys fill the columns `keys`. Other values are passed over."""
    rows = [
        (*(key if isinstance(key, tuple) else (key,)), statistic, e.value, e.low, e.high, e.n, e.groups)
        for key, own in found.items()
        for statistic, e in own.items()
        if isinstance(e, probes.Estimate)
    ]
    return pd.DataFrame(rows, columns=[*keys, "statistic", "value", "low", "high", "rows", "groups"])
