"""A change to activations, described apart from any model."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.activations import Activations
from interp.backends import operations
from interp.errors import InterpError
from interp.labels import as_numbers
from interp.space import Space, describe_layers
from interp.text.selectors import Tokens


@dataclass(frozen=True, repr=False, eq=False)
class Intervention:
    """What `Model.intervene` takes. Make one with a Direction's `add`, `ablate` or `clamp`, or with `interp.patch`.

    Attributes:
        operation: A function of the activations, a strength for each, and the layer's tensors.
        tensors: By layer, the operation's further arguments.
        strength: A number, or one for each row.
        tokens: Where it applies.
        counts: For a patch, how many tokens each source row has; 0 where it is pooled, and fits any number.
    """

    operation: Callable[..., Tensor]
    tensors: Mapping[int, tuple[Tensor, ...]]
    space: Space
    strength: Any = 1.0
    tokens: Tokens = "all"
    counts: Int[np.ndarray, " row"] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        per_row = np.ndim(self.strength) > 0
        values = as_numbers(self.strength if per_row else [float(self.strength)], "the strength")
        object.__setattr__(self, "strength", values if per_row else float(values[0]))

    @property
    def layers(self) -> tuple[int, ...]:
        return tuple(self.tensors)

    @property
    def width(self) -> int:
        return self.tensors[self.layers[0]][-1].shape[-1]

    def strengths(self, rows: int) -> Float[np.ndarray, " row"]:
        if np.ndim(self.strength) and len(self.strength) != rows:
            raise InterpError(f"{self} has {len(self.strength)} strengths, but there are {rows} rows.")
        return np.broadcast_to(self.strength, rows)

    def require_fits(self, space: Space, depth: int, width: int | None) -> None:
        """Refuse a model in which these vectors would mean something else. `width` is the site's, if known."""
        if width is not None and width != self.width:
            raise InterpError(f"{self} has width {self.width}, but the model has width {width} there.")
        if difference := self.space.difference(space.at(self.space.site)):
            raise InterpError(
                f"{self} and the model are from {difference}. If you mean to, say so with direction.transplant(model)."
            )
        if not self.space.numbered:
            raise InterpError(
                f"{self} came from a bare array, so its layer is not known. Use direction.transplant(layers=[N])."
            )
        if max(self.layers) >= depth:
            raise InterpError(f"{self} is for layer {max(self.layers)}, but the model's layers are 0-{depth - 1}.")

    def apply(self, hidden: Float[Tensor, "*batch d"], layer: int) -> Float[Tensor, "*batch d"]:
        """The intervention as a plain function of one layer's `[row, token, d]`, for hooks of your own."""
        if self.tokens != "all" or self.counts is not None:
            raise InterpError(
                "Outside `model.intervene`, an intervention applies to all tokens: another tool's hook cannot tell "
                "which tokens a cached or padded pass holds. Wrap the model with interp.wrap to select or patch."
            )
        if layer not in self.tensors or hidden.shape[-1] != self.width:
            raise InterpError(
                f"{self} has width {self.width}, and cannot apply to width {hidden.shape[-1]} at layer {layer}."
            )
        flat = hidden.reshape(-1, self.width)
        strengths = torch.tensor(self.strengths(len(hidden)).repeat(len(flat) // len(hidden)), dtype=torch.float32)
        arguments = [strengths[:, None], *self.tensors[layer]]
        return operations.edit(self.operation, torch.arange(len(flat)), arguments, flat).reshape(hidden.shape)

    def hook(self, hf_model: Any) -> AbstractContextManager[None]:
        """`with intervention.hook(hf_model):` steers a bare Hugging Face model, in `forward` and `generate` alike."""
        from interp.steering.elsewhere import hooked

        return hooked(self, hf_model)

    def transformer_lens_hooks(self, bridge: Any) -> list[tuple[str, Callable[..., Tensor]]]:
        """The `fwd_hooks` of a TransformerBridge's `run_with_hooks` or `hooks`."""
        from interp.steering.elsewhere import transformer_lens_hooks

        return transformer_lens_hooks(self, bridge)

    def apply_in_trace(self, nnsight_model: Any) -> None:
        """Call this inside `with nnsight_model.trace(...)`, before reading any later module."""
        from interp.steering.elsewhere import apply_in_trace

        apply_in_trace(self, nnsight_model)

    def __repr__(self) -> str:
        strength = "a strength per row" if np.ndim(self.strength) else f"{self.strength:g}"
        return f"Intervention({self.operation.__name__} {strength}, {self.space.site} {describe_layers(self.layers)})"


def patch(source: Activations, tokens: Tokens = None, *, strength: Any = 1.0) -> Intervention:
    """Replace activations with those of another run, at the source's site and layers.

    Args:
        source: One row for each input row, or one for all. A pooled row's vector replaces every selected token; a
            ragged row's vectors replace as many selected tokens, in order.
        tokens: By default the last token for a pooled source, and the whole input for a ragged one.
        strength: How far to move from the original to the source: 0 to 1, for all rows or for each.
    """
    if not isinstance(source, Activations):
        raise InterpError("Patch from Activations, as `capture` or `Activations.from_arrays` gives them.")
    tensors = {layer: (source.layer(layer).flat[:, 0].clone(),) for layer in source.layers}
    tokens = ("all" if source.ragged else "last") if tokens is None else tokens
    counts = source.counts if source.ragged else np.zeros_like(source.counts)
    return Intervention(operations.patch, tensors, source.space, strength, tokens, counts=counts)
