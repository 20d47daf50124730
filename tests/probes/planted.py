"""Ragged activations with a known signal. Every row starts with a huge token, as a real model's do."""

import numpy as np

import interp


def ragged(signal, rows=600, width=32, seed=0):
    rng = np.random.default_rng(seed)
    labels, arrays = rng.permutation(rows) % 2, []
    for label in labels:
        x = rng.normal(size=(200 if signal == "token" else rng.integers(30, 60), width))
        if signal == "mean":
            x[:, :4] += 0.25 * label
        elif signal == "token":
            x[rng.integers(1, len(x)), :4] += 3.5 * label
        elif signal == "correlation":
            x[:, 1] = 0.6 * (2 * label - 1) * x[:, 0] + 0.8 * x[:, 1]
        x[0] *= 1000
        arrays.append((x * np.logspace(-1, 1, width) + 20)[:, None].astype(np.float32))
    return interp.Activations.from_arrays(arrays), labels
