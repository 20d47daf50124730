"""Work that survives a kill: each finished batch is a file of its own, and is never done again."""

import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence, Set, Sized
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

import interp
from experiments.runs.progress import Batch, checksum_of, read_batch, write_batch
from experiments.runs.records import NotJson, Record, as_json_value, as_lines
from interp import InterpError

Item = TypeVar("Item")
ToRecords = Callable[[Any], Iterable[Mapping[str, Any]]]

_FOLDER_NAME = re.compile(r"\w[\w .,()=+-]*")


@dataclass(frozen=True, repr=False)
class Stage:
    """One part of a collection, from `Run.stage`. Its batches are `progress/NAME/FIRST-LAST.json` in the run folder.

    Batches always have the same members, so a resumed run equals an unbroken one to the last bit. Processes on one
    folder divide them among themselves. A batch whose items have changed is done again, with a warning.
    """

    folder: Path
    name: str
    shard: str | None
    _lines_by_stage: dict[str, str]
    _before_starting: Callable[[str], None]
    _before_saving: Callable[[], None]

    def __post_init__(self) -> None:
        if not all(map(_FOLDER_NAME.fullmatch, self.name.split("/"))):
            raise InterpError(f"A stage's name becomes a folder's, so it cannot be {self.name!r}.")

    def record(
        self, work: Callable[[Sequence[Item]], Sequence[Any]], items: Sequence[Item], batch: int
    ) -> list[Record]:
        """Do the work, and add what it gives to `records.jsonl`, in the items' order. Shards divide such a stage.

        Args:
            work: Takes a batch of items, and returns for each a record, or a list of records.
            items: The same in every process, and in the same order.
            batch: How many items are done between two saves.
        """
        results = self.map(work, items, batch, records=self._as_records)
        return list(chain.from_iterable(map(self._as_records, results)))

    def map(
        self,
        work: Callable[[Sequence[Item]], Sequence[Any]],
        items: Sequence[Item],
        batch: int,
        *,
        records: ToRecords | None = None,
    ) -> list[Any]:
        """One result for each item, for a later stage to use.

        Args:
            work: Takes a batch of items, and returns a result for each. Results must be JSON.
            items: The same in every process, and in the same order.
            batch: How many items are done between two saves.
            records: Gives a result's lines of `records.jsonl`. Shards divide only a stage that has records; in any
                other, each process waits for all the results.
        """
        if batch < 1:
            raise InterpError(f"The batch of the stage {self.name!r} must be at least 1, but is {batch}.")
        if not isinstance(items, Sized) or isinstance(items, Set | Mapping):
            raise InterpError(f"The items of the stage {self.name!r} must be a list, but are a {type(items).__name__}.")
        self._before_starting(self.name)
        starts = range(0, len(items), batch)
        spans = [range(start, min(start + batch, len(items))) for start in starts]
        with interp.progress_bar(len(items), self.name.capitalize(), "item") as bar:
            batches = _Batches(self.folder, self.name, items, spans, bar.update)

            def do(number: int) -> None:
                results = self._results(work, items, spans[number])
                self._before_saving()
                if records is not None:  # first, so that nothing is added once another process sees the run finished
                    self._append(_lines_of(results, records))
                batches.save(number, results)

            # Only the last shard gets beyond a divided stage, so it must do all of any later one.
            is_divided = records is not None and not self._lines_by_stage
            shared = interp.SharedWork(self.folder, self.shard if is_divided else None)
            shared.complete(batches.names, batches.is_done, do)
        if records is not None:
            self._lines_by_stage[self.name] = _lines_of(batches.results, records)
        return batches.results

    def __repr__(self) -> str:
        return f"Stage({self.name} in {self.folder})"

    def _results(
        self, work: Callable[[Sequence[Item]], Sequence[Any]], items: Sequence[Item], span: range
    ) -> list[Any]:
        """One batch's, as they will be read back, so that a resumed run sees the same."""
        where = f"In the stage {self.name!r}, among items {span.start + 1} to {span.stop}"
        try:
            results = work(items[span.start : span.stop])
        except InterpError as error:
            if error.row is None:
                raise
            raise InterpError(f"{where}: {error.problem}") from error
        if not isinstance(results, Iterable) or isinstance(results, str | Set | Mapping | pd.DataFrame):
            raise InterpError(f"{where}: the work must return a list, but gave a {type(results).__name__}.")
        results = list(results)
        if len(results) != len(span):
            raise InterpError(f"{where}: the work must give one result for each item, but gave {len(results)}.")
        plain_results = []
        for position, result in zip(span, results, strict=True):
            try:
                plain_results.append(as_json_value(result, "result"))
            except NotJson as error:
                raise InterpError(f"In the stage {self.name!r}, at item {position + 1}: {error}") from None
        return plain_results

    def _as_records(self, result: Any) -> list[Record]:
        records = result if isinstance(result, list) else [result]
        if not all(isinstance(record, dict) for record in records):
            raise InterpError(f"In the stage {self.name!r}, a record must be a dict, but the work gave {result!r:.60}.")
        return records

    def _append(self, lines: str) -> None:
        file = self.folder / "records.jsonl"
        try:
            with file.open("a", encoding="utf-8") as stream:
                stream.write(lines)
        except OSError as error:
            raise InterpError(f"Cannot write {file}: {error.strerror}.") from error


class _Batches:
    """A stage's files, and the results of those that are known to be finished, by this process or another."""

    def __init__(
        self,
        folder: Path,
        stage: str,
        items: Sequence[object],
        spans: Sequence[range],
        count_done: Callable[[int], object],
    ) -> None:
        self._stage = stage
        self._spans = spans
        self._checksums = [checksum_of(items[span.start : span.stop]) for span in spans]
        self._files = [folder / "progress" / stage / f"{span[0]}-{span[-1]}.json" for span in spans]
        self._count_done = count_done
        self._finished: dict[int, list[Any]] = {}
        self._warnings: set[str] = set()
        self.names = [f"{stage} {file.stem}" for file in self._files]

    @property
    def results(self) -> list[Any]:
        return list(chain.from_iterable(self._finished[number] for number in range(len(self._files))))

    def is_done(self, number: int) -> bool:
        if number not in self._finished:
            results = self._read(number)
            if results is not None:
                self._finish(number, results)
        return number in self._finished

    def save(self, number: int, results: list[Any]) -> None:
        write_batch(self._files[number], Batch(results, self._checksums[number]))
        self._finish(number, results)

    def _finish(self, number: int, results: list[Any]) -> None:
        self._finished[number] = results
        self._count_done(len(results))

    def _read(self, number: int) -> list[Any] | None:
        try:
            batch = read_batch(self._files[number], len(self._spans[number]))
        except interp.Damaged as error:
            self._warn_once(str(error))
            return None
        if batch is None:
            return None
        if batch.items_sha256 not in (None, self._checksums[number]):
            self._warn_once(
                f"The items of the stage {self._stage!r} have changed since it was begun. Each batch that differs is "
                "computed again. If nothing should have changed, look for an unseeded draw or a set's order."
            )
            return None
        return batch.results

    def _warn_once(self, message: str) -> None:
        """Each batch is read several times."""
        if message not in self._warnings:
            warnings.warn(message, interp.InterpWarning, stacklevel=1)
        self._warnings.add(message)


def _lines_of(results: Iterable[Any], records: ToRecords) -> str:
    return as_lines(chain.from_iterable(map(records, results)))
