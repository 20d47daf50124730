"""Next-token logits at chosen positions, with the output head run nowhere else."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.engine.engine import Engine
from interp.engine.rows import Past, Row
from interp.errors import InterpError

_NODES_AT_ONCE = 256  # in float32, with a large vocabulary, a whole pass of logits is several gigabytes


class Logits:
    """Iterate to run the rows. Each pass yields which of the wanted positions it reached, counted over all rows; for
    each of those, its row in the logits, since rows may share a node; and the logits.

    `keep` names rows and a length for each. Afterwards `pasts` has the state of those rows' first tokens.
    """

    def __init__(
        self,
        engine: Engine,
        rows: Sequence[Row],
        positions: Sequence[Int[np.ndarray, " _"]],
        keep: dict[int, int] | None = None,
    ) -> None:
        self._engine, self._positions, self._keep = engine, positions, keep or {}
        self._rows = [replace(row, wanted_from=int(at[0])) for row, at in zip(rows, positions, strict=True)]
        self.pasts: dict[int, Past] = {}

    def __iter__(
        self,
    ) -> Iterator[tuple[Int[np.ndarray, " here"], Int[Tensor, " here"], Float[Tensor, "node vocabulary"]]]:
        job = self._engine.prepare(self._rows, keep_states=bool(self._keep))
        nodes = np.concatenate([path[at] for path, at in zip(job.paths, self._positions, strict=True)])
        kept = list(self._keep.items())
        ends = np.array([job.paths[row][length - 1] for row, length in kept], dtype=np.int64)
        weights = self._engine.backend.weights_state() if kept else None
        for step in job.steps:
            here = step.computes(nodes)
            slots, which = step.slots(nodes[here]).unique(return_inverse=True)
            # A pass that holds only the start of long rows still has to fill the cache, and some heads refuse no rows.
            logits = self._engine.run(step, logits_at=slots if len(slots) else slots.new_zeros(1)).logits
            assert logits is not None
            for index in step.computes(ends):
                row, length = kept[index]
                self.pasts[row] = Past(self._rows[row].names[:length], step.states_through(int(ends[index])), weights)
            for start in range(0, len(slots), _NODES_AT_ONCE):
                part = (which >= start) & (which < start + _NODES_AT_ONCE)
                yield (
                    here[part.numpy()],
                    (which[part] - start).to(logits.device),
                    logits[start : start + _NODES_AT_ONCE].float(),
                )


def next_token_logprobs(
    engine: Engine, rows: Sequence[Row], positions: Sequence[Int[np.ndarray, " _"]]
) -> list[Float[Tensor, "_ vocabulary"]]:
    """See `Model.next_token_logprobs`."""
    engine.usage.tokens_given += sum(map(len, rows))
    rows = [engine.shortened(row, int(at[-1]) + 1) for row, at in zip(rows, positions, strict=True)]
    parts = [(here, logits.log_softmax(-1)[which].cpu()) for here, which, logits in Logits(engine, rows, positions)]
    order = np.concatenate([here for here, _ in parts]).argsort()
    found = list(torch.cat([values for _, values in parts])[order].split([len(at) for at in positions]))
    require_numbers(torch.stack([values.amax() for values in found]), range(len(found)))
    return found


def require_numbers(values: Float[Tensor, " row"], rows: Sequence[int] | np.ndarray) -> None:
    """Raise if a number derived from the logits is NaN, as it is after an overflow."""
    if (bad := values.isnan()).any():
        raise InterpError(
            "the model's output is not finite, in this row or one computed with it. If it runs in float16 it has "
            "probably overflowed: use bfloat16 or float32. If it is steered, lower the strength.",
            row=int(rows[int(bad.int().argmax())]),
        )
