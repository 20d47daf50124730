"""What the engine computes on: rows of tokens, and the cached state of tokens already computed."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int, UInt64
from torch import Tensor

KeysAndValues = tuple[Float[Tensor, "_head _token _k"], Float[Tensor, "_head _token _v"]]


@dataclass(frozen=True)
class Past:
    """The attention keys and values of one run of tokens, by layer. Never changed once made."""

    names: UInt64[np.ndarray, " token"]
    states: Mapping[int, KeysAndValues]
    weights: Hashable
    """The state of the model that computed them."""


@dataclass(frozen=True, slots=True)
class Row:
    """Token ids, with what the active interventions do to each.

    `doses` and `tags` have one entry more than `ids`. It applies to every token appended later.

    Attributes:
        doses: Per token and intervention, the strength (NaN for none) and, for a patch, the source vector's number.
        tags: A hash of each token's doses, 0 where it has none.
        past: Cached state that may cover the start of this row.
        wanted_from: The first position that has to be computed afresh, because it is read.
    """

    ids: Int[np.ndarray, " token"]
    doses: Float[np.ndarray, "token+1 intervention 2"]
    tags: UInt64[np.ndarray, " token+1"]
    past: Past | None = None
    wanted_from: int = 0

    @classmethod
    def plain(cls, ids: Int[np.ndarray, " token"]) -> "Row":
        """A row that no intervention touches."""
        return cls(ids, np.empty((len(ids) + 1, 0, 2)), np.broadcast_to(np.uint64(0), len(ids) + 1))

    @property
    def names(self) -> UInt64[np.ndarray, " token"]:
        """Two rows compute the same values for as long as their tokens' names agree."""
        return self.ids.astype(np.uint64) ^ self.tags[:-1]

    @property
    def sort_key(self) -> bytes:
        """Sorts rows so that those with a common prefix are neighbours."""
        return self.names.astype(">u8").tobytes()

    def cut(self, length: int) -> "Row":
        return replace(self, ids=self.ids[:length], doses=self.doses[: length + 1], tags=self.tags[: length + 1])

    def extended(self, ids: Sequence[int]) -> "Row":
        entries = np.minimum(np.arange(len(self) + len(ids) + 1), len(self))
        longer = np.concatenate([self.ids, np.array(ids, dtype=np.int64)])
        return replace(self, ids=longer, doses=self.doses[entries], tags=self.tags[entries])

    def __len__(self) -> int:
        return len(self.ids)


def common_prefix(a: UInt64[np.ndarray, " a"], b: UInt64[np.ndarray, " b"]) -> int:
    """How many leading tokens two rows share."""
    length = min(len(a), len(b))
    differences = np.flatnonzero(a[:length] != b[:length])
    return int(differences[0]) if len(differences) else length
