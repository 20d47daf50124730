"""The run folder: what a run was, what it collected, and what was made of that."""

import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

import interp
from experiments.runs import checksums
from experiments.runs.config import Config, ModelConfig
from experiments.runs.config_files import config_from, settings_of
from experiments.runs.header import VERSION, Header, changed_settings, new_header, read_header
from experiments.runs.records import NotJson, Record, as_json_value, as_lines, records_of, with_labels
from experiments.runs.settings import Mark, settings_with
from experiments.runs.stages import Stage
from interp import InterpError, InterpWarning, write_atomically

_RECORDS = "records.jsonl"
_OWN_FILES = (_RECORDS, "summary.json", "report.html", "progress", "checkpoints")
_FORMULA = re.compile(r"^(?=[\t\r]|\s*[-=+@])|(?<=;)(?=[-=+@])")  # in some countries a semicolon starts a cell


class RunFolder:
    """One run's files. Every write is atomic, and several processes may collect into it at once.

    Attributes:
        path: The folder. An experiment may keep files of its own in it, such as a store or a direction.
        shard: This process's part of the work, as `"I/N"`, if it has only a part.
    """

    def __init__(self, path: str | os.PathLike[str], shard: str | None = None) -> None:
        self.path = Path(path)
        self.shard = shard
        self._shared = interp.SharedWork(path, shard)
        self._header_file = self.path / "config.json"
        self._lines_by_stage: dict[str, str] = {}
        self._started_stages: set[str] | None = None  # while this process is collecting
        self._weights: str | None = None
        self._last_header: Header | None = None  # as this process wrote it
        if self.path.exists() and not self.path.is_dir():
            raise InterpError(f"The output must be a folder, but {self.path} is a file.")

    # What the run is

    @property
    def header(self) -> Header:
        """The content of `config.json`."""
        if not self._header_file.is_file():
            if self._last_header is None:
                raise InterpError(f"{self.path} is not a run folder: it has no config.json.")
            self._write_header(self._last_header)  # another process began this run, failed, and withdrew
        return read_header(self._header_file)

    def config(self, experiment: str, kind: type[Config]) -> Config:
        """The settings of a finished collection, which must be of this experiment."""
        held = self.header["experiment"]
        if held != experiment:
            raise InterpError(f"{self.path} holds a run of `interp {held}`, not of `interp {experiment}`.")
        self._require_collected()
        return config_from(kind, self.header["config"])

    def note(self, **facts: Any) -> None:
        """Add facts about the collection to `config.json`."""
        with self.alone("config"):
            self._write_header({**self.header, **facts})

    def note_model(self, model: interp.Model) -> None:
        """Name this model in the report. A `Cast` does it for the models that it loads."""
        facts = {
            "name": model.name,
            "revision": model.revision,
            "layers": model.depth,
            "width": model.width,
            "dtype": str(model.dtype).removeprefix("torch."),
            "device": str(model.device),
        }
        self.note(model=facts)

    def note_weights(self, model: interp.Model) -> None:
        """As `note_model`; and once any work is finished, the run goes on only with these weights."""
        if self._last_header is None and not self._header_file.is_file():
            raise InterpError("The model under study must be used inside `with run.collecting(inputs):`.")
        noted = self.header.get("weights")  # perhaps by an earlier version, whose fingerprints differ
        is_the_noted_one = noted is not None and model.has_fingerprint(noted)
        self._weights = noted if is_the_noted_one else model.fingerprint()
        if self._has_finished_work():
            self._require_same_weights()
        self.note(weights=self._weights)
        self.note_model(model)

    def note_weights_in_role(self, name: str, model: interp.Model) -> None:
        """As `note_weights`, for a model that plays a role, so that one stage does not mix the work of two."""
        if not self._header_file.is_file():  # no run has begun
            return
        noted = self.header.get("role_weights", {})
        if name in noted and model.has_fingerprint(noted[name]):
            return
        if name in noted and self._has_finished_work():
            raise InterpError(
                f"{self.path} was begun with other weights than {name} has now, or in another dtype. "
                "Choose another folder with --out, or delete this one."
            )
        self.note(role_weights=noted | {name: model.fingerprint()})

    # Collecting

    @contextmanager
    def collecting(
        self, experiment: str, config: ModelConfig, inputs: object, unsettled: Sequence[str] = ()
    ) -> Iterator[None]:
        """What `Run.collecting` does to the folder. A new run that fails on its input leaves it free for another."""
        asked = new_header(experiment, config, inputs)
        with self.alone("config"):
            begun = self.header if self._header_file.exists() else None
            if begun is None:
                self._require_free()
                self._write_header(asked)
            else:
                self._require_same(begun, asked, config, [*unsettled, *_may_differ(config)])
                self._write_header(_with_settings(begun, config))
        self._started_stages = set()
        try:
            yield
        except (InterpError, KeyboardInterrupt):
            self._withdraw(begun)
            raise
        finally:
            self._started_stages = None
        if self._lines_by_stage or not (self.path / _RECORDS).exists():
            # Whole and in order, whatever kills and other processes did to its lines.
            self._write_lines(_RECORDS, "".join(self._lines_by_stage.values()))
        self.note(collected=True, records=self._count_records())

    def stage(self, name: str) -> Stage:
        """What `Run.stage` gives."""
        return Stage(self.path, name, self.shard, self._lines_by_stage, self._before_starting, self._before_saving)

    def has_begun(self, stage: str) -> bool:
        """Whether any batch of a stage is finished."""
        return (self.path / "progress" / stage).exists()

    def alone(self, name: str) -> AbstractContextManager[None]:
        """Of all processes on this folder, one at a time is inside a block of this name."""
        return self._shared.alone(name)

    # Records and results

    def read_records(self) -> interp.Table:
        """`records.jsonl` of a finished collection, as a table."""
        self._require_collected()
        return read_own(self.path / _RECORDS)

    def read_lines(self, name: str = "records") -> list[Record]:
        """The records in `NAME.jsonl`. If it is absent or empty there are none."""
        file = self.path / f"{name}.jsonl"
        self._require_unchanged(file.name)
        if not file.exists() or not file.stat().st_size:
            return []
        return records_of(read_own(file))

    def write_records(self, records: Iterable[Mapping[str, Any]], name: str = "records") -> None:
        """Write `NAME.jsonl` whole."""
        self._write_lines(f"{name}.jsonl", as_lines(records))

    def write_json(self, name: str, content: object) -> None:
        """Estimates become `{"value", "low", "high"}`. NaN is refused: what is not known is `null`, with a reason."""
        write_atomically(self.path / name, json.dumps(self._as_json_value(name, content), indent=2) + "\n")

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        """Write `tables/NAME.csv`, with the index if that holds labels. No text in it can run as a formula."""
        safe = with_labels(table).map(_as_text).rename(columns=_as_text)
        text = safe.to_csv(index=False, float_format="%.6g", lineterminator="\r\n")  # so that a lone CR is quoted
        write_atomically(self.path / "tables" / f"{name}.csv", text)

    def has_changed(self, file_name: str) -> bool:
        """Whether a JSON Lines file is no longer as the run wrote it. Runs of format version 1 kept no checksums."""
        header = self.header if self._header_file.is_file() else {}
        written = header.get("checksums", {}).get(file_name)
        is_growing = file_name == _RECORDS and not header.get("collected")
        if written is None or is_growing:
            return False
        return checksums.of_file(self.path / file_name) != written

    def __repr__(self) -> str:
        return f"RunFolder({self.path})"

    def _withdraw(self, begun: Header | None) -> None:
        """Undo the start of a collection that failed before it saved anything."""
        if begun is not None:
            if self.header.get("collected"):
                self.note(**{field: begun[field] for field in ("config", "command") if field in begun})
            return
        has_saved = any((self.path / name).exists() for name in _OWN_FILES)
        if not has_saved and self.shard is None:
            self._last_header = None
            self._header_file.unlink(missing_ok=True)

    def _before_starting(self, stage: str) -> None:
        if self._started_stages is None:
            return
        if stage in self._started_stages:
            raise InterpError(
                f"The stage {stage!r} is run twice, and the second would take the results of the first. "
                f"Give each a name of its own, such as '{stage}-1' and '{stage}-2'."
            )
        self._started_stages.add(stage)

    def _before_saving(self) -> None:
        """A finished run stays finished until new work is saved, so that a refused resume takes nothing from it."""
        if self._last_header:
            self._require_same_weights()
            if self.header.get("collected"):
                self.note(collected=False)

    def _write_lines(self, file_name: str, lines: str) -> None:
        """The checksum goes into `config.json`, so that the file stays plain JSON Lines."""
        with self.alone("config"):
            if self.has_changed(file_name):
                message = f"{self.path / file_name} did not match its checksum, and is written again."
                warnings.warn(message, InterpWarning, stacklevel=1)
            write_atomically(self.path / file_name, lines)
            if self._last_header or self._header_file.is_file():
                header = self.header
                known = header.get("checksums", {}) | {file_name: checksums.of_text(lines)}
                self._write_header(header | {"checksums": known})

    def _write_header(self, header: Header) -> None:
        as_read = self._as_json_value("config.json", header | {"version": VERSION})
        self.write_json("config.json", checksums.sealed(as_read))
        self._last_header = header

    def _as_json_value(self, file_name: str, content: object) -> Any:
        try:
            return as_json_value(content, Path(file_name).stem)
        except NotJson as error:
            raise InterpError(f"Cannot write {self.path / file_name}: {error}") from None

    def _has_finished_work(self) -> bool:
        return (self.path / "progress").exists()

    def _count_records(self) -> int:
        with (self.path / _RECORDS).open("rb") as lines:
            return sum(1 for _ in lines)

    def _require_free(self) -> None:
        for name in _OWN_FILES:
            if (self.path / name).exists():
                raise InterpError(f"{self.path} is not a run folder, but already has {name!r}. Choose another.")

    def _require_same(self, begun: Header, asked: Header, config: ModelConfig, free: Sequence[str]) -> None:
        if begun["experiment"] != asked["experiment"]:
            raise InterpError(f"{self.path} holds a run of `interp {begun['experiment']}`. Choose another folder.")
        changes = changed_settings(begun, config, free)
        if changes or begun["inputs_sha256"] != asked["inputs_sha256"]:
            raise InterpError(
                f"{self.path} holds a different run: {'; '.join(changes) or 'the data has changed'}. "
                "Choose another folder with --out, or delete this one."
            )

    def _require_same_weights(self) -> None:
        header = self.header
        if self._weights is not None and header.get("weights", self._weights) != self._weights:
            raise InterpError(
                f"{self.path} was begun with other weights than the model has now, or in another dtype "
                f"(it was {header.get('model', {}).get('dtype')}, which --dtype can name). Choose another folder with "
                "--out, or delete this one."
            )

    def _require_collected(self) -> None:
        header = self.header
        if not header.get("collected", True) or not (self.path / _RECORDS).exists():
            raise InterpError(f"The run in {self.path} has not finished collecting. Run its command again to resume.")
        present = self._count_records()
        written = header.get("records", present)
        if present != written:
            raise InterpError(
                f"{self.path / _RECORDS} has {present:,} lines, but the run wrote {written}. Run its command "
                "again to restore them, or analyse edited records with --records."
            )
        self._require_unchanged(_RECORDS)

    def _require_unchanged(self, file_name: str) -> None:
        if self.has_changed(file_name):
            raise InterpError(
                f"{self.path / file_name} does not match its checksum in config.json: it was edited or deleted, or is "
                "damaged. Run its command again to restore it, or analyse edited records with --records."
            )


def read_own(file: Path) -> interp.Table:
    """JSON Lines that a run wrote. They may be far larger than a user's table may be."""
    return interp.read_table(file, limits=False)


def _may_differ(config: ModelConfig) -> list[str]:
    """Tables may move, or be saved in another form. Their content is compared instead."""
    return settings_with(Mark.TABLE, type(config)) + settings_with(Mark.INCIDENTAL, type(config))


def _with_settings(begun: Header, config: ModelConfig) -> Header:
    """The command that was noted holds only for the settings that it gave."""
    header = begun | {"config": settings_of(config)}
    if changed_settings(begun, config):
        header.pop("command", None)
    return header


def _as_text(cell: object) -> object:
    return _FORMULA.sub("'", cell) if isinstance(cell, str) else cell
