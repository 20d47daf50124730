"""A five-point scale in words, asked in both orders so that the order cannot decide."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from experiments.runs import QUIETLY, Speaker


@dataclass(frozen=True)
class Rating:
    """A score from 1 to 5; `None` if the model chose none of the options.

    Attributes:
        point: The likeliest, if both orders give it (`steady`). Otherwise the one nearest to `expected`.
    """

    point: int | None
    expected: float | None
    mass: float
    steady: bool = True


def rate(model: Speaker, askers: Sequence[Callable[[str], Any]], scale: Sequence[str]) -> list[Rating]:
    """An asker makes its chat from the options' listing. The two orders' renormalised probabilities are averaged."""
    scores = model.score(
        [ask(", ".join(order)) for ask in askers for order in (scale, scale[::-1])], list(scale), **QUIETLY
    )
    probs = scores.probs.nan_to_num(0).double().view(len(askers), 2, -1).numpy()
    return [_rating(own, mass) for own, mass in zip(probs, scores.mass.view(-1, 2).mean(1).tolist(), strict=True)]


def _rating(probs: Float[np.ndarray, "order point"], mass: float) -> Rating:
    if not probs.any():
        return Rating(None, None, mass, steady=False)
    expected, likeliest = float(probs.sum(0) @ np.arange(1, 6) / probs.sum()), probs.argmax(1) + 1
    steady = bool(likeliest[0] == likeliest[1] and probs.any(1).all())
    return Rating(int(likeliest[0]) if steady else round(expected), expected, mass, steady)
