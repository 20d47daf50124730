"""Step 5 of the protocol: the directions, as objects to save and to steer with."""

from collections.abc import Sequence
from functools import reduce
from operator import add

import pandas as pd

import directions
import interp

Fitted = dict[str, directions.Direction]


def fit(frame: pd.DataFrame, acts: interp.Activations) -> Fitted:
    """The four directions of one domain's kept rows. The frame's index numbers the rows of `acts`."""
    kept = frame[frame["cell"] != ""]
    own, right = acts[kept.index.to_numpy()], kept["correct"].to_numpy()
    parts = directions.factorial(own, truth=right, meta=kept["cell"].isin(["A", "C"]).to_numpy())
    oc_only = directions.mean_difference(own, right)
    return {"w_mix": parts.w_mix, "w_meta": parts.w_meta, "w_truth": parts.w_truth, "oc_only": oc_only}


def average(domains: Sequence[Fitted]) -> Fitted:
    """Each direction's mean over domains. Pooling their rows instead would mix in the difference between domains."""
    return {
        name: directions.Direction(
            reduce(add, (each[name] for each in domains)).vectors / len(domains),
            first.layers,
            first.space,
            sign=first.sign,
            origin=f"{name}, averaged over {len(domains)} domains" if len(domains) > 1 else first.origin,
        )
        for name, first in domains[0].items()
    }


def window_layers(layers: Sequence[int], depth: int, window: Sequence[float]) -> list[int]:
    """Those with l / (L - 1) in the window, L being the model's true depth."""
    return [layer for layer in layers if window[0] - 1e-9 <= layer / max(1, depth - 1) <= window[1] + 1e-9]
