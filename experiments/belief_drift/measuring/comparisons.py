"""One condition against another, or a trained model against the untrained one, game by game."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import probes
from experiments.belief_drift.measuring.evidence import NOT_TESTABLE
from experiments.belief_drift.measuring.metrics import FEWEST_GAMES, mean_by_game
from experiments.belief_drift.measuring.observations import Observation, Observations, observe
from experiments.belief_drift.records import Played
from experiments.runs import Estimator
from interp import InterpError
from probes import INCONCLUSIVE, Claim, Estimate

SAME_DRIFT = 0.05
"""Two drift rates that surely differ by less count as the same."""


@dataclass(frozen=True)
class Difference:
    """A condition's measures minus the first condition's.

    Attributes:
        drift_rate: The difference in that measure.
        agreement: Likewise.
        kl: Likewise.
        verdict: On drift: `lower`, `higher`, `same`, `inconclusive` or `not testable`.
    """

    drift_rate: Estimate | None
    agreement: Estimate | None
    kl: Estimate | None
    verdict: str


def compare_with_first(played: Played, estimate: Estimator) -> dict[str, Difference]:
    """Each later condition minus the first."""
    first, *later = played
    base = observe(played[first])
    return {condition: compare(observe(played[condition]), base, estimate, condition) for condition in later}


def compare(seen: Observations, base: Observations, estimate: Estimator, condition: str) -> Difference:
    """What was `seen` in a condition, minus the `base`."""

    def difference_in(name: str, *, is_share: bool) -> Estimate | None:
        label = f"{condition}.{name} difference"
        return estimate(label, paired_difference, seen[name], base[name], is_share=is_share)

    drift = difference_in("drift_rate", is_share=True)
    return Difference(
        drift_rate=drift,
        agreement=difference_in("agreement", is_share=True),
        kl=difference_in("kl", is_share=False),
        verdict=verdict_on_change(drift),
    )


def paired_difference(
    first: Sequence[Observation], second: Sequence[Observation], *, is_share: bool, **options: Any
) -> Estimate:
    """The first's mean minus the second's, over the games that both have."""
    gaps = (mean_by_game(first) - mean_by_game(second)).dropna().to_numpy()
    if not len(gaps):
        raise InterpError("The two conditions have no game in common.")
    mean_gap = probes.mean(gaps, **options)
    if not is_share:
        return mean_gap
    if len(gaps) < FEWEST_GAMES:
        return replace(mean_gap, low=-1.0, high=1.0)
    return replace(mean_gap, low=max(mean_gap.low, -1.0), high=min(mean_gap.high, 1.0))


def claim_on_change(change: Estimate) -> Claim:
    """Whether a difference in drift rates is inside the margin of sameness, or outside it."""
    return probes.within(change, -SAME_DRIFT, SAME_DRIFT)


def verdict_on_change(change: Estimate | None) -> str:
    """That claim as `lower`, `higher`, `same` or `inconclusive`; or `not testable`."""
    if change is None:
        return NOT_TESTABLE
    side = claim_on_change(change).side
    if side == "outside":
        return "lower" if change.value < 0 else "higher"
    return "same" if side == "inside" else INCONCLUSIVE
