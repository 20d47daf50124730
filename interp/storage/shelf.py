"""What a capture uses of a store.

    STORE/<hash of weights, dtype and site>/<hash of rows and layers>.safetensors

A row's key hashes its token ids, the interventions on them, the selected positions and the pooling. Shards are
written atomically and named by their content, so there is no index to corrupt.
"""

import warnings
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import xxhash
from jaxtyping import Float, Int
from torch import Tensor

from interp.errors import Damaged, InterpError, InterpWarning
from interp.space import Space
from interp.storage.shards import Shard, Shards
from interp.storage.tensorfile import PathLike

_VERIFIED_AT_ONCE = 4 * 2**30  # bytes; of more than this, each layer is checked only when it is read


class Shelf:
    """The `wanted` rows that a store holds for one model and site, at all of some layers."""

    def __init__(
        self, store: PathLike, weights: str, space: Space, layers: Sequence[int], wanted: Collection[bytes]
    ) -> None:
        if Path(store).exists() and not Path(store).is_dir():
            raise InterpError(f"The store must be a folder, but {store} is a file.")
        self._folder = Path(store).absolute() / xxhash.xxh3_128_hexdigest(f"{weights} {space.site}".encode())
        self._space, self._layers, self._wanted = space, layers, wanted
        self._places: dict[bytes, tuple[Shard, int]] = {}
        self._damaged: set[Path] = set()
        self._verified = 0
        for path in sorted(self._folder.glob("*.safetensors")):
            self._open(path)

    def __contains__(self, key: bytes) -> bool:
        return key in self._places

    def name_of(self, keys: Sequence[bytes]) -> str:
        return xxhash.xxh3_128_hexdigest(b"".join(keys) + str(self._layers).encode())

    def holds(self, keys: Sequence[bytes]) -> bool:
        """Whether it has all these rows now. Another process may just have written them as one shard."""
        if all(key in self for key in keys):
            return True
        path = self._path(keys)
        return path.exists() and self._open(path) and all(key in self for key in keys)

    def add(self, keys: Sequence[bytes], counts: Sequence[int], values: Float[Tensor, "layer item d"]) -> None:
        shard = Shard.write(self._path(keys), values, self._layers, self._space, keys, counts)
        self._places |= {key: (shard, start) for key, start in shard.starts().items()}

    def locate(self, keys: Sequence[bytes]) -> tuple[Shards, Int[np.ndarray, " row"]]:
        """The shards that hold these rows, and each row's first item among them."""
        places = [self._places[key] for key in keys]
        source = Shards(list(dict.fromkeys(shard for shard, _ in places)))
        firsts = dict(zip(source.shards, source.firsts, strict=True))
        return source, np.array([firsts[shard] + start for shard, start in places])

    def _path(self, keys: Sequence[bytes]) -> Path:
        return self._folder / f"{self.name_of(keys)}.safetensors"

    def _open(self, path: Path) -> bool:
        try:
            shard = Shard(path)
            starts = {key: start for key, start in shard.starts().items() if key in self._wanted}
            if not starts or not shard.layers.issuperset(self._layers):
                return False
            self._verified += 4 * shard.items * shard.width * len(self._layers)
            if self._verified <= _VERIFIED_AT_ONCE or path in self._damaged:
                shard.verify(self._layers)
        except Damaged as error:
            if path not in self._damaged:
                warnings.warn(
                    f"{error.finding} Any rows needed from it are computed again.", InterpWarning, stacklevel=1
                )
            self._damaged.add(path)
            return False
        self._places |= {key: (shard, start) for key, start in starts.items()}
        return True
