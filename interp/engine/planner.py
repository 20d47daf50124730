"""Merge rows into prefix trees, and cut the trees into forward passes.

A tree's nodes are numbered in depth-first order. Two facts follow, and the engine rests on both:

- Node `a` is an ancestor of `b`, or `b` itself, exactly when `a <= b < end[a]`. That is the attention mask.
- In any run of consecutive nodes, every ancestor outside the run is an ancestor of the run's first node. So one
  path of keys and values is all that a pack needs from the packs before it.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from jaxtyping import Float, Int

from interp.engine.rows import Past, Row, common_prefix

CACHED = -1
"""In a row's path, a token that cached state supplies."""

_SLOTS_PER_TOKEN = 16  # cached tokens that a pass may hold for each token of its budget


@dataclass(frozen=True)
class Tree:
    """A trie of rows, hanging from the first `cached` tokens of `past`."""

    ids: Int[np.ndarray, " node"]
    doses: Float[np.ndarray, "node intervention 2"]
    depth: Int[np.ndarray, " node"]
    end: Int[np.ndarray, " node"]
    paths: dict[int, Int[np.ndarray, " _"]]
    """For each row, the node of each of its tokens."""
    past: Past | None
    cached: int

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class Pack:
    """Consecutive nodes of one tree, run as one sequence."""

    tree: Tree
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Plan:
    """Forward passes in order, each a batch of packs. Nodes are numbered in that order, across all trees."""

    passes: list[list[Pack]]
    paths: dict[int, Int[np.ndarray, " _"]]
    padded: bool
    """Every pack is a whole row, so the model's own causal mask and positions are already right."""

    @property
    def tokens(self) -> int:
        """The tokens that will be computed, padding included."""
        return sum(len(packs) * max(map(len, packs)) for packs in self.passes)


def plan_tree(rows: Sequence[Row], budget: int) -> Plan:
    """Compute each distinct prefix once, and nothing that cached state supplies."""
    groups = defaultdict(list)
    for index, row in enumerate(rows):
        cached = min(common_prefix(row.past.names, row.names), row.wanted_from) if row.past else 0
        groups[id(row.past) if cached else None, cached].append(index)
    trees = [_grow(rows, members, cached) for (_, cached), members in groups.items()]
    return _schedule(trees, budget, padded=False)


def plan_padded(rows: Sequence[Row], budget: int) -> Plan:
    """Run rows whole, sorted by length and padded on the right. A row that begins another one rides along."""
    order = sorted(range(len(rows)), key=lambda index: rows[index].sort_key)
    chains = [order[:1]]
    for previous, index in pairwise(order):
        if common_prefix(rows[previous].names, rows[index].names) == len(rows[previous]):
            chains[-1].append(index)
        else:
            chains.append([index])
    return _schedule([_grow(rows, members, 0) for members in chains], budget, padded=True)


def _grow(rows: Sequence[Row], members: list[int], cached: int) -> Tree:
    """In sorted order, each row adds just the tokens after those it shares with the row before."""
    ids, doses, depth, closed = [], [], [], []
    paths = {}
    size = 0
    path, names = np.full(cached, CACHED), rows[members[0]].names[:cached]
    for index in sorted(members, key=lambda index: rows[index].sort_key):
        row = rows[index]
        shared = common_prefix(names, row.names)
        closed.append((path[shared:], size))
        ids.append(row.ids[shared:])
        doses.append(row.doses[shared:-1])
        depth.append(np.arange(shared, len(row)))
        path = paths[index] = np.concatenate([path[:shared], size + np.arange(len(row) - shared)])
        names = row.names
        size += len(row) - shared
    end = np.full(size, size)
    for nodes, first_outside in closed:
        end[nodes] = first_outside
    past = rows[members[0]].past if cached else None
    return Tree(np.concatenate(ids), np.concatenate(doses), np.concatenate(depth), end, paths, past, cached)


def _schedule(trees: list[Tree], budget: int, *, padded: bool) -> Plan:
    """Cut large trees into even packs, and batch small ones side by side."""
    passes: list[list[Pack]] = []
    batch: list[Pack] = []
    paths: dict[int, np.ndarray] = {}
    first = 0
    for tree in sorted(trees, key=len, reverse=True):
        paths |= {row: np.where(path == CACHED, CACHED, path + first) for row, path in tree.paths.items()}
        first += len(tree)
        if len(tree) > budget and not padded:
            cuts = np.linspace(0, len(tree), -(-len(tree) // budget) + 1).round().astype(int).tolist()
            passes += [[Pack(tree, start, stop)] for start, stop in pairwise(cuts)]
            continue
        if not batch or not _has_room(batch, tree, budget):
            batch = []
            passes.append(batch)
        batch.append(Pack(tree, 0, len(tree)))
    return Plan(passes, paths, padded)


def _has_room(batch: list[Pack], tree: Tree, budget: int) -> bool:
    lanes = len(batch) + 1
    cached = max(tree.cached, *(pack.tree.cached for pack in batch))
    return lanes * len(batch[0]) <= budget and lanes * cached <= _SLOTS_PER_TOKEN * budget
