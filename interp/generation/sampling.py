"""Draw tokens such that a sample depends on its seed and its row, and not on its batch."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import xxhash
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor


def stream(seed: int, ids: Int[np.ndarray, " token"], sample: int) -> np.random.Generator:
    """One sample's own random numbers. Steering is left out, so that steered and plain runs are paired."""
    return np.random.default_rng([seed, xxhash.xxh3_64_intdigest(ids.astype("<i8").tobytes()), sample])


def draw(
    logits: Float[Tensor, "lane vocabulary"], streams: Sequence[np.random.Generator], temperature: float, top_p: float
) -> Int[Tensor, " lane"]:
    """One token for each lane.

    Inverting the cumulative distribution would let a rounding difference between batches move every boundary in the
    vocabulary. A race, argmax of p / E with E exponential, changes only if the two leaders are within rounding. Racing
    blocks of the vocabulary first, then the winner's tokens, takes 2 sqrt(V) random numbers instead of V.
    """
    if temperature == 0:
        return logits.argmax(-1)
    probs = (logits / temperature).softmax(-1)
    if top_p < 1:
        probs = probs.masked_fill(probs < _nucleus_edge(probs, top_p), 0)
    side = math.isqrt(probs.shape[1] - 1) + 1
    padded = torch.nn.functional.pad(probs, (0, side * side - probs.shape[1]))
    blocks = rearrange(padded, "lane (block token) -> lane block token", token=side)
    noise = np.stack([each.standard_exponential((2, side)) for each in streams], axis=1)
    for_blocks, for_tokens = torch.from_numpy(noise).float().clamp_min(1e-30).to(probs.device)
    block = (blocks.sum(-1) / for_blocks).argmax(-1)
    return block * side + (blocks[torch.arange(len(block), device=block.device), block] / for_tokens).argmax(-1)


def _nucleus_edge(probs: Float[Tensor, "lane vocabulary"], top_p: float) -> Float[Tensor, "lane 1"]:
    """The probability of the last token needed to reach `top_p`. A nucleus is usually small, so sort just a little."""
    count = 256
    while True:
        top = probs.topk(min(count, probs.shape[1])).values
        needed = (top.cumsum(-1) < top_p).sum(-1, keepdim=True)
        if count >= probs.shape[1] or bool((needed < count).all()):
            return top.gather(1, needed.clamp_max(top.shape[1] - 1))
        count *= 16
