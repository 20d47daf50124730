"""What every back end does: run one forward pass, editing and reading at given points."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property

import torch
from torch import nn

from interp.anatomy import Anatomy, NoSuchSite
from interp.backends.borrowing import BorrowedModel
from interp.backends.hooks import Visitor
from interp.backends.passes import Attention, Output, Pass
from interp.backends.sublayers.norms import find_writing_norms
from interp.backends.sublayers.parts import PARTS, Sublayers
from interp.backends.sublayers.projections import PROJECTED, Projection, Projections, find_projections
from interp.backends.sublayers.recording import record
from interp.backends.sublayers.search import find_sublayers
from interp.backends.sublayers.working import working_modules
from interp.change import Change, WritingNorm
from interp.errors import InterpError, listing
from interp.identity.coordinates import space_of
from interp.point import INPUT, Point
from interp.space import NAMED_SITES, Layers, Placed, Space, choose_layers, describe_layers, require_fits

_CACHE_NAMES = ("past_key_values", "cache_params", "cache", "state")


class Backend(BorrowedModel, ABC):
    """A Hugging Face model, its sites, and a library's way of hooking them.

    Attributes:
        remote: Whether nnsight runs the passes elsewhere, or the name of the place.
        accepts: The names of the arguments of the model's `forward`.
    """

    name: str
    remote: bool | str = False

    def __init__(self, hf: nn.Module) -> None:
        self.anatomy = Anatomy.of(hf)  # first, since it refuses what is not a language model
        super().__init__(hf)
        unwrapped = getattr(hf, "get_base_model", lambda: hf)()
        self.accepts = set(inspect.signature(type(unwrapped).forward).parameters)
        self._space = space_of(hf)

    @property
    def has_weights(self) -> bool:
        """`False` for the shell of a model that nnsight runs remotely."""
        return not self.remote or self._space.signature is not None

    @property
    def cache_name(self) -> str:
        """What the model calls its cached state, in and out. Transformers has renamed it."""
        return next((name for name in _CACHE_NAMES if name in self.accepts), _CACHE_NAMES[0])

    @property
    def frame(self) -> str:
        """The coordinate frame of the stream, which only TransformerLens changes."""
        return "native"

    @property
    def space(self) -> Space:
        """The coordinates of the residual stream."""
        return replace(self._space, frame=self.frame, depth=self.anatomy.depth)

    @property
    def end_of_stream(self) -> Point:
        """The output of the last block that runs on text."""
        return Point("resid_post", self.anatomy.layers[-1])

    def block(self, layer: int) -> nn.Module:
        """The module of one layer."""
        return self.hf.get_submodule(f"{self.anatomy.blocks}.{layer}")

    def choose(self, site: str, layers: Layers) -> tuple[str, tuple[int, ...]]:
        """The model's name for a site, and the numbers of some layers: see `Anatomy.locate`.

        If only some blocks have the site, `"all"` layers are those that do.
        """
        try:
            name, chosen = self.anatomy.locate(site, layers)
        except NoSuchSite as error:
            raise InterpError(f"{error} {self._sites_at(error.layer)}") from None
        if name in (*PARTS, *PROJECTED) and isinstance(layers, str) and self.has_weights:
            with_site = tuple(layer for layer in chosen if self._has(Point(name, layer)))
            chosen = with_site or chosen
        return name, chosen

    def space_at(self, site: str, layers: Sequence[int]) -> Space:
        """The coordinates of a site. At `z` they include the number of heads, if the layers agree on it."""
        counts = {self.heads(layer) for layer in layers} if site == "z" else set()
        return replace(self.space.at(site), heads=counts.pop() if len(counts) == 1 else None)

    @property
    def is_checkpointed(self) -> bool:
        """Whether any block is set to run again in the backward pass."""
        return any(getattr(module, "gradient_checkpointing", False) for module in self.hf.modules())

    def has_heads(self, layer: int) -> bool:
        """Whether the layer has the site `z`."""
        return self._has(Point("z", layer))

    def heads(self, layer: int) -> int:
        """The number of query heads, which lie side by side in `z`."""
        heads = self.projection(Point("z", layer)).heads
        assert heads is not None
        return heads

    def heads_at(self, layer: int) -> tuple[int, int]:
        """The number of heads, and their width together."""
        return self.heads(layer), self.projection(Point("z", layer)).width

    def head_projection(self, layer: int) -> nn.Module:
        """The module whose input is `z`."""
        projection = self.projection(Point("z", layer))
        return self.block(layer).get_submodule(projection.module)

    def projection(self, point: Point) -> Projection:
        """The projection whose input is this point of `z` or `mlp_act`."""
        if not self.has_weights:
            raise InterpError(f"Finding {point.site} takes the model's weights, which are remote. Name 'PATH{INPUT}'.")
        (layer,) = choose_layers(point.layer, range(self.anatomy.depth))
        projection = self._projections[layer][point.site]
        if isinstance(projection, Projection):
            return projection
        reason = projection
        with_site = [other for other in self.anatomy.layers if self._has(Point(point.site, other))]
        raise InterpError(f"{point.site} is not defined at layer {layer}: {reason}. {suggest_layers(with_site)}.")

    def place(self, change: Change) -> Change:
        """The change, with its site and layers as this model has them."""
        placed = change.placed(self.choose, self.heads_at)
        if placed.has_vectors:
            return placed
        # Without vectors, it fits any coordinate frame.
        return replace(placed, space=replace(placed.space, frame=self.frame))

    def locate(self, vectors: Placed) -> list[Point]:
        """Where an intervention or a scorer applies in the model, provided that it belongs there."""
        site = vectors.space.site
        space = self.space
        depth = self.anatomy.depth
        require_fits(vectors, space, depth, self.anatomy.width_of(site))
        canonical, _ = self.choose(site, vectors.layers)
        if canonical != site:
            raise InterpError(f"Name the site of {vectors} from its block down: {canonical!r}.")
        points = [Point(site, layer) for layer in vectors.layers]
        require_fits(vectors, space, depth, self.width_at(points[0]))
        if site in PROJECTED:
            for point in points:
                self.projection(point)  # raises if the layer has none
        return points

    @cached_property
    def sublayers(self) -> list[Sublayers]:
        """The attention and the MLP of each block.

        Finding them takes a short pass, which must run before any hook of ours is on.
        """
        if not self.has_weights:
            raise InterpError(
                "Finding attn_out and mlp_out takes the model's weights, which are remote. Name a module."
            )
        with self.session():
            recordings = record(self.hf, self.anatomy, self.hook, self.device)
            return [find_sublayers(recording) for recording in recordings]

    def writing_norms(self) -> list[WritingNorm]:
        """The norms that write to the stream, with the gains that they have now.

        Like `sublayers`, this takes a pass that must run before any hook of ours is on.
        """
        sublayers = self.sublayers
        with self.session(), self.hooks.suspended():
            return find_writing_norms(self.hf, self.anatomy, sublayers, self.device)

    @cached_property
    def _projections(self) -> list[Projections]:
        """The projections of each block. Like `sublayers`, they are found by a pass."""
        try:
            sublayers = self.sublayers
            with self.session(), self.hooks.suspended():
                return find_projections(self.hf, self.anatomy, sublayers, self.device)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # an odd architecture has no such sites, and its other sites still work
            reason = f"the pass that finds it failed ({error})"
            return [dict.fromkeys(PROJECTED, reason) for _ in range(self.anatomy.depth)]

    def _has(self, point: Point) -> bool:
        """Whether the layer has a named site."""
        if point.site not in (*PARTS, *PROJECTED):
            return True
        if not self.has_weights or point.layer not in self.anatomy.layers:
            return False
        if point.site in PARTS:
            return point.site in self.sublayers[point.layer].parts
        return isinstance(self._projections[point.layer][point.site], Projection)

    def _sites_at(self, layer: int) -> str:
        """The advice for a user who named a site that the layer lacks."""
        named = [site for site in NAMED_SITES if self._has(Point(site, layer))]
        advice = f"Use one of {listing(named, len(named))}, a full module path, or a module of the block"
        if not self.has_weights:
            return f"{advice}."
        with self.session():
            modules = working_modules(self.hf, self.block(layer), self.device)
        return f"{advice}: {listing(modules, 20)}. For a module's input, add {INPUT!r}."

    @abstractmethod
    def attentions(self, *, gradients: bool = False) -> tuple[Attention, ...]:
        """The ways of running a packed pass that are safe to try, best first."""

    @abstractmethod
    def width_at(self, point: Point) -> int | None:
        """The width of a point's values, or `None` if only a remote pass could tell."""

    @abstractmethod
    def hook(self, point: Point, change: Visitor) -> AbstractContextManager[object]:
        """Inside, the value at a point passes through `change`."""

    @abstractmethod
    def run(self, request: Pass) -> Output:
        """Run one pass, inside a session unless it has gradients."""


def suggest_layers(with_site: Sequence[int]) -> str:
    """The way out of an error about a site that only these layers have."""
    if not with_site:
        return "Name a module instead"
    return f"The layers that have one are {describe_layers(with_site)}"
