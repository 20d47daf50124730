"""What every back end does: run one forward pass, editing and reading at given points."""

import inspect
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from interp.anatomy import Anatomy
from interp.backends.foreign_hooks import foreign_hooks
from interp.backends.kernels import fast_linears, unplanned_attention
from interp.errors import InterpError
from interp.point import Point
from interp.space import Space
from interp.storage.fingerprint import adapter_state, glance, signature

_CACHE_NAMES = ("past_key_values", "cache_params", "cache")

Transform = Callable[[Tensor], Tensor]
"""A function of `[slot, d]`, where slots are a pass's tokens, lane after lane."""


@dataclass(frozen=True)
class Pass:
    """One forward pass. At a point, edits come before the read. Without `logits_at`, it stops at its last read."""

    ids: Int[Tensor, "lane token"]
    options: Mapping[str, Any] = field(default_factory=dict)
    """Further arguments of the model's `forward`."""
    edits: Mapping[Point, Sequence[Transform]] = field(default_factory=dict)
    reads: Mapping[Point, Transform] = field(default_factory=dict)
    logits_at: Int[Tensor, " wanted"] | None = None


@dataclass
class Output:
    reads: dict[Point, Tensor] = field(default_factory=dict)
    logits: Float[Tensor, "wanted vocabulary"] | None = None
    cache: Any = None


class Backend(ABC):
    """A Hugging Face model, and a library's way of hooking it."""

    name: str
    remote: bool | str = False

    def __init__(self, hf: nn.Module) -> None:
        self.hf: Any = hf
        self.anatomy = Anatomy.of(hf)
        self.accepts = set(inspect.signature(type(getattr(hf, "get_base_model", lambda: hf)()).forward).parameters)
        self._signature = signature(hf)
        self._identity = uuid.uuid4()  # a model loaded later may have the very same addresses
        self._lock = threading.RLock()
        self.in_session = False

    @property
    def device(self) -> torch.device:
        """Where inputs go. Weights that Accelerate has offloaded take theirs from the CPU."""
        device = next(self.hf.get_input_embeddings().parameters()).device
        return torch.device("cpu") if device.type == "meta" else device

    @property
    def dtype(self) -> torch.dtype:
        return next(self.hf.get_input_embeddings().parameters()).dtype

    @property
    def has_weights(self) -> bool:
        """`False` for the shell of a model that nnsight runs remotely."""
        return not self.remote or self._signature is not None

    @property
    def cache_name(self) -> str:
        """What the model calls its cached state, in and out. Transformers has renamed it."""
        return next((name for name in _CACHE_NAMES if name in self.accepts), _CACHE_NAMES[0])

    @property
    def frame(self) -> str:
        return "native"

    @property
    def space(self) -> Space:
        """The coordinates of the residual stream."""
        config = self.hf.config
        return Space(
            config.name_or_path or type(self.hf).__name__, "resid_post", self._signature, config.model_type, self.frame
        )

    def weights_state(self) -> Hashable:
        """Changes when the model is trained, cast, moved, hooked or given another adapter. It is cheap to compute."""
        versions = tuple((p.data_ptr(), p._version) for p in self.hf.parameters())
        return self._identity, versions, glance(self.hf), tuple(adapter_state(self.hf)), tuple(foreign_hooks(self.hf))

    def refuses_trees(self) -> str | None:
        """A reason not even to try a packed pass. A kernel that misreads a 4-D mask can take a GPU down."""
        kernel = self.hf.config.get_text_config(decoder=True)._attn_implementation
        return None if kernel in ("eager", "sdpa") else f"its attention kernel, {kernel}, takes no 4-D mask"

    @contextmanager
    def session(self) -> Iterator[None]:
        """Ready the model for inference, and afterwards put it back as it was found."""
        with self._lock:
            if self.in_session:
                yield
                return
            training = [module for module in self.hf.modules() if module.training]
            try:
                self.in_session = True
                for module in training:
                    module.training = False
                with torch.no_grad(), fast_linears(self.hf), unplanned_attention():
                    yield
            finally:
                self.in_session = False
                for module in training:
                    module.training = True

    @abstractmethod
    def width_at(self, point: Point) -> int | None:
        """`None` where only a remote pass could tell."""

    @abstractmethod
    def hook(self, point: Point, change: Callable[[Any], Any]) -> AbstractContextManager[Any]:
        """Inside, the value at a point passes through `change`."""

    @abstractmethod
    def run(self, request: Pass) -> Output:
        """Run one pass, inside a session."""


class Finished(BaseException):
    """Leaves a forward pass once everything is read. Not an `Exception`, so that no model code catches it."""


class Taps:
    """The state of one pass's hooks, for back ends that hook with callbacks."""

    def __init__(self, request: Pass) -> None:
        self.request = request
        self.output = Output()
        self._visited: set[Point] = set()

    @property
    def points(self) -> list[Point]:
        return list(dict.fromkeys([*self.request.edits, *self.request.reads]))

    def visit(self, point: Point, value: Any) -> Tensor:
        """Edit and read the value at a point, and return what the model should go on with."""
        require_per_token(point.site, value, tuple(self.request.ids.shape))
        self._visited.add(point)
        hidden = value.reshape(self.request.ids.numel(), -1)
        for edit in self.request.edits.get(point, ()):
            hidden = edit(hidden)
        if point in self.request.reads:
            self.output.reads[point] = self.request.reads[point](hidden)
            if self.request.logits_at is None and len(self.output.reads) == len(self.request.reads):
                raise Finished
        return hidden.reshape(value.shape) if point in self.request.edits else value

    def narrow(self, hidden: Float[Tensor, "lane token d"]) -> Float[Tensor, "1 wanted d"]:
        """The output head's input, cut down to the slots whose logits are wanted."""
        assert self.request.logits_at is not None
        return hidden.flatten(0, 1)[self.request.logits_at.to(hidden.device)].unsqueeze(0)

    def finish(self) -> Output:
        """The output, provided that every hook on the way to it fired."""
        whole = self.request.logits_at is not None
        reached = max((point.layer for point in self.request.reads), default=0)
        for point in self.points:
            if point not in self._visited and (whole or point.layer < reached or point in self.request.reads):
                raise never_ran(point)
        return self.output


def never_ran(point: Point) -> InterpError:
    return InterpError(f"The site {point.site!r} at layer {point.layer} never ran in the forward pass.")


def require_per_token(site: str, value: Any, batch: tuple[int, ...]) -> None:
    """Refuse a value that is not laid out as `[lane, token, ...]` or `[slot, d]`."""
    shape = tuple(value.shape) if isinstance(value, Tensor) else ()
    if not (shape[0] == batch[0] * batch[1] if len(shape) == 2 else len(shape) > 2 and shape[:2] == batch):
        found = list(shape) if isinstance(value, Tensor) else type(value).__name__
        raise InterpError(
            f"The site {site!r} does not give one vector per token: for {list(batch)} tokens it gives {found}."
        )
