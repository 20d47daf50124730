"""Find the header and the data in a grid of cells, as a spreadsheet has them."""

import re
from collections import Counter
from collections.abc import Sequence

from interp.errors import InterpError
from interp.tables.table import LABEL_COLUMNS, TEXT_COLUMNS

Line = tuple[int, list[str]]
"""A row's number in the file, and its cells."""

SAMPLE_ROWS = 200
_TITLE_ROWS = 5

_TOTAL = re.compile(r"(grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)
_FIGURE = re.compile(r"[-+\d.,% ]*")


def header_and_rows(
    lines: list[Line], name: str, notes: list[str], columns: Sequence[str] | None, *, unit: str, advice: str
) -> tuple[list[str], list[Line]]:
    """With `columns`, the grid has no header of its own. `advice` is for a row that is wider than the header."""
    if not lines:
        raise InterpError(f"{name} is empty.")
    lines = lines if columns is None else [(0, list(columns)), *lines]
    width = Counter(_filled(cells) for _, cells in lines[:SAMPLE_ROWS]).most_common(1)[0][0]
    first = 0 if columns else _header_at(lines, width)
    if first:
        notes.append(f"The header is on {unit} {lines[first][0]}; the title above it is not data.")
    header, rows = lines[first][1], lines[first + 1 :]
    reaches = [_reach(cells) for _, cells in rows]
    for (number, cells), reach in zip(rows, reaches, strict=True):
        if reach > len(header):
            raise InterpError(f"{name}, {unit} {number}: {len(cells)} cells under a header of {len(header)}. {advice}")
        if width > 1 and columns is None and cells == header:
            raise InterpError(f"{name}, {unit} {number}: the header is there again, as in joined files. Remove it.")
    if len(rows) > 1 and _is_total(rows[-1][1]) and not _is_word_list(rows[:-1]):
        raise InterpError(
            f"{name}, {unit} {rows[-1][0]}: this looks like a total. Remove it, or if it is data move it up."
        )
    header = header[: max([_reach(header), *reaches])]  # a delimiter may end every line
    return header, [(number, (cells + [""] * len(header))[: len(header)]) for number, cells in rows]


def _header_at(lines: list[Line], width: int) -> int:
    """A title has one cell, unless it holds the delimiter. Then only the usual names can tell the header from it."""
    wide = (i for i, (_, cells) in enumerate(lines) if width == 1 or (_reach if width == 2 else _filled)(cells) > 1)
    first = next(wide)
    for index, (_, cells) in enumerate(lines[first : first + _TITLE_ROWS], first):
        usual = {cell.strip().lower() for cell in cells} & {*TEXT_COLUMNS, *LABEL_COLUMNS}
        if len(usual) >= (1 if index == first else 2):
            return index
    return first


def _is_total(cells: list[str]) -> bool:
    words = [cell.strip() for cell in cells if not _FIGURE.fullmatch(cell)]
    return len(words) == 1 and bool(_TOTAL.fullmatch(words[0]))


def _is_word_list(rows: list[Line]) -> bool:
    """In a list of single words with numbers, "total" is one more word."""
    return all(sum(len(cell.split()) for cell in cells if not _FIGURE.fullmatch(cell)) == 1 for _, cells in rows)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _reach(cells: list[str]) -> int:
    return max(index for index, cell in enumerate(cells) if cell.strip()) + 1
