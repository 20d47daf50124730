"""Erase a concept from activations."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from einops import einsum
from jaxtyping import Float
from torch import Tensor

from directions.direction import Direction
from directions.placement import require_same_space, warn_unless_chosen
from interp import Activations, InterpError, Intervention, Labels, Layers, Space, Tokens, checked
from interp.kit import (
    ActivationsLike,
    Examples,
    Strength,
    as_activations,
    choose_layers,
    describe_layers,
    operations,
    with_vectors,
)

_ROUNDING = 1e-9  # a whitened covariance with the concept that is below this is none


@checked
@dataclass(frozen=True, repr=False, eq=False)
class Eraser:
    """The map x - (x - center) read^T write at each layer. Call it on activations or on a direction.

    Attributes:
        read: The vectors along which a concept is measured.
        write: The vectors along which that much is taken away.
        center: The point that is left as it is.
        layers: The layer of each of those.
        space: The model and the site that they belong to.
    """

    read: Float[Tensor, "layer rank d"]
    write: Float[Tensor, "layer rank d"]
    center: Float[Tensor, "layer d"]
    layers: tuple[int, ...]
    space: Space
    _chosen: bool = field(default=False, kw_only=True)

    @property
    def width(self) -> int:
        """The number of dimensions of a vector."""
        return self.center.shape[1]

    def at(self, layers: Layers) -> "Eraser":
        """The eraser at one layer, or at several."""
        chosen = choose_layers(layers, self.layers)
        index = [self.layers.index(layer) for layer in chosen]
        return Eraser(self.read[index], self.write[index], self.center[index], chosen, self.space, _chosen=True)

    def __call__(self, x: Direction | ActivationsLike) -> Any:
        """What is left of `x` at the eraser's layers: a direction of a direction, or else activations."""
        return self._map(x, keep_rest=True)

    def removed(self, x: Direction | ActivationsLike) -> Any:
        """What is taken out of `x`."""
        return self._map(x, keep_rest=False)

    def ablate(self, strength: Strength = 1.0, *, tokens: Tokens = "all") -> Intervention:
        """The intervention that erases inside a model, or moves the fraction `strength` of the way."""
        warn_unless_chosen("ablate(...)", self.layers, self._chosen)
        tensors = {}
        for index, layer in enumerate(self.layers):
            tensors[layer] = (self.read[index], self.write[index], self.center[index])
        return Intervention(operations.erase, tensors, self.space, strength, tokens)

    def __repr__(self) -> str:
        return f"Eraser(rank {self.read.shape[1]} of {self.width}, {self.space.site} {describe_layers(self.layers)})"

    def _map(self, x: Direction | ActivationsLike, *, keep_rest: bool) -> Direction | Activations:
        if isinstance(x, Direction):
            return self._map_direction(x, keep_rest=keep_rest)
        acts = as_activations(x)
        require_same_space(self, acts)
        acts = acts.layer(self.layers)
        vectors = acts.flat
        erased = self._erased_part(vectors - self.center)
        return with_vectors(acts, vectors - erased if keep_rest else erased)

    def _map_direction(self, direction: Direction, *, keep_rest: bool) -> Direction:
        """A direction is a difference of two points, in which the center cancels."""
        require_same_space(self, direction)
        vectors = direction.at(self.layers).vectors
        erased = self._erased_part(vectors[None])[0]
        side = "outside" if keep_rest else "within"
        return Direction(
            vectors - erased if keep_rest else erased,
            self.layers,
            direction.space,
            sign=direction.sign,
            origin=f"({direction.origin}) {side} a subspace of rank {self.read.shape[1]}",
        )

    def _erased_part(self, offsets: Float[Tensor, "n layer d"]) -> Float[Tensor, "n layer d"]:
        amounts = einsum(offsets, self.read, "n layer d, layer rank d -> n layer rank")
        return einsum(amounts, self.write, "n layer rank, layer rank d -> n layer d")


@checked
def leace(acts: ActivationsLike, labels: Labels, *, continuous: bool = False) -> Eraser:
    """The least change to activations after which no linear probe can predict the labels on these rows.

    This is LEACE (Belrose et al. 2023, arXiv 2306.03819), with the covariance shrunk as in their concept-erasure
    package. Labels are classes, unless `continuous` or some are fractions. Ragged rows are labelled and weighted as in
    `mean_difference`.
    """
    examples = Examples.of(as_activations(acts), labels)
    rows = examples.acts
    shares = torch.from_numpy(examples.weights / examples.weights.sum())
    concept = torch.from_numpy(examples.by_vector(_concept(examples, continuous)))
    concept = concept - shares @ concept

    reads = []
    writes = []
    centers = []
    for layer in rows.layers:
        x = rows.layer(layer).flat[:, 0].double()
        center = shares @ x
        read, write = _fit_layer(x - center, concept, shares)
        reads.append(read.float())
        writes.append(write.float())
        centers.append(center.float())
    return Eraser(torch.stack(reads), torch.stack(writes), torch.stack(centers), rows.layers, rows.space)


def _concept(examples: Examples, continuous: bool) -> Float[np.ndarray, "example column"]:
    """The labels as columns: a number over its deviation, or an indicator of each class but the first."""
    labels = examples.labels
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise InterpError(
            f"Only one class in labels: every row is {classes[0].item()!r}, so there is nothing to erase."
        )
    has_fractions = labels.dtype.kind == "f" and (classes != classes.round()).any()
    if continuous or has_fractions:
        examples.check()
        return (labels[:, None] / labels.std()).astype(np.float64)
    examples.check(codes)
    return np.eye(len(classes))[codes, 1:]


def _fit_layer(
    x: Float[Tensor, "vector d"], concept: Float[Tensor, "vector column"], shares: Float[Tensor, " vector"]
) -> tuple[Float[Tensor, "rank d"], Float[Tensor, "rank d"]]:
    """An eraser's `read` and `write`, from centred data: whiten, project out the concept, and undo the whitening."""
    weighted = x.T * shares
    root = _root_of_shrunk(weighted @ x, count=len(x))
    whitened_cross_covariance = torch.linalg.solve_triangular(root, weighted @ concept, upper=False)
    basis, strengths, _ = torch.linalg.svd(whitened_cross_covariance, full_matrices=False)
    basis = basis * (strengths > _ROUNDING)
    read = torch.linalg.solve_triangular(root.T, basis, upper=True)
    write = root @ basis
    return read.T, write.T


def _root_of_shrunk(covariance: Float[Tensor, "d d"], count: int) -> Float[Tensor, "d d"]:
    """The Cholesky factor of a covariance, shrunk towards a sphere as Bodnar et al. do (2014, arXiv 1308.2608)."""
    variance = covariance.diagonal().mean()
    sampling_error = covariance.trace().square() / count

    shrunk = covariance.clone()  # changed in place, since it takes 0.5 GB at width 8,192
    shrunk.diagonal().sub_(variance)  # how it departs from the sphere
    shrinkage = sampling_error / torch.linalg.matrix_norm(shrunk).square()
    shrunk.mul_(1 - shrinkage)
    shrunk.diagonal().add_(variance)

    root, failed = torch.linalg.cholesky_ex(shrunk)
    if failed:  # the data are a sphere already, or one point, and the formula overshoots
        return torch.eye(len(root), dtype=root.dtype) * (variance.sqrt() or 1.0)
    return root
