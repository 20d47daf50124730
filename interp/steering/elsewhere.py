"""Attach an intervention to a model that the user drives with another tool."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor

from interp.anatomy import Point
from interp.backends.choice import backend_for
from interp.backends.hooks import hook
from interp.backends.huggingface import HuggingFace
from interp.backends.nnsight import NNsight, read_envoy, write_envoy
from interp.backends.transformer_lens import TransformerLens
from interp.errors import InterpError
from interp.steering.intervention import Intervention


@contextmanager
def hooked(intervention: Intervention, model: Any) -> Iterator[None]:
    backend, points = _locate(intervention, model, HuggingFace)
    fired = set()

    def change(layer: int, hidden: Tensor) -> Tensor:
        fired.add(layer)
        return intervention.apply(hidden, layer)

    modules = {point: backend.hf.get_submodule(backend.module_path(point)) for point in points}
    with ExitStack() as hooks:
        for point, module in modules.items():
            hooks.enter_context(hook(module, partial(change, point.layer), before=point.site == "resid_pre"))
        yield
    if silent := sorted(set(intervention.layers) - fired):
        raise InterpError(
            f"{intervention} never fired at layer {silent[0]}: the model did not run that far in the block."
        )


def transformer_lens_hooks(intervention: Intervention, bridge: Any) -> list[tuple[str, Callable[..., Tensor]]]:
    backend, points = _locate(intervention, bridge, TransformerLens)

    def at(layer: int) -> Callable[..., Tensor]:
        return lambda hidden, hook: intervention.apply(hidden, layer)

    return [(backend.hook_name(point), at(point.layer)) for point in points]


def apply_in_trace(intervention: Intervention, model: Any) -> None:
    backend, points = _locate(intervention, model, NNsight)
    for point in sorted(points, key=lambda point: point.layer):
        envoy, before = backend.envoy(point), point.site == "resid_pre"
        write_envoy(envoy, before, intervention.apply(read_envoy(envoy, before), point.layer))


def _locate(intervention: Intervention, model: Any, kind: type[HuggingFace]) -> tuple[Any, list[Point]]:
    backend = backend_for(model)
    if not isinstance(backend, kind):
        raise InterpError(f"This needs a {kind.name} model, but got a {type(model).__name__}.")
    site = intervention.space.site
    intervention.require_fits(backend.space, backend.anatomy.depth, backend.anatomy.width_at(site))
    backend.anatomy.locate(site, intervention.layers)
    return backend, [Point(site, layer) for layer in intervention.layers]
