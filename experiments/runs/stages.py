"""Work that survives a kill: each finished batch is a file of its own, and is never done again."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import interp
from interp import InterpError, write_atomically

Record = Mapping[str, Any]
Row = dict[str, Any]


@dataclass(frozen=True)
class Stage:
    """One part of a collection. Its batches are `progress/NAME/FIRST-LAST.json` in the run folder."""

    folder: Path
    name: str
    written: dict[str, str]
    """The lines of `records.jsonl` from each stage so far."""
    before_work: Callable[[], None]

    def map(
        self,
        work: Callable[[Any], Sequence[Any]],
        items: Sequence[Any],
        batch: int,
        *,
        records: Callable[[Any], Iterable[Record]] | None = None,
    ) -> list[Any]:
        """One result for each item. `work` takes a batch of items, and its results must be JSON.

        Batches always have the same members, so a resumed run equals an unbroken one to the last bit. `records` gives
        a result's lines of `records.jsonl`, which then grows as the work goes on.
        """
        results: list[Any] = []
        log = self.folder / "records.jsonl"
        with interp.progress_bar(len(items), self.name.capitalize(), "item") as bar:
            for start in range(0, len(items), batch):
                part = items[start : start + batch]
                file = self.folder / "progress" / self.name / f"{start}-{start + len(part) - 1}.json"
                if (found := _read(file, len(part))) is None:
                    self.before_work()
                    text = json.dumps(self._do(work, part, start), allow_nan=False)
                    write_atomically(file, text)
                    found = json.loads(text)
                    if records is not None:
                        _append(log, (line for result in found for line in records(result)))
                results += found
                bar.update(len(part))
        if records is not None:  # whole again, whatever a kill did to its last line
            self.written[self.name] = as_lines(line for result in results for line in records(result))
            write_atomically(log, "".join(self.written.values()))
        return results

    def _do(self, work: Callable[[Any], Sequence[Any]], part: Sequence[Any], start: int) -> list[Any]:
        try:
            return list(work(part))
        except InterpError as error:
            if error.row is None:
                raise
            where = f"In the stage {self.name!r}, among items {start + 1} to {start + len(part)}"
            raise InterpError(f"{where}: {error.problem}") from error


def as_lines(records: Iterable[Record]) -> str:
    return "".join(json.dumps(record, default=str) + "\n" for record in records)


def _read(file: Path, count: int) -> list[Any] | None:
    """A batch that is absent or damaged is done again."""
    try:
        found = json.loads(file.read_bytes())
    except (FileNotFoundError, ValueError, RecursionError):
        return None
    return found if isinstance(found, list) and len(found) == count else None


def _append(file: Path, records: Iterable[Record]) -> None:
    with file.open("a", encoding="utf-8") as stream:
        stream.write(as_lines(records))
