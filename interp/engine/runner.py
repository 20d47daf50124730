"""Turn a plan into the inputs of forward passes, carrying shared prefixes from one pack to the next."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor

from interp.backends.base import Backend
from interp.engine.cache import Lanes
from interp.engine.masks import attention_mask
from interp.engine.planner import Pack, Plan
from interp.engine.rows import KeysAndValues

_NEVER = 2**30  # a node number beyond any tree


@dataclass(frozen=True)
class _Prefix:
    """What a pack attends to before its own nodes: its tree's cached tokens, then the ancestors of its first node."""

    states: Mapping[int, KeysAndValues]
    cached: int
    nodes: Int[np.ndarray, " ancestor"]

    def __len__(self) -> int:
        return self.cached + len(self.nodes)


@dataclass
class Step:
    """One forward pass of a plan. It computes the nodes from `first` up to `stop`."""

    ids: Int[Tensor, "lane token"]
    doses: Float[np.ndarray, "slot intervention 2"]
    options: dict[str, Any] = field(default_factory=dict)
    first: int = 0
    node_slots: Int[np.ndarray, " node"] = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    packs: list[Pack] = field(default_factory=list)
    prefixes: list[_Prefix] = field(default_factory=list)

    @property
    def stop(self) -> int:
        return self.first + len(self.node_slots)

    def computes(self, nodes: Int[np.ndarray, " wanted"]) -> Int[np.ndarray, " _"]:
        """Which of `nodes`, by index, this pass computes."""
        return np.flatnonzero((nodes >= self.first) & (nodes < self.stop))

    def slots(self, nodes: Int[np.ndarray, " wanted"]) -> Int[Tensor, " wanted"]:
        """Where these nodes lie in the pass, counting lane after lane."""
        return torch.from_numpy(self.node_slots[nodes - self.first])

    def states_through(self, node: int) -> Mapping[int, KeysAndValues]:
        """After the pass: the keys and values of a node and of everything before it in its rows."""
        lane, offset = divmod(int(self.node_slots[node - self.first]), self.ids.shape[1])
        local = self.packs[lane].start + offset
        return self._path(lane, through=local, above=local).states

    def _path(self, lane: int, *, through: int, above: int) -> _Prefix:
        """The lane's nodes, up to node `through`, whose subtree holds node `above`."""
        pack, prefix = self.packs[lane], self.prefixes[lane]
        (cache,) = (option for option in self.options.values() if isinstance(option, Lanes))
        own = np.arange(pack.start, through + 1)
        nodes = np.concatenate([prefix.nodes, own])
        slots = np.concatenate([np.arange(prefix.cached, len(prefix)), cache.get_seq_length() + own - pack.start])
        on_path = pack.tree.end[nodes] > above
        states = cache.take(lane, np.concatenate([np.arange(prefix.cached), slots[on_path]]))
        return _Prefix(states, prefix.cached, nodes[on_path])


def steps(plan: Plan, backend: Backend, *, keep_states: bool = False) -> Iterator[Step]:
    """The plan's passes, in order. Each must be run before the next is asked for."""
    first = 0
    carried: _Prefix | None = None
    for packs in plan.passes:
        width = max(map(len, packs))
        # Padding repeats a lane's last token: it is causally invisible, and unlike a pad token is known to be finite.
        nodes = [np.minimum(pack.start + np.arange(width), pack.stop - 1) for pack in packs]
        ids = np.stack([pack.tree.ids[lane] for pack, lane in zip(packs, nodes, strict=True)])
        doses = np.concatenate([pack.tree.doses[lane] for pack, lane in zip(packs, nodes, strict=True)])
        slots = np.concatenate([lane * width + np.arange(len(pack)) for lane, pack in enumerate(packs)])
        step = Step(torch.from_numpy(ids).to(backend.device), doses, first=first, node_slots=slots, packs=packs)
        goes_on = packs[0].stop < len(packs[0].tree)
        if not plan.padded:
            step.prefixes = [carried] if packs[0].start and carried is not None else [_root(pack) for pack in packs]
            step.options = _tree_options(step, backend, with_cache=keep_states or goes_on)
        yield step
        carried = step._path(0, through=packs[0].stop - 1, above=packs[0].stop) if goes_on else None
        first = step.stop


def _root(pack: Pack) -> _Prefix:
    return _Prefix(pack.tree.past.states if pack.tree.past else {}, pack.tree.cached, np.empty(0, dtype=np.int64))


def _tree_options(step: Step, backend: Backend, *, with_cache: bool) -> dict[str, Any]:
    """Positions, the ancestors-only mask and the cache. Each slot is described by its node, subtree end and depth."""
    lanes, width = step.ids.shape
    lengths = [len(prefix) for prefix in step.prefixes]
    before = max(lengths)
    # A slot that nothing fills is a leaf of its own, so a padding query sees itself and no real query sees it.
    node = np.tile(_NEVER + np.arange(before + width), (lanes, 1))
    end, depth = node + 1, np.zeros_like(node)
    for lane, (pack, prefix) in enumerate(zip(step.packs, step.prefixes, strict=True)):
        cached = slice(prefix.cached)
        node[lane, cached], end[lane, cached], depth[lane, cached] = -1, _NEVER, np.arange(prefix.cached)
        slots = np.r_[prefix.cached : len(prefix), before : before + len(pack)]
        nodes = np.r_[prefix.nodes, pack.start : pack.stop]
        node[lane, slots], end[lane, slots], depth[lane, slots] = nodes, pack.tree.end[nodes], pack.tree.depth[nodes]

    key, key_end, positions = torch.from_numpy(np.stack([node, end, depth])).to(backend.device)
    query = rearrange(key[:, before:], "lane query -> lane query 1")
    visible = (key[:, None] <= query) & (query < key_end[:, None])
    options: dict[str, Any] = {
        "position_ids": positions[:, before:],
        "attention_mask": attention_mask(visible, positions, backend.anatomy, backend.dtype),
    }
    if with_cache or before:
        options |= {backend.cache_name: Lanes([p.states for p in step.prefixes], lengths, width), "use_cache": True}
    return options
