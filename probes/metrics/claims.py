"""One rule for all verdicts: a claim needs its whole interval on its side of a stated margin.

A failed test for an effect is no evidence that there is none. So "stable" needs an upper bound below a margin, just
as "drifts" needs a lower bound above one. With neither, the verdict is inconclusive, and says how much data would
decide.
"""

import math
from dataclasses import dataclass
from typing import Literal

from scipy import stats

from interp import checked
from interp.kit import checked_methods
from probes.metrics.estimate import Estimate

INCONCLUSIVE = "inconclusive"
"""The verdict when an interval supports no claim."""

_POWER = 0.8
# An interval reaches 1.96 standard errors. To clear a margin four times in five, the truth must lie 2.80 from it.
_REACH_FOR_POWER = float((stats.norm.ppf(0.975) + stats.norm.ppf(_POWER)) / stats.norm.ppf(0.975))
_MOST_GROWTH = 100

Side = Literal["above", "below", "inside", "outside", "inconclusive"]


@checked_methods
@dataclass(frozen=True)
class Claim:
    """Where an estimate lies, as far as its interval can tell.

    Attributes:
        side: `above` or `below` one margin, `inside` or `outside` two, or `inconclusive`.
        estimate: The estimate that was judged.
        margins: The one or two values that it was compared with.
        needed: If inconclusive, about how many independent units would decide it four times in five, should the true
            value be the estimated one. `None` if that is over a hundred times as many as there are.
    """

    side: Side
    estimate: Estimate
    margins: tuple[float, ...]
    needed: int | None = None

    @property
    def decided(self) -> bool:
        """Whether the interval is clear of the margins."""
        return self.side != INCONCLUSIVE

    def what_would_decide(self, units: str) -> str:
        """A sentence for an inconclusive claim. `units` names the independent ones, such as "games"."""
        if self.needed is None:
            most = _MOST_GROWTH * self.estimate.groups
            return (
                f"If the estimate holds, it is so near the margin that not even {most:,} {units} would decide; "
                f"there are {self.estimate.groups:,}."
            )
        return f"About {self.needed:,} {units} would decide, if the estimate holds; there are {self.estimate.groups:,}."

    def to_json(self) -> dict[str, object]:
        """Its attributes, as plain values."""
        return {"side": self.side, "estimate": self.estimate.to_json(), "margins": self.margins, "needed": self.needed}


@checked
def against(estimate: Estimate, margin: float) -> Claim:
    """`above` the margin, `below` it, or inconclusive."""
    if estimate.low > margin:
        return Claim("above", estimate, (margin,))
    if estimate.high < margin:
        return Claim("below", estimate, (margin,))
    return Claim("inconclusive", estimate, (margin,), _needed(estimate, [margin]))


@checked
def within(estimate: Estimate, low: float, high: float) -> Claim:
    """`inside` two margins, `outside` them, or inconclusive."""
    if low < estimate.low and estimate.high < high:
        return Claim("inside", estimate, (low, high))
    if estimate.high < low or estimate.low > high:
        return Claim("outside", estimate, (low, high))
    crossed = [margin for margin in (low, high) if not estimate.excludes(margin)]
    return Claim("inconclusive", estimate, (low, high), _needed(estimate, crossed))


def _needed(estimate: Estimate, crossed: list[float]) -> int | None:
    """How many units would clear the `crossed` margins. An interval shrinks with the root of their number."""
    growth = 1.0
    for margin in crossed:
        distance = abs(estimate.value - margin)
        reach = estimate.value - estimate.low if margin < estimate.value else estimate.high - estimate.value
        if not distance:
            return None
        growth = max(growth, (_REACH_FOR_POWER * reach / distance) ** 2)
    if growth > _MOST_GROWTH:
        return None
    units = math.ceil(growth * estimate.groups)
    step = 10 ** max(0, len(str(units)) - 2)  # more than two digits would pretend to know more
    return math.ceil(units / step) * step
