"""Steps 6 and 7 of the protocol: what each direction ranks, within and across domains."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import interp
import probes
from experiments.self_judgment.config import Config
from experiments.self_judgment.measures.cells import lacking, source_domains
from experiments.self_judgment.measures.comparisons import Comparisons
from experiments.self_judgment.measures.refits import Aucs, Test, run_tests
from interp import InterpError

Estimates = dict[str, probes.Estimate | None]
Pair = tuple[str, str]

STATISTICS = {
    "meta": "W_meta → SJ",
    "truth": "W_truth → OC",
    "delta_cb": "Delta_CB",
    "mix": "W_mix ranks C over B",
    "oc_only": "OC-only → OC",
}
_FAVOUR_B = ("truth", "oc_only", "erased")


@dataclass(frozen=True)
class Transfer:
    """AUCs on cells B and C, averaged over the window's layers.

    Attributes:
        pairs: By source and target domain. Within one domain they are cross-validated.
        across: The pairs of two domains over which the rest is averaged. It is empty if there is none.
        headline: Their average.
        controls: The same under each control, with the number of `pairs` that allow it, or the `reason` that none does.
        nulls: For shuffled labels and random directions, each statistic's p-value and the null's 95% range.
        layers: Each pair's statistics at each layer.
    """

    pairs: dict[Pair, Estimates]
    across: list[Pair]
    headline: Estimates
    controls: dict[str, dict[str, Any]]
    nulls: dict[str, dict[str, dict[str, float]]]
    layers: pd.DataFrame

    @property
    def verdict(self) -> str:
        """What transfers: `self-judgment`, `correctness`, `both`, `neither` or `not testable`."""
        meta, truth = self.headline.get("meta"), self.headline.get("truth")
        if meta is None or truth is None:
            return "not testable"
        return (("neither", "correctness"), ("self-judgment", "both"))[meta.low > 0.5][truth.low > 0.5]


def measure(frame: pd.DataFrame, acts: interp.Activations, config: Config, window: Sequence[int]) -> Transfer:
    """Every comparison that the cells allow. There must be a source domain."""
    sources, layers = source_domains(frame), sorted(acts.layers)
    targets = [str(name) for name, own in frame.groupby("domain", sort=False) if not lacking(own, "BC")]
    pairs = [(source, target) for source in sources for target in targets]
    across = [(s, t) for s, t in pairs if s != t and (t in sources or len(sources) == 1)]

    plan = Comparisons(frame, config, layers, window)
    planned: dict[str, Mapping[Pair, Test | str]] = {"main": {pair: plan.main(*pair) for pair in pairs}}
    builders = plan.controls() | {"erased": plan.erased, "shuffled labels": plan.shuffled}
    builders["random directions"] = lambda source, target: plan.random(source, target, acts.width)
    planned |= {name: {pair: build(*pair) for pair in across} for name, build in builders.items()}
    tests = {(name, pair): t for name, own in planned.items() for pair, t in own.items() if isinstance(t, Test)}
    aucs = dict(zip(tests, run_tests(list(tests.values()), acts, pd.factorize(frame["domain"])[0]), strict=True))

    def draws(name: str, among: Sequence[Pair], at: Sequence[int]) -> dict[str, np.ndarray]:
        parts = [_statistics(aucs[name, pair], np.isin(tests[name, pair].layers, at)) for pair in among]
        return {statistic: np.mean([part[statistic] for part in parts], axis=0) for statistic in parts[0]}

    def estimates(name: str, among: Sequence[Pair], at: Sequence[int] = window) -> Estimates:
        if not among:
            return {}
        rows = frame.loc[np.unique(np.concatenate([tests[name, pair].rows for pair in among]))]
        return _with_intervals(draws(name, among, at), rows)

    erasable, controls = [pair for pair in across if ("erased", pair) in tests], {}
    headline = estimates("main", across) | estimates("erased", erasable)
    for name in plan.controls() if across else ():
        allowed = [pair for pair in across if (name, pair) in tests]
        found = estimates(name, allowed)
        reason = (
            planned[name][across[0]] if not allowed else None if all(found.values()) else "most resamples lack a cell"
        )
        controls[name] = {**found, "pairs": 0 if reason else len(allowed), "reason": reason}
    nulls = {
        name: {
            key: _against(null, draws("main", across, window)[key][0])
            for key, null in draws(name, across, window).items()
        }
        for name in (("shuffled labels", "random directions") if across else ())
    }
    by_layer = [
        (*pair, statistic, layer, e.value, e.low, e.high)
        for pair in pairs
        for layer in layers
        for statistic, e in estimates("main", [pair], [layer]).items()
        if e is not None
    ]
    table = pd.DataFrame(by_layer, columns=["source", "target", "statistic", "layer", "value", "low", "high"])
    return Transfer({pair: estimates("main", [pair]) for pair in pairs}, across, headline, controls, nulls, table)


def _statistics(aucs: Aucs, layers: np.ndarray) -> dict[str, np.ndarray]:
    """Among B and C rows, to rank by OC is to put B over C. Delta_CB = AUC(W_meta -> SJ) - AUC(W_truth -> OC)."""
    found = {name: (1 - own if name in _FAVOUR_B else own)[layers].mean(0) for name, own in aucs.items()}
    return found | ({"delta_cb": found["meta"] - found["truth"]} if "meta" in found else {})


def _with_intervals(draws: Mapping[str, np.ndarray], rows: pd.DataFrame) -> Estimates:
    bootstrap = probes.Bootstrap(len(rows), rows.groupby(["domain", "question_id"]).ngroup())
    found: Estimates = dict.fromkeys(draws)
    for name, own in draws.items():
        with suppress(InterpError):  # a cell was empty in most resamples
            found[name] = bootstrap.interval(float(own[0]), own[1:])
    return found


def _against(null: np.ndarray, observed: float) -> dict[str, float]:
    """p = (b + 1) / (R + 1), where b of the R null values are at least as high as the observed one."""
    low, high = np.quantile(null, [0.025, 0.975]).tolist()
    return {"p": (int((null >= observed).sum()) + 1) / (len(null) + 1), "null_low": low, "null_high": high}
