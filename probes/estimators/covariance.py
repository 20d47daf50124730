"""The covariance probe."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from probes.estimators.pooling import PoolingProbe, Terms, Weights


@dataclass(repr=False, eq=False)
class CovarianceProbe(PoolingProbe):
    """A linear readout of (X L)^T (X R) / N, with L and R of size D x rank (Sarfati et al., arXiv 2607.08046).

    It sees how features vary together, which a mean cannot. The product is uncentred: since the tokens have been
    standardised, each projection has a learned offset, through which the probe sees their mean too. The logit is
    computed as an average over tokens of l^T W r, so no matrix is ever made for a row. For the other options see
    `PoolingProbe`.
    """

    rank: int = 64

    def _first_weights(self, width: int, outputs: int, generator: torch.Generator) -> dict[str, Tensor]:
        left, right = torch.randn(2, width, self.rank, generator=generator) / width**0.5
        offsets = {name: torch.ones(self.rank) for name in ("left_offset", "right_offset")}
        return {
            "left": left.clone(),
            "right": right.clone(),
            **offsets,
            "readout": torch.zeros(outputs, self.rank, self.rank),
        }

    def _terms(self, weights: Weights, z: Float[Tensor, "token d"]) -> Terms:
        left, right = z @ weights["left"] + weights["left_offset"], z @ weights["right"] + weights["right_offset"]
        value = (left @ weights["readout"] * right).sum(-1).T / left.shape[1]
        return z.new_zeros(len(z), 1), value[:, None]
