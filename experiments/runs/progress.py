"""The file that keeps one finished batch of a stage."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from experiments.runs import checksums
from interp import Damaged, write_atomically

_VERSION = 2
_REMEDY = "Its batch is computed again."


@dataclass(frozen=True)
class Batch:
    """The results of some items, and those items' checksum, if its file has one."""

    results: list[Any]
    items_sha256: str | None


def checksum_of(items: object) -> str:
    """Of their text, whole numbers and structure. Floats are left out, since rounding differs between machines."""
    return checksums.of_text(json.dumps(_exact_part(items), sort_keys=True))


def write_batch(file: Path, batch: Batch) -> None:
    write_atomically(file, _content(file, batch.results, batch.items_sha256))


def read_batch(file: Path, count: int) -> Batch | None:
    """The batch of `count` results, or `None` if it has not been done. Raises `Damaged`."""
    try:
        raw = file.read_bytes()
        content = json.loads(raw)
    except FileNotFoundError:
        return None
    except (ValueError, RecursionError):
        raise Damaged(file, "it is not JSON", _REMEDY) from None
    has_checksum = isinstance(content, dict)  # version 1 is the bare list
    results = content.get("results") if has_checksum else content
    items_sha256 = content.get("items_sha256") if has_checksum else None
    if has_checksum and raw != _content(file, results, items_sha256):
        raise Damaged(file, "it does not match its checksum", _REMEDY)
    if not isinstance(results, list) or len(results) != count:
        raise Damaged(file, f"it does not hold {count} results", _REMEDY)
    return Batch(results, items_sha256)


def _content(file: Path, results: Any, items_sha256: str | None) -> bytes:
    """The checksum covers the batch's name too, so that a file cannot stand in for another."""
    content = {"version": _VERSION, "batch": f"{file.parent.name}/{file.stem}", "results": results}
    if items_sha256 is not None:
        content["items_sha256"] = items_sha256
    return json.dumps(checksums.sealed(content)).encode()


def _exact_part(value: object) -> object:
    """As JSON, with `None` for a float and for an object whose content is not known."""
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, str | int):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return None if value.dtype.kind == "f" else _exact_part(value.tolist())
    if isinstance(value, pd.DataFrame):
        return _exact_part(value.to_dict("list"))
    if is_dataclass(value):
        return [_exact_part(getattr(value, field.name)) for field in fields(value)]
    if isinstance(value, Mapping):
        return {str(_exact_part(key)): _exact_part(part) for key, part in value.items()}
    if isinstance(value, Sequence | pd.Series):
        return [_exact_part(part) for part in value]
    return None
