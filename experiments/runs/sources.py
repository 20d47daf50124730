"""Where an experiment's tables come from: a file, a folder of files, or one download."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import fields, replace
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import interp
from experiments.runs.columns import records_of
from experiments.runs.config import TABLE_SETTINGS, Config
from experiments.runs.stages import as_lines
from interp import InterpError, write_atomically

_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")


def read_tables(path: str | Path, read: Callable[[Path], interp.Table] = interp.read_table) -> list[interp.Table]:
    """The table in a file, or those in a folder, by name. A run folder gives its records."""
    path = Path(path)
    if not path.is_dir():
        return [read(path)]
    if (path / "config.json").exists() and (path / "records.jsonl").exists():
        return [read(path / "records.jsonl")]
    files = sorted(
        file for file in path.iterdir() if file.suffix.lower() in _TABLES and not file.name.startswith((".", "~$"))
    )
    if not files:
        raise InterpError(f"The folder {path} holds no table. Tables end in {', '.join(_TABLES)}.")
    return [read(file) for file in files]


def with_files(config: Config, folder: Path) -> Config:
    """The config with a path for each table. One in memory is written under the run's `inputs/`."""

    def path_of(source: Any, name: str) -> Any:
        if isinstance(source, tuple | list):
            return tuple(path_of(each, f"{name}-{number}") for number, each in enumerate(source, 1))
        if source is None or isinstance(source, str | os.PathLike):
            return source and os.fspath(source)
        table = interp.read_table(source)
        if len(set(table.columns)) < len(table.columns):
            raise InterpError(f"Two columns of {table.name} have the same name.")
        lines = as_lines(records_of(table))
        file = folder.absolute() / "inputs" / hashlib.sha256(lines.encode()).hexdigest()[:16] / f"{name}.jsonl"
        write_atomically(file, lines)
        return str(file)

    paths: dict[str, Any] = {}
    for setting in (each for each in fields(config) if each.name in TABLE_SETTINGS):
        found = path_of(getattr(config, setting.name), setting.name)
        paths[setting.name] = (found,) if setting.default == () and isinstance(found, str) else found
    return replace(config, **paths)


def download(url: str, name: str) -> Path:
    """A public file, fetched the first time and then kept under `$XDG_CACHE_HOME/interp-toolkit/data`."""
    file = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "interp-toolkit" / "data" / name
    if not file.exists():
        try:
            with urlopen(url, timeout=60) as response:
                content = response.read()  # raises if it is shorter than announced
        except (OSError, HTTPException) as error:
            raise InterpError(f"Cannot download {url} ({error}). Fetch it yourself, and give its path.") from None
        write_atomically(file, content)
    return file
