"""Cut rows into units of work, each of which becomes a shard, such that shared prefixes stay together."""

from collections.abc import Iterator, Sequence

from interp.engine.rows import Row, common_prefix

_CHUNK_BYTES, _LARGEST_CHUNK_BYTES = 32 * 2**20, 2**30
_MOST_PASSES = 32  # in a chunk, so that a kill loses little


def missing_chunks(
    rows: Sequence[Row], sizes: Sequence[int], missing: Sequence[bool], budget: int, *, numbered: bool
) -> list[list[int]]:
    """Chunks of the missing rows, by index. `sizes` are the bytes that each row yields.

    The cuts are made among all rows, so that they are the same for a resumed run as for an unbroken one, and for every
    process that shares the work. What is missing of other chunks is pooled and cut again, unless they are `numbered`:
    then each keeps its place in the list, even if it is empty.
    """
    chunks = list(_cut(rows, sizes, sorted(range(len(rows)), key=lambda index: rows[index].sort_key), budget))
    lacking = [[index for index in chunk if missing[index]] for chunk in chunks]
    if numbered:
        return lacking
    rest = [index for own, chunk in zip(lacking, chunks, strict=True) if own != chunk for index in own]
    return [
        *(own for own, chunk in zip(lacking, chunks, strict=True) if own == chunk),
        *_cut(rows, sizes, rest, budget),
    ]


def _cut(rows: Sequence[Row], sizes: Sequence[int], order: Sequence[int], budget: int) -> Iterator[list[int]]:
    """A prefix that spans a cut is computed on both sides, so a cut waits until that is a small share of the work."""
    chunk: list[int] = []
    size = tokens = 0
    for index in order:
        shared = common_prefix(rows[chunk[-1]].names, rows[index].names) if chunk else 0
        full = size >= _CHUNK_BYTES or tokens >= _MOST_PASSES * budget
        if size >= _LARGEST_CHUNK_BYTES or (full and tokens >= max(budget, 16 * shared)):
            yield chunk
            chunk, size, tokens, shared = [], 0, 0, 0
        chunk.append(index)
        size += sizes[index]
        tokens += len(rows[index]) - shared
    if chunk:
        yield chunk
