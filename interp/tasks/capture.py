"""Capture activations, into memory or into a store."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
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
from interp.engine.chunks import missing_chunks
from interp.engine.engine import Engine
from interp.engine.memory import within_memory
from interp.engine.rows import Row
from interp.engine.trial import hooks_change_values
from interp.errors import InterpError, InterpWarning
from interp.progress import progress_bar
from interp.storage.fingerprint import weights_fingerprint
from interp.storage.sharing import SharedWork
from interp.storage.shelf import Shelf
from interp.storage.tensorfile import PathLike
from interp.tasks.reading import Reader
from interp.text.encoding import Encoded
from interp.text.pieces import token_pieces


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
    shard: str | None,
    progress: bool,
) -> dict[str, Activations]:
    """Read the selected tokens of each row at each site's layers. See `Model.capture`."""
    if pool not in ("last", "mean", None):
        raise InterpError(f"Unknown pooling {pool!r}. Use 'last', 'mean', or None for every selected token.")
    if shard is not None and store is None:
        raise InterpError("A shard of a capture needs a store, for all the shards to write to.")
    requests = []
    for index, (row, at) in enumerate(zip(engine.rows(encoded), selected, strict=True)):
        at = at[-1:] if pool == "last" else at
        needed = replace(engine.shortened(row, int(at[-1]) + 1), wanted_from=int(at[0]))
        requests.append(_Request(index, needed, at, pool == "mean"))
    keys = [request.key for request in requests]
    distinct = {key: requests[index] for index, key in reversed(list(enumerate(keys)))}
    shelves = _shelves(engine, requests, distinct, sites, store)
    missing = [any(key not in shelf for shelf in shelves.values()) for key in distinct]
    if store is not None and foreign_hooks(engine.backend.hf):
        _guard_store(engine.backend, writing=any(missing))
    engine.usage.tokens_given += sum(len(row.ids) for row in encoded)

    chunks = _chunks(engine, list(distinct.values()), missing, sum(map(len, sites.values())), shard)
    with engine.backend.session(), progress_bar(sum(missing), "Capturing", "row", enabled=progress) as bar:
        if store is None:
            for chunk in chunks:
                _compute(engine, chunk, sites, shelves, bar)
        else:
            _share(
                SharedWork(store, shard), chunks, shelves, lambda own: _compute(engine, own, sites, shelves, bar), bar
            )

    texts = np.array([_row_text(row, request.positions) for row, request in zip(encoded, requests, strict=True)])
    sizes = np.array([request.count for request in requests])
    return {
        site: Activations(*shelf.locate(keys), sizes, sites[site], pool is None, engine.backend.space.at(site), texts)
        for site, shelf in shelves.items()
    }


def _row_text(row: Encoded, positions: Int[np.ndarray, " selected"]) -> RowText:
    tokenizer, ids = row.template.tokenizer, row.ids[positions]
    return RowText(row.words, len(row.ids), partial(token_pieces, tokenizer, ids))


def _chunks(
    engine: Engine, requests: Sequence[_Request], missing: Sequence[bool], layers: int, shard: str | None
) -> list[list[_Request]]:
    rows, item_bytes = [request.row for request in requests], 4 * engine.backend.anatomy.width * layers
    sizes = [request.count * item_bytes for request in requests]
    chunks = missing_chunks(rows, sizes, missing, engine.full_budget, numbered=shard is not None)
    return [[requests[index] for index in chunk] for chunk in chunks]


def _share(
    work: SharedWork,
    chunks: Sequence[Sequence[_Request]],
    shelves: Mapping[str, Any],
    compute: Callable[[Sequence[_Request]], None],
    bar: Any,
) -> None:
    keys = [[request.key for request in chunk] for chunk in chunks]

    def is_done(unit: int) -> bool:
        if done := all(shelf.holds(keys[unit]) for shelf in shelves.values()):
            bar.update(len(keys[unit]))
        return done

    first = next(iter(shelves.values()))
    work.complete([first.name_of(own) for own in keys], is_done, lambda unit: compute(chunks[unit]))


def _shelves(
    engine: Engine,
    requests: Sequence[_Request],
    keys: Collection[bytes],
    sites: Mapping[str, tuple[int, ...]],
    store: PathLike | None,
) -> Mapping[str, Shelf | _Memory]:
    if store is None:
        return {site: _Memory(requests, layers) for site, layers in sites.items()}
    if not engine.backend.has_weights:
        raise InterpError("A store is keyed by the model's weights, which are remote. Use acts.save(folder) instead.")
    weights = weights_fingerprint(engine.backend.hf)
    return {site: Shelf(store, weights, engine.backend.space.at(site), layers, keys) for site, layers in sites.items()}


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
    reader = within_memory(engine, partial(_read, engine, chunk, sites, bar, bar.n))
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


def _read(engine: Engine, chunk: Sequence[_Request], sites: Mapping[str, Sequence[int]], bar: Any, done: int) -> Reader:
    bar.update(done - bar.n)  # an attempt that ran out of memory may have moved it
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
