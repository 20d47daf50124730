"""The tables that a config names. One given in memory is kept as a file, so that the config can name it."""

import hashlib
import os
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import interp
from experiments.runs.config import Config, ModelConfig
from experiments.runs.folder import RunFolder
from experiments.runs.records import as_lines, records_of
from experiments.runs.settings import Data, Mark, settings_with
from interp import InterpError, InterpWarning, write_atomically


def with_files(config: Config, folder: Path) -> Config:
    """The config with a path for each table. One in memory is written under the run's `inputs/`."""
    paths: dict[str, Any] = {}
    for setting in settings_with(Mark.TABLE, type(config)):
        source = getattr(config, setting)
        if isinstance(source, tuple | list):
            numbered = enumerate(source, 1)
            paths[setting] = tuple(_path_of(table, f"{setting}-{number}", folder) for number, table in numbered)
        elif type(source) is dict:  # a subclass is a Hugging Face data set with splits
            paths[setting] = {key: _path_of(table, setting, folder) for key, table in source.items()}
        elif source is not None:
            paths[setting] = _path_of(source, setting, folder)
    return replace(config, **paths)


def warn_of_changed_records(config: ModelConfig) -> None:
    """Another run's records may be edited before they are given to this one, but must not change unnoticed."""
    for path in _paths_in(config):
        with suppress(InterpError, OSError):  # it is no run's file, or reading it will say what is wrong
            file = path / "records.jsonl" if path.is_dir() else path
            if RunFolder(file.parent).has_changed(file.name):
                message = f"{file} is not as its run wrote it. Unless you edited it, it is damaged."
                warnings.warn(message, InterpWarning, stacklevel=1)


def _paths_in(config: ModelConfig) -> list[Path]:
    paths: list[Path] = []
    for setting in settings_with(Mark.TABLE, type(config)):
        source = getattr(config, setting) or ()
        if isinstance(source, dict):
            source = list(source.values())
        paths += map(Path, source if isinstance(source, tuple | list) else [source])
    return paths


def _path_of(source: Data, name: str, folder: Path) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    table = interp.read_table(source)
    if len(set(table.columns)) < len(table.columns):
        raise InterpError(f"Two columns of {table.name} have the same name.")
    lines = as_lines(records_of(table))
    digest = hashlib.sha256(lines.encode()).hexdigest()
    file = folder.absolute() / "inputs" / digest[:16] / f"{name}.jsonl"
    write_atomically(file, lines)
    return str(file)
