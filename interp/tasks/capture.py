"""Capture activations, into memory or into a store."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
import xxhash
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor

from interp.activations import Activations, InMemory, RowText, Source, require_finite, starts_of
from interp.backends.base import Backend
from interp.backends.foreign_hooks import foreign_hooks, is_steered
from interp.engine.engine import Engine
from interp.engine.rows import Row, common_prefix
from interp.engine.trial import hooks_change_values
from interp.errors import InterpError, InterpWarning
from interp.progress import progress_bar
from interp.storage.fingerprint import weights_fingerprint
from interp.storage.store import Shelf
from interp.storage.tensorfile import PathLike
from interp.tasks.reading import Reader
from interp.text.encoding import Encoded
from interp.text.pieces import token_pieces

_CHUNK_BYTES, _LARGEST_CHUNK_BYTES = 32 * 2**20, 2**30
_MOST_PASSES = 32  # in a chunk, so that a kill loses little


@dataclass(frozen=True, slots=True)
class _Request:
    """One row, and what to read of it."""

    index: int
    row: Row
    positions: Int[np.ndarray, " selected"]
    mean: bool

    @property
    def count(self) -> int:
        return 1 if self.mean else len(self.positions)

    @property
    def key(self) -> bytes:
        header = np.array([self.mean, len(self.positions), *self.positions], dtype="<i8")
        return xxhash.xxh3_128_digest(header.tobytes() + self.row.sort_key)


class _Memory:
    """Stands in for a store's `Shelf` when there is no store."""

    def __init__(self, requests: Sequence[_Request], layers: tuple[int, ...]) -> None:
        self._layers = layers
        self._counts = np.array([request.count for request in requests])
        self._starts = starts_of(self._counts)
        self._values: Tensor | None = None
        self._rows: dict[bytes, list[int]] = {}
        for request in requests:
            self._rows.setdefault(request.key, []).append(request.index)

    def __contains__(self, key: bytes) -> bool:
        return False

    def add(self, keys: Sequence[bytes], counts: Sequence[int], values: Float[Tensor, "layer item d"]) -> None:
        if self._values is None:
            self._values = torch.empty(self._counts.sum(), len(self._layers), values.shape[2], dtype=torch.float32)
        for key, part in zip(keys, rearrange(values, "layer item d -> item layer d").split(list(counts)), strict=True):
            for start in self._starts[self._rows[key]]:
                self._values[start : start + len(part)] = part

    def locate(self, keys: Sequence[bytes]) -> tuple[Source, Int[np.ndarray, " row"]]:
        assert self._values is not None
        return InMemory(self._values, self._layers), self._starts


def capture(
    engine: Engine,
    encoded: Sequence[Encoded],
    selected: Sequence[Int[np.ndarray, " _"]],
    sites: Mapping[str, tuple[int, ...]],
    *,
    pool: str | None,
    store: PathLike | None,
    progress: bool,
) -> dict[str, Activations]:
    """Read the selected tokens of each row at each site's layers. See `Model.capture`."""
    if pool not in ("last", "mean", None):
        raise InterpError(f"Unknown pooling {pool!r}. Use 'last', 'mean', or None for every selected token.")
    requests = []
    for index, (row, at) in enumerate(zip(engine.rows(encoded), selected, strict=True)):
        at = at[-1:] if pool == "last" else at
        needed = replace(engine.shortened(row, int(at[-1]) + 1), wanted_from=int(at[0]))
        requests.append(_Request(index, needed, at, pool == "mean"))
    keys = [request.key for request in requests]
    shelves = _shelves(engine, requests, sites, store)
    missing = {
        key: requests[i] for i, key in reversed(list(enumerate(keys))) if any(key not in s for s in shelves.values())
    }
    if store is not None and foreign_hooks(engine.backend.hf):
        _guard_store(engine.backend, writing=bool(missing))
    engine.usage.tokens_given += sum(len(row.ids) for row in encoded)

    with engine.backend.session(), progress_bar(len(missing), "Capturing", "row", enabled=progress) as bar:
        item_bytes = 4 * engine.backend.anatomy.width * sum(map(len, sites.values()))
        for chunk in _chunks(list(missing.values()), item_bytes, engine.budget):
            _compute(engine, chunk, sites, shelves, bar)

    texts = np.array([_row_text(row, request.positions) for row, request in zip(encoded, requests, strict=True)])
    sizes = np.array([request.count for request in requests])
    return {
        site: Activations(*shelf.locate(keys), sizes, sites[site], pool is None, engine.backend.space.at(site), texts)
        for site, shelf in shelves.items()
    }


def _row_text(row: Encoded, positions: Int[np.ndarray, " selected"]) -> RowText:
    tokenizer, ids = row.template.tokenizer, row.ids[positions]
    return RowText(row.words, len(row.ids), partial(token_pieces, tokenizer, ids))


def _shelves(
    engine: Engine, requests: Sequence[_Request], sites: Mapping[str, tuple[int, ...]], store: PathLike | None
) -> Mapping[str, Shelf | _Memory]:
    if store is None:
        return {site: _Memory(requests, layers) for site, layers in sites.items()}
    if not engine.backend.has_weights:
        raise InterpError("A store is keyed by the model's weights, which are remote. Use acts.save(folder) instead.")
    weights = weights_fingerprint(engine.backend.hf)
    return {site: Shelf(store, weights, site, layers) for site, layers in sites.items()}


def _guard_store(backend: Backend, *, writing: bool) -> None:
    """Values that someone's hooks have changed must not be filed as the model's own."""
    if is_steered(backend.hf) or (writing and hooks_change_values(backend)):
        raise InterpError(
            "Hooks on the model change its activations, and a store cannot tell such values from plain ones. "
            "Steer with `model.intervene`, or capture without a store."
        )
    if not writing:
        message = "The model has hooks of your own. These rows came from the store, so the hooks had no effect on them."
        warnings.warn(message, InterpWarning, stacklevel=4)


def _compute(
    engine: Engine,
    chunk: Sequence[_Request],
    sites: Mapping[str, Sequence[int]],
    shelves: Mapping[str, Shelf | _Memory],
    bar: Any,
) -> None:
    reader = _read(engine, chunk, sites, bar)
    counts = [request.count for request in chunk]
    owners = np.repeat([request.index for request in chunk], counts)
    try:
        for site, layers in sites.items():
            require_finite(rearrange(reader.values(site), "layer item d -> item layer d"), owners, layers)
    except InterpError:
        if len(chunk) == 1:
            raise
        # Zero times NaN is NaN, so no mask keeps one row's overflow from the rest of its pack. Halving finds the row.
        del reader
        bar.update(-len(chunk))
        ordered = sorted(chunk, key=lambda request: request.index)
        for half in (ordered[: len(chunk) // 2], ordered[len(chunk) // 2 :]):
            _compute(engine, half, sites, shelves, bar)
        return
    for site, shelf in shelves.items():
        shelf.add([request.key for request in chunk], counts, reader.values(site))


def _read(engine: Engine, chunk: Sequence[_Request], sites: Mapping[str, Sequence[int]], bar: Any) -> Reader:
    job = engine.prepare([request.row for request in chunk])
    nodes = np.concatenate([path[request.positions] for path, request in zip(job.paths, chunk, strict=True)])
    mean = chunk[0].mean
    items = np.repeat(np.arange(len(chunk)), [len(r.positions) for r in chunk]) if mean else np.arange(len(nodes))
    reader = Reader(sites, nodes, items, mean=mean)
    last_nodes = job.last_nodes
    for step in job.steps:
        reader.keep(engine.run(step, reader.reads(step)).reads)
        bar.update(len(step.computes(last_nodes)))
    return reader


def _chunks(requests: list[_Request], item_bytes: int, budget: int) -> Iterator[list[_Request]]:
    """Cut the sorted rows into units of work, each of which becomes a shard.

    A prefix that spans a cut is computed on both sides, so a cut waits until that is a small share of the work,
    and until there is enough to fill a pass.
    """
    chunk: list[_Request] = []
    size = tokens = 0
    for request in sorted(requests, key=lambda request: request.row.sort_key):
        shared = common_prefix(chunk[-1].row.names, request.row.names) if chunk else 0
        full = size >= _CHUNK_BYTES or tokens >= _MOST_PASSES * budget
        if size >= _LARGEST_CHUNK_BYTES or (full and tokens >= max(budget, 16 * shared)):
            yield chunk
            chunk, size, tokens, shared = [], 0, 0, 0
        chunk.append(request)
        size += request.count * item_bytes
        tokens += len(request.row) - shared
    if chunk:
        yield chunk
