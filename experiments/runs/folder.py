"""The run folder: what a run was, what it collected, and what was made of that."""

import hashlib
import json
import os
import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

import interp
from experiments.runs.config import ModelConfig
from interp import InterpError, write_atomically

FORMAT, VERSION = "interp-toolkit/run", 1

_LIBRARIES = ("interp-toolkit", "torch", "transformers", "scikit-learn", "numpy")
_OWN_FILES = ("records.jsonl", "summary.json", "report.html")
_LOCATIONS = ("data", "records")  # a file may move between runs; its content is compared instead
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class RunFolder:
    """One run's files. Every write is atomic, so a killed run leaves whole files or none."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if self.path.exists() and not self.path.is_dir():
            raise InterpError(f"The output must be a folder, but {self.path} is a file.")

    @contextmanager
    def collecting(self, experiment: str, config: ModelConfig, inputs: Any) -> Iterator[None]:
        """Start a run or resume the same one. A new run that fails on its input leaves the folder free for another."""
        digest = hashlib.sha256(json.dumps(inputs, default=str).encode()).hexdigest()
        versions = {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}
        header = {"format": FORMAT, "version": VERSION, "experiment": experiment, "config": asdict(config)}
        header |= {"inputs_sha256": digest, "versions": versions}
        resuming = (self.path / "config.json").exists()
        if resuming:
            self._require_same(header)
        elif clash := [name for name in _OWN_FILES if (self.path / name).exists()]:
            raise InterpError(f"{self.path} is not a run folder, but has a {clash[0]} that would be overwritten.")
        else:
            self.write_json("config.json", header)
        try:
            yield
        except InterpError:
            if not resuming and not (self.path / "records.jsonl").exists():
                (self.path / "config.json").unlink(missing_ok=True)
            raise

    @property
    def header(self) -> dict[str, Any]:
        """The content of `config.json`."""
        file = self.path / "config.json"
        if not file.is_file():
            raise InterpError(f"{self.path} is not a run folder: it has no config.json.")
        try:
            header = json.loads(file.read_bytes())
        except (ValueError, RecursionError) as error:
            raise InterpError(
                f"{file} is damaged ({error}). Delete the folder's files except store/, and run again."
            ) from None
        shape = {"version": int, "experiment": str, "config": dict, "inputs_sha256": str}
        if (
            not isinstance(header, dict)
            or header.get("format") != FORMAT
            or any(type(header.get(k)) is not t for k, t in shape.items())
        ):
            raise InterpError(f"{file} is not the config of an interp-toolkit run. Choose another folder.")
        if header["version"] > VERSION:
            raise InterpError(f"{file} has format version {header['version']}. Upgrade interp-toolkit to open it.")
        return header

    def note(self, **facts: Any) -> None:
        """Add facts about the collection to `config.json`."""
        self.write_json("config.json", {**self.header, **facts})

    def note_model(self, model: interp.Model) -> None:
        facts = {"name": model.name, "revision": model.revision, "layers": model.depth, "width": model.width}
        self.note(model=facts | {"dtype": str(model.dtype).removeprefix("torch."), "device": str(model.device)})

    def read_records(self) -> interp.Table:
        if not (self.path / "records.jsonl").exists():
            raise InterpError(f"The run in {self.path} has not finished collecting. Run its command again to resume.")
        return interp.read_table(self.path / "records.jsonl")

    def write_records(self, records: Sequence[Mapping[str, Any]]) -> None:
        write_atomically(self.path / "records.jsonl", "".join(json.dumps(r, default=str) + "\n" for r in records))

    def write_json(self, name: str, content: Any) -> None:
        """Estimates become `{"value", "low", "high"}`. NaN is refused: what is not known is `null`, with a reason."""
        text = json.dumps(content, indent=2, allow_nan=False, default=lambda value: value.to_json())
        write_atomically(self.path / name, text + "\n")

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        """A CSV file under `tables/`, in which no text can run as a spreadsheet formula."""
        safe = table.map(
            lambda cell: f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
        )
        write_atomically(self.path / "tables" / f"{name}.csv", safe.to_csv(index=False, float_format="%.6g"))

    def _require_same(self, new: Mapping[str, Any]) -> None:
        old = self.header
        if old["experiment"] != new["experiment"]:
            raise InterpError(f"{self.path} holds a run of `interp {old['experiment']}`. Choose another folder.")
        changes = [
            f"{name} was {old['config'][name]!r} and is now {value!r}"
            for name, value in new["config"].items()
            if name not in _LOCATIONS and old["config"].get(name, value) != value
        ]
        if changes or old["inputs_sha256"] != new["inputs_sha256"]:
            raise InterpError(
                f"{self.path} holds a different run: {'; '.join(changes) or 'the data has changed'}. "
                "Choose another folder with --out, or delete this one."
            )
