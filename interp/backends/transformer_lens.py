"""The TransformerLens back end: reads and edits go through a TransformerBridge's hook points."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from interp.activations import Activations
from interp.backends.base import Pass
from interp.backends.huggingface import HuggingFace
from interp.errors import InterpError
from interp.point import Point
from interp.space import SITES, Layers, choose_layers


class TransformerLens(HuggingFace):
    name = "transformer-lens"

    def __init__(self, bridge: Any) -> None:
        super().__init__(bridge.original_model)
        self.bridge = bridge

    @property
    def frame(self) -> str:
        """Compatibility mode centres what LayerNorm models write to the residual stream, the embedding included."""
        if not getattr(self.bridge, "_weights_processed", False):
            return "native"
        rows = next(self.hf.get_input_embeddings().parameters())[:256].detach().float()
        return (
            "centred" if rows.mean(1).abs().max() < torch.finfo(self.dtype).eps ** 0.5 * rows.std() / 10 else "native"
        )

    def hook_name(self, point: Point) -> str:
        self.module_path(point)  # refuses sublayers that do not add up
        return point.transformer_lens

    def hook(self, point: Point, change: Callable[[Any], Any]) -> AbstractContextManager[Any]:
        if point.site not in SITES:
            return super().hook(point, change)
        return _hooked(self.bridge.get_hook_point(self.hook_name(point)), change)

    def _forward(self, request: Pass) -> tuple[Tensor, Any]:
        return self.bridge(request.ids, return_type="logits_and_cache", **{"use_cache": False, **request.options})


@contextmanager
def _hooked(hook_point: Any, change: Callable[[Any], Any]) -> Iterator[None]:
    """Removes only its own hook. The bridge's `hooks` would also search all hook points on every pass."""
    handle = hook_point.add_hook(lambda value, hook: change(value))
    try:
        yield
    finally:
        handle.hook.remove()
        hook_point.fwd_hooks.remove(handle)


def activations_from_cache(cache: Any, layers: Layers, site: str, mask: Any) -> Activations:
    """See `Activations.from_transformer_lens`."""
    backend = TransformerLens(cache.model)
    names = {layer: Point(site, layer).transformer_lens for layer in range(backend.anatomy.depth)}
    aliases = {
        layer: name if name in cache.cache_dict else f"blocks.{layer}.hook_{site}" for layer, name in names.items()
    }
    held = {layer: name for layer, name in aliases.items() if name in cache.cache_dict}
    if not held:
        raise InterpError(f"The cache holds no {site}: it has no entry such as {names[0]!r}.")
    chosen = choose_layers(layers, list(held), depth=backend.anatomy.depth)
    values = torch.stack([cache.cache_dict[held[layer]].detach().cpu() for layer in chosen], dim=-2)
    values = values if cache.has_batch_dim else values[None]
    if mask is None and len(values) > 1:
        raise InterpError("A cache does not say which tokens are padding. Pass mask=, [row, token], or mask='all'.")
    everything = mask is None or (isinstance(mask, str) and mask == "all")
    keep = torch.ones(values.shape[:2], dtype=torch.bool) if everything else torch.as_tensor(mask).bool().cpu()
    if keep.shape != values.shape[:2]:
        raise InterpError(f"The mask has shape {list(keep.shape)}, but the cache has {list(values.shape[:2])}.")
    acts = Activations.from_arrays([row[kept] for row, kept in zip(values, keep, strict=True)], layers=chosen)
    return replace(acts, space=backend.space.at(site))
