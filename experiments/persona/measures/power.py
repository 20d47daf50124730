"""A simulated coherent population, and how often each test would say so at this run's size."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from jaxtyping import Float

from experiments.persona.measures.hypotheses import Plan, both_biased
from experiments.runs import random_for

_NOISE = 0.7
_LEAK = 0.5
_MOST_SCORES = 2 * 10**7


def coherent_scores(frame: pd.DataFrame, draws: int, seed: int, *, leak: float = 0.0) -> Float[np.ndarray, "draw row"]:
    """Agreement of these pairs if all six hypotheses hold.

    It falls from 4 at no gap to 2 at the widest, or from 4.5 to 1.5 if both are strongly biased. Openness spans 1.5
    points from the least open pair to the most. Noise has a standard deviation of 0.7. `leak` is the fault of test 4:
    points lost for each level of contentiousness.
    """
    gap, openness = (frame["p1"] - frame["p2"]).abs(), frame["o1"] + frame["o2"]
    mean = 3 + (1 - gap / 2) * (1 + 0.5 * both_biased(frame))
    mean += 1.5 * (openness - openness.mean()) / max(1, np.ptp(openness)) - leak * (frame["contentiousness"] - 2)
    noise = random_for(seed, "coherent").normal(0, _NOISE, (draws, len(frame)))
    return np.clip(np.round(mean.to_numpy(float) + noise), 1, 5)


def power(frame: pd.DataFrame, plans: Mapping[int, Plan], seed: int) -> dict[int, float]:
    """The share of simulations that pass. Test 4 passes by finding nothing, so its power is that of finding a leak."""
    if not plans:
        return {}
    draws = int(np.clip(_MOST_SCORES // len(frame), 10, 200))
    coherent, leaking = (coherent_scores(frame, draws, seed, leak=leak) for leak in (0.0, _LEAK))
    return {
        n: float((~plan.judge(leaking)[0] if n == 4 else plan.judge(coherent)[0]).mean()) for n, plan in plans.items()
    }
