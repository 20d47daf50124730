"""Each token's share of a probe's score, shown as coloured text in a notebook."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
from jaxtyping import Float

from probes.plots.style import COLOURS

_SHOWN_ROWS = 20


@dataclass(frozen=True, repr=False, eq=False)
class RowContributions:
    """One row's tokens and their shares: `[token]`, or `[token, class]` with several classes."""

    tokens: list[str]
    values: Float[np.ndarray, "token ..."]
    bias: Any

    @property
    def score(self) -> Any:
        """The probe's decision function for the row."""
        return self.values.sum(0) + self.bias

    def _repr_html_(self) -> str:
        """Blue raises the score and orange lowers it; the strongest token of the row has full colour."""
        values, score = self._shown()
        strongest = np.abs(values).max() or 1.0
        shades = [f"{COLOURS[int(value < 0)]}{int(170 * abs(value) / strongest):02x}" for value in values]
        spans = [
            f'<span title="{value:+.3g}" style="background:{shade}">{escape(token)}</span>'
            for token, value, shade in zip(self.tokens, values, shades, strict=True)
        ]
        return f'<p style="white-space:pre-wrap;font-family:monospace"><b>{score:+.2f}</b>  {"".join(spans)}</p>'

    def __repr__(self) -> str:
        values, score = self._shown()
        strongest = ", ".join(
            f"{self.tokens[index]!r} {values[index]:+.2f}" for index in np.argsort(-np.abs(values))[:5]
        )
        return f"score {score:+.2f}; strongest tokens: {strongest}"

    def _shown(self) -> tuple[Float[np.ndarray, " token"], float]:
        """With several classes, the predicted one's."""
        if self.values.ndim == 1:
            return self.values, float(self.score)
        return self.values[:, self.score.argmax()], float(self.score.max())


class Contributions(Sequence[RowContributions]):
    """The contributions of several rows."""

    def __init__(self, rows: list[RowContributions]) -> None:
        self._rows = rows

    def __getitem__(self, index: Any) -> Any:
        return Contributions(self._rows[index]) if isinstance(index, slice) else self._rows[index]

    def __len__(self) -> int:
        return len(self._rows)

    def _repr_html_(self) -> str:
        return "".join([*(row._repr_html_() for row in self._rows[:_SHOWN_ROWS]), *self._rest()])

    def __repr__(self) -> str:
        return "\n".join([*map(repr, self._rows[:_SHOWN_ROWS]), *self._rest()])

    def _rest(self) -> list[str]:
        return [f"and {len(self) - _SHOWN_ROWS:,} more rows"] if len(self) > _SHOWN_ROWS else []
