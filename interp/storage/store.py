"""The content-addressed store.

    STORE/<hash of weights, dtype and site>/<hash of rows and layers>.safetensors

A row's key hashes its token ids, the interventions on them, the selected positions and the pooling. Shards are
written atomically and named by their content, so there is no index to corrupt and two writers need no lock.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xxhash
from jaxtyping import Float, Int
from torch import Tensor

from interp.errors import InterpError
from interp.storage.shards import Shard, Shards
from interp.storage.tensorfile import PathLike


class Shelf:
    """The rows that a store holds for one model and site, at all of some layers."""

    def __init__(self, store: PathLike, weights: str, site: str, layers: Sequence[int]) -> None:
        if Path(store).exists() and not Path(store).is_dir():
            raise InterpError(f"The store must be a folder, but {store} is a file.")
        self._folder = Path(store).absolute() / xxhash.xxh3_128_hexdigest(f"{weights} {site}".encode())
        self._layers = layers
        self._places: dict[bytes, tuple[Shard, int]] = {}
        for path in sorted(self._folder.glob("*.safetensors")):
            shard = Shard(path)
            if shard.layers.issuperset(layers):
                self._index(shard)

    def __contains__(self, key: bytes) -> bool:
        return key in self._places

    def add(self, keys: Sequence[bytes], counts: Sequence[int], values: Float[Tensor, "layer item d"]) -> None:
        name = xxhash.xxh3_128_hexdigest(b"".join(keys) + str(self._layers).encode())
        self._index(Shard.write(self._folder / f"{name}.safetensors", values, self._layers, keys, counts))

    def locate(self, keys: Sequence[bytes]) -> tuple[Shards, Int[np.ndarray, " row"]]:
        """The shards that hold these rows, and each row's first item among them."""
        places = [self._places[key] for key in keys]
        source = Shards(list(dict.fromkeys(shard for shard, _ in places)))
        firsts = dict(zip(source.shards, source.firsts, strict=True))
        return source, np.array([firsts[shard] + start for shard, start in places])

    def _index(self, shard: Shard) -> None:
        self._places |= {key: (shard, start) for key, start in shard.starts().items()}
