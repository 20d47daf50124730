"""Activations saved as a folder: an index of rows, and the shards that hold their values."""

import json
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import torch
import xxhash
from einops import rearrange

from interp.activations import Activations, RowText, starts_of
from interp.errors import InterpError
from interp.space import Space
from interp.storage.shards import Shard, Shards
from interp.storage.tensorfile import Format, PathLike, raw_bytes

INDEX = Format("activations", 1)
INDEX_NAME = "activations.safetensors"


def save_activations(acts: Activations, folder: PathLike) -> None:
    """Shards that already lie inside `folder`, as a store's there do, are referred to rather than copied."""
    root = Path(folder).resolve()
    source, starts = acts.source, acts.starts
    if not isinstance(source, Shards) or not all(s.file.path.resolve().is_relative_to(root) for s in source.shards):
        shards = []
        for batch in acts.batches():
            values = rearrange(batch.flat, "item layer d -> layer item d").contiguous()
            name = xxhash.xxh3_128(f"{acts.layers} {values.shape}".encode())  # saving again leaves no second copy
            name.update(raw_bytes(values))
            shards.append(
                Shard.write(root / "shards" / f"{name.hexdigest()}.safetensors", values, acts.layers, acts.space)
            )
        source, starts = Shards(shards), starts_of(acts.counts)
    tensors = {"starts": torch.tensor(starts.copy()), "counts": torch.tensor(acts.counts.copy())}
    if acts.row_texts is not None:  # as a tensor, since a safetensors header holds 100 MB at most
        texts = json.dumps([[row.text, row.length, acts.tokens(index)] for index, row in enumerate(acts.row_texts)])
        tensors["texts"] = torch.frombuffer(bytearray(texts.encode()), dtype=torch.uint8)
    names = [shard.file.path.resolve().relative_to(root).as_posix() for shard in source.shards]
    info = {"layers": acts.layers, "ragged": acts.ragged, "space": asdict(acts.space), "shards": names}
    INDEX.write(root / INDEX_NAME, tensors, info)


def load_activations(folder: PathLike) -> Activations:
    root = Path(folder).resolve()
    file = INDEX.open(root / INDEX_NAME)
    with file.interpreting():
        paths = [(root / name).resolve() for name in file.info["shards"]]
        if not all(path.is_relative_to(root) for path in paths):
            raise InterpError(f"{file.path} refers to a file outside its folder.")
        texts = None
        if "texts" in file.names:
            rows = json.loads(file.tensor("texts").numpy().tobytes())
            texts = np.array([RowText(text, length, partial(list, tokens)) for text, length, tokens in rows])
        acts = Activations(
            Shards([Shard(path) for path in paths]),
            file.tensor("starts").numpy().copy(),
            file.tensor("counts").numpy().copy(),
            tuple(file.info["layers"]),
            file.info["ragged"],
            Space(**file.info["space"]),
            texts,
        )
        _require_consistent(acts)
    return acts


def _require_consistent(acts: Activations) -> None:
    assert isinstance(acts.source, Shards)
    shards, starts, counts = acts.source.shards, acts.starts, acts.counts
    items = sum(shard.items for shard in shards)
    if any(shard.width != acts.width or not shard.layers.issuperset(acts.layers) for shard in shards):
        raise ValueError("its shards have other layers or widths than it says")
    whole = starts.dtype.kind == counts.dtype.kind == "i" and starts.shape == counts.shape == (len(starts),)
    if not whole or starts.min() < 0 or counts.min() < 1 or (counts > items - starts).any():
        raise ValueError("its rows lie outside its shards")
    if (not acts.ragged and counts.max() > 1) or len(acts.texts or starts) != len(starts):
        raise ValueError("its rows, counts and texts do not agree")
