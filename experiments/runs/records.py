"""Records, from a table and as JSON Lines."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

import pandas as pd

import interp

Record = dict[str, Any]
"""One line of a run's JSON Lines files."""


class NotJson(ValueError):
    """Says which part of a value JSON cannot hold."""


def records_of(table: interp.Table) -> list[Record]:
    """A record for each row of a table."""
    return [dict(zip(table.columns, cells, strict=True)) for cells in table.rows]


def as_lines(records: Iterable[Mapping[str, Any]]) -> str:
    """The records as JSON Lines."""
    return "".join(json.dumps(record, default=_as_plain_or_text) + "\n" for record in records)


def as_json_value(value: Any, place: str) -> Any:
    """The value as it will be read back from JSON. `place` is what `NotJson` calls it."""
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise NotJson(f"{place} is {value}, which is not JSON. Write None for what is not known.")
        return float(value)
    if isinstance(value, Mapping) or (isinstance(value, pd.Series) and _has_labels(value.index)):
        return {_as_key(key, place): as_json_value(part, f"{place}[{key!r}]") for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [as_json_value(part, f"{place}[{position}]") for position, part in enumerate(value)]
    return as_json_value(_simpler(value, place), place)


def with_labels(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its index as columns, if that holds labels which no column does."""
    is_in_columns = set(table.index.names) <= set(table.columns)
    if _has_labels(table.index) and not is_in_columns:
        return table.reset_index(allow_duplicates=True)
    return table


def _has_labels(index: pd.Index) -> bool:
    """Whether it says what its rows are, as after `groupby`, and does not merely number them."""
    is_named = any(name is not None for name in index.names)
    return is_named or (len(index) > 0 and not pd.api.types.is_integer_dtype(index))


def _simpler(value: Any, place: str) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str | int):  # a subclass
        return json.loads(json.dumps(value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "to_json") and not isinstance(value, pd.DataFrame):
        return value.to_json()
    raise NotJson(f"{place} is a {type(value).__name__}, which is not JSON. Use numbers, text, lists and dicts.")


def _as_key(key: object, place: str) -> str:
    plain = as_json_value(key, f"a key of {place}")
    return plain if isinstance(plain, str) else json.dumps(plain)


def _as_plain_or_text(value: Any) -> Any:
    try:
        return _simpler(value, "a record")
    except NotJson:  # a user's table may also hold dates and decimals
        return str(value)
