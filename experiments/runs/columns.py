"""From the columns of a user's table to records."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import interp
from experiments.runs.stages import Row


def first_column(table: interp.Table, names: Iterable[str]) -> str | None:
    """The first of these names that the table has a column for."""
    return next(filter(table.has, names), None)


def optional_cells(table: interp.Table, name: str | None) -> list[Any]:
    """A column's cells, or `None` for each row if there is no such column."""
    return table.column(name) if name and table.has(name) else [None] * len(table)


def optional_numbers(
    table: interp.Table, name: str, low: float = -math.inf, high: float = math.inf
) -> list[float | None]:
    """A column of numbers in which a gap is `None`, since a record cannot hold NaN."""
    return [None if math.isnan(x) else x for x in table.numbers(name, low, high, gaps=True)]


def rows_of(columns: Mapping[str, Sequence[Any]]) -> list[Row]:
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def records_of(table: interp.Table) -> list[Row]:
    return [dict(zip(table.columns, row, strict=True)) for row in table.rows]
