"""The default back end: plain PyTorch hooks on the stock Hugging Face model."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property, partial

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from interp.backends.base import Backend, suggest_layers
from interp.backends.blocks import Blocks, attending_in_blocks, takes_blocks
from interp.backends.hooks import Visitor, hook
from interp.backends.masks import Sight
from interp.backends.passes import Attention, Decoding, Output, Packed, Padded, Pass, Slotted
from interp.backends.shortcuts import count_extra_outputs, narrowing, skipping
from interp.backends.slotted import SlotAttention
from interp.backends.sublayers.parts import PARTS, Term, hook_sum
from interp.backends.sublayers.projections import PROJECTED
from interp.backends.taps import ODD_BATCH, Finished, Taps, never_ran, require_per_token
from interp.errors import InterpError, warn
from interp.point import Point
from interp.space import SITES


class HuggingFace(Backend):
    """Runs the model's own `forward`, with a hook at each point. The other back ends build on it."""

    name = "huggingface"

    def __init__(self, hf: nn.Module) -> None:
        super().__init__(hf)
        self._widths: dict[Point, int] = {}
        self._has_warned = False

    def run(self, request: Pass) -> Output:
        taps = Taps(request)
        self.prepare(taps.points)
        with ExitStack() as hooks, suppress(Finished):
            if request.first_layer:
                hooks.enter_context(skipping(self._blocks[: request.first_layer], self._extra_outputs))
            if request.vocabulary is not None:
                hooks.enter_context(narrowing(self.hf.get_output_embeddings(), request.vocabulary))
            for point in taps.points:
                hooks.enter_context(self.hook(point, partial(taps.visit, point)))
            if request.logits_at is not None:
                hooks.enter_context(hook(self.hf.get_output_embeddings(), taps.narrow, before=True))
            with self.arguments(request) as arguments:
                logits, taps.output.state = self._forward(request.ids, arguments)
            taps.output.logits = None if request.logits_at is None else logits[0]
        return taps.finish()

    def attentions(self, *, gradients: bool = False) -> tuple[Attention, ...]:
        first_block = self.hf.get_submodule(self.anatomy.blocks)[0]
        # A kernel that misreads a 4-D mask can take a GPU down, so only these two are ever given one.
        dense: tuple[Attention, ...] = ("dense",) if self.kernel in ("eager", "sdpa") else ()
        # A checkpointed layer runs again in the backward pass, by when it has its own kernel back.
        may_run_again = gradients and (bool(dense) or self.is_checkpointed)
        if takes_blocks(first_block) and not may_run_again:
            return ("blocks", *dense)
        return dense

    @contextmanager
    def arguments(self, request: Pass) -> Iterator[dict[str, object]]:
        """What the model's `forward` takes for this pass, besides the ids. Call it inside the block."""
        arguments: dict[str, object] = {"use_cache": request.stateful}
        if request.state is not None:
            arguments[self.cache_name] = request.state
        layout = request.layout
        lanes, queries = request.ids.shape

        if isinstance(layout, Padded):
            yield arguments | self._padded_arguments(layout, lanes, queries)
        elif isinstance(layout, Slotted):
            slots = SlotAttention(layout, self.anatomy, self.kernel)
            cache = slots if request.state is None else slots.within(request.state)
            arguments = {"use_cache": True, self.cache_name: cache}
            with attending_in_blocks(self.text_config):
                yield arguments | {"position_ids": slots.positions, "interp_blocks": slots}
        elif layout.attention == "blocks":
            blocks = Blocks(layout, queries, self.anatomy, self.kernel, self.device)
            with attending_in_blocks(self.text_config):
                yield arguments | {"position_ids": blocks.positions, "interp_blocks": blocks}
        else:
            yield arguments | self._dense_arguments(layout, queries)

    def _padded_arguments(self, layout: Padded, lanes: int, queries: int) -> dict[str, object]:
        """Lanes that are padded on the right need no argument at all."""
        arguments: dict[str, object] = {}
        if layout.real is not None:
            arguments["attention_mask"] = layout.real
            if "position_ids" in self.accepts:
                positions = (layout.real.cumsum(1) - 1).clamp_min(0)
                arguments["position_ids"] = positions[:, -queries:]
        if layout.start is not None:
            positions = torch.arange(layout.start, layout.start + queries, device=self.device)
            arguments["position_ids"] = positions.repeat(lanes, 1)
        return arguments

    def _dense_arguments(self, layout: Packed | Decoding, queries: int) -> dict[str, object]:
        """Positions, and a 4-D mask: one for each kind of layer, if the model takes several."""
        sight = Sight.of(layout, queries, self.device)
        masks = {}
        for kind, window in self.anatomy.windows.items():
            masks[kind] = sight.mask(kind, window, self.dtype)
        mask = masks if self.anatomy.masks_by_kind else masks.popitem()[1]
        return {"position_ids": sight.query_depth, "attention_mask": mask}

    def module_path(self, point: Point) -> str:
        """The one module whose output is the point, or whose input is: see `Point.is_input`."""
        path = self.anatomy.module_path(point)
        if point.site in PROJECTED:
            return f"{path}.{self.projection(point).module}"
        if point.site not in PARTS:
            return path
        terms = self._terms(point)
        module = self.sublayers[point.layer].module(point.site)
        if module is None:
            raise InterpError(
                f"At layer {point.layer}, {point.site} is {' + '.join(map(str, terms))}, and not one module's output. "
                f"With {self.name}, name a module; or use the default back end."
            )
        return f"{path}.{module}"

    def prepare(self, points: Iterable[Point]) -> None:
        """Find and check the modules. That may take a short pass, which must run before any hook of ours is on."""
        points = list(points)
        for point in points:
            if point.site in PARTS:
                self._terms(point)  # raises if the layer has none
            elif point.site in PROJECTED:
                self._widths[point] = self.projection(point).width
        unmeasured = [point for point in points if point.site not in SITES and point not in self._widths]
        if unmeasured and self.has_weights:
            self._measure_widths(unmeasured)

    def _measure_widths(self, unmeasured: Sequence[Point]) -> None:
        """Run a short pass, in which each of these modules must give one vector per token."""

        def measure(point: Point, value: object) -> Tensor:
            tensor = require_per_token(point.site, value, ODD_BATCH)
            self._widths[point] = tensor.numel() // math.prod(ODD_BATCH)
            return tensor

        with self.session(), ExitStack() as hooks:
            for point in unmeasured:
                hooks.enter_context(self.hook(point, partial(measure, point)))
            self.hf(input_ids=torch.ones(ODD_BATCH, dtype=torch.long, device=self.device), use_cache=False)
        for point in unmeasured:
            if point not in self._widths:
                raise never_ran(point)

    def width_at(self, point: Point) -> int | None:
        if point.site in SITES:
            return self.anatomy.width_of(point.site)
        self.prepare([point])
        return self._widths.get(point)

    def hook(self, point: Point, change: Visitor) -> AbstractContextManager[object]:
        anatomy = self.anatomy
        is_a_sum = point.site in PARTS and self.sublayers[point.layer].module(point.site) is None
        if is_a_sum:
            block = self.hf.get_submodule(anatomy.module_path(point))
            return hook_sum(block, self._terms(point), change)

        if point.site in ("resid_pre", "resid_post"):
            if anatomy.active_stream is not None:
                change = partial(_in_stream, anatomy.active_stream, change)
            elif anatomy.streams > 1:
                change = partial(_end_to_end, change)
        module = self.hf.get_submodule(self.module_path(point))
        return hook(module, change, before=point.is_input)

    @property
    def _blocks(self) -> list[nn.Module]:
        return list(self.hf.get_submodule(self.anatomy.blocks))

    @cached_property
    def _extra_outputs(self) -> list[int | None]:
        ids = torch.ones(1, 2, dtype=torch.long, device=self.device)
        return count_extra_outputs(self._blocks, lambda: self.hf(input_ids=ids, use_cache=False))

    def _forward(self, ids: Int[Tensor, "lane token"], arguments: dict[str, object]) -> tuple[Tensor, object]:
        """The logits, and the state that the model hands on."""
        result = self.hf(input_ids=ids, return_dict=True, **arguments)
        return result.logits, result.get(self.cache_name)

    def _terms(self, point: Point) -> Sequence[Term]:
        """The modules whose outputs add up to this point of `attn_out` or `mlp_out`."""
        block = self.sublayers[point.layer]
        if point.site not in block.parts:
            with_site = [layer for layer, other in enumerate(self.sublayers) if point.site in other.parts]
            raise InterpError(
                f"{point.site} is not defined at layer {point.layer}, where {block.equation}. "
                f"{suggest_layers(with_site)}."
            )
        if not block.additive and not self._has_warned:
            self._has_warned = True
            warn(f"In this model, attn_out and mlp_out are not simply added to the residual stream: {block.equation}.")
        return block.parts[point.site]


def _end_to_end(change: Callable[..., Tensor], streams: Tensor) -> Tensor:
    """Show `change` a token's several residual streams as one long vector."""
    return change(streams.flatten(2)).reshape(streams.shape)


def _in_stream(
    stream: int, change: Callable[..., Tensor], streams: Float[Tensor, "stream lane token d"]
) -> Float[Tensor, "stream lane token d"]:
    """Show `change` only the stream that the blocks compute on."""
    return streams.select_scatter(change(streams[stream]), 0, stream)
