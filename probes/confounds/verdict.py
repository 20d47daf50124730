"""What an audit may claim, and the words for it."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from probes.confounds.result import Audit
from probes.metrics.estimate import Estimate

ALPHA = 0.01
"""A claim needs a shuffle p-value below this, as well as an interval that leaves out 0.5."""


class Verdict(NamedTuple):
    name: str
    reason: str


class _Side(Enum):
    """Where an interval lies, beside chance."""

    ABOVE = auto()
    BELOW = auto()
    UNCLEAR = auto()
    UNTESTED = auto()

    @classmethod
    def of(cls, estimate: Estimate | None, chance: float = 0.5) -> "_Side":
        if estimate is None:
            return cls.UNTESTED
        if estimate.low > chance:
            return cls.ABOVE
        return cls.BELOW if estimate.high < chance else cls.UNCLEAR

    @property
    def is_clear(self) -> bool:
        return self in (_Side.ABOVE, _Side.BELOW)


def judge_audit(audit: Audit, explained: Callable[[], Estimate]) -> Verdict:
    """The first rule that applies. `explained` is slow, so it is called only where the covariates matter."""
    assert audit.conflict is not None
    assert audit.null is not None
    conflict = _Side.of(audit.conflict) if audit.null.p < ALPHA else _Side.UNCLEAR
    label = _Side.of(audit.label_effect)
    confound = _Side.of(audit.confound_effect)
    figure = f"Where they conflict, its AUROC for the label is {audit.conflict:.2f} on {audit.conflict.n:,} rows"

    if conflict is _Side.ABOVE and confound is _Side.BELOW and _Side.of(audit.agreement) is _Side.BELOW:
        return Verdict(
            "follows the confound",
            f"It follows the confound reversed: even where the two agree, its AUROC is {audit.agreement:.2f}. "
            "Code the confound the other way round and audit again.",
        )
    if conflict.is_clear and _Side.of(audit.adjusted) not in (conflict, _Side.UNTESTED):
        figure += f", but {audit.adjusted:.2f} without the covariates"
        if _Side.of(explained(), chance=0.0) is conflict:
            return Verdict("follows the covariates", f"{figure}, which may explain it.")
        doubt = "These rows show neither that it survives them nor that they explain it."
        return Verdict("inconclusive", f"{figure}. {doubt}")
    if conflict is _Side.ABOVE and label is _Side.UNTESTED:
        doubt = "But with so few rows where they agree, the confound reversed would score the same."
        return Verdict("not testable", f"{figure}. {doubt}")
    if conflict is _Side.ABOVE and label is _Side.ABOVE:
        reason = f"{figure}: it sides with the label."
        if confound.is_clear:
            reason += f" It also moves with the confound ({audit.confound_effect:.2f} at a fixed label)."
        return Verdict("follows the label", reason)
    if conflict is _Side.BELOW and confound in (_Side.ABOVE, _Side.UNTESTED):
        reason = f"{figure}: it sides with the confound."
        if label is _Side.ABOVE:
            reason += f" It also moves with the label ({audit.label_effect:.2f} at a fixed confound)."
        return Verdict("follows the confound", reason)
    if conflict is _Side.UNCLEAR and label is _Side.ABOVE and confound is _Side.ABOVE:
        return Verdict(
            "follows both",
            f"{figure}, so neither clearly wins. With the other held fixed, it has {audit.label_effect:.2f} for the "
            f"label and {audit.confound_effect:.2f} for the confound. A probe of one quantity that lies behind both "
            "would do the same.",
        )
    why = _why_inconclusive(conflict, audit.null.p)
    return Verdict("inconclusive", f"{figure}, and {why}. These rows do not show it following either.")


def _why_inconclusive(conflict: _Side, p: float) -> str:
    if conflict.is_clear:
        return "the rows where they agree do not bear that out"
    if p < ALPHA:
        return "that interval holds 0.5"
    return f"shuffled labels come as far from 0.5 with p = {p:.2f}"
