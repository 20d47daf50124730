"""Where an experiment's tables come from: a file, a folder of files, or one download."""

import os
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import interp
from interp import InterpError, write_atomically

_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet")


def read_tables(path: str | Path, read: Callable[[Path], interp.Table] = interp.read_table) -> list[interp.Table]:
    """The table in a file, or those in a folder, by name. A run folder gives its records."""
    path = Path(path)
    if not path.is_dir():
        return [read(path)]
    if (path / "config.json").exists() and (path / "records.jsonl").exists():
        return [read(path / "records.jsonl")]
    files = sorted(file for file in path.iterdir() if file.suffix.lower() in _TABLES and not file.name.startswith("."))
    if not files:
        raise InterpError(f"The folder {path} holds no table. Tables end in {', '.join(_TABLES)}.")
    return [read(file) for file in files]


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
