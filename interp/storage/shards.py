"""Shards: immutable files of activations with one tensor per layer, so that reading a layer reads no other."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.activations import starts_of
from interp.storage.tensorfile import Format

SHARD = Format("shard", 1, remedy="Delete that file and capture again; only its rows will be recomputed.")


class Shard:
    """One file of items. In a store, `keys` and `counts` say which row each run of items belongs to."""

    def __init__(self, path: Path) -> None:
        self.file = SHARD.open(path)
        with self.file.interpreting():
            self.layers = {int(layer) for layer in self.file.info["layers"]}
            self.items, self.width = int(self.file.info["items"]), int(self.file.info["width"])

    @classmethod
    def write(
        cls,
        path: Path,
        values: Float[Tensor, "layer item d"],
        layers: Sequence[int],
        keys: Sequence[bytes] = (),
        counts: Sequence[int] = (),
    ) -> "Shard":
        tensors = {f"layer.{layer}": part for layer, part in zip(layers, values, strict=True)}
        if keys:
            tensors |= {
                "keys": torch.tensor([list(key) for key in keys], dtype=torch.uint8),
                "counts": torch.tensor(counts),
            }
        SHARD.write(path, tensors, {"layers": list(layers), "items": values.shape[1], "width": values.shape[2]})
        return cls(path)

    def starts(self) -> dict[bytes, int]:
        """The first item of each row, by its key."""
        keys, counts = self.file.tensor("keys").numpy(), self.file.tensor("counts").numpy()
        return dict(zip(map(bytes, keys), starts_of(counts).tolist(), strict=True))


class Shards:
    """A `Source` that numbers the items of several shards end to end."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards = list(shards)
        self.firsts = starts_of(np.array([shard.items for shard in shards]))

    @property
    def width(self) -> int:
        return self.shards[0].width

    def read(self, items: Int[np.ndarray, " item"], layers: Sequence[int]) -> Float[Tensor, "item layer d"]:
        values = torch.empty(len(items), len(layers), self.width, dtype=torch.float32)
        owners = np.searchsorted(self.firsts, items, side="right") - 1
        for owner in np.unique(owners):
            where = np.flatnonzero(owners == owner)
            file, local = self.shards[owner].file, torch.from_numpy(items[where] - self.firsts[owner])
            for column, layer in enumerate(layers):
                with file.interpreting():
                    values[torch.from_numpy(where), column] = file.tensor(f"layer.{layer}")[local].float()
        return values
