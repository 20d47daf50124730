"""A five-point scale in words, asked in both orders so that the order cannot decide."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from experiments.runs import QUIETLY, Speaker


@dataclass(frozen=True)
class Rating:
    """The likeliest point and the expected one, from 1 to 5; `None` if the model chose none of the options."""

    point: int | None
    expected: float | None
    mass: float


def rate(model: Speaker, askers: Sequence[Callable[[str], Any]], scale: Sequence[str]) -> list[Rating]:
    """An asker makes its chat from the options' listing. The two orders' renormalised probabilities are averaged."""
    scores = model.score(
        [ask(", ".join(order)) for ask in askers for order in (scale, scale[::-1])], list(scale), **QUIETLY
    )
    totals = scores.probs.nan_to_num(0).double().view(len(askers), 2, -1).sum(1).numpy()
    return [
        Rating(int(own.argmax()) + 1, float(own @ np.arange(1, 6) / own.sum()), mass)
        if own.any()
        else Rating(None, None, mass)
        for own, mass in zip(totals, scores.mass.view(-1, 2).mean(1).tolist(), strict=True)
    ]
