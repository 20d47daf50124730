"""CSV and TSV as people save them. Every cell stays text: "NA" is not missing and "007" is not 7."""

import csv
import io
from collections import Counter
from typing import Any

from interp.errors import InterpError
from interp.tables.layout import SAMPLE_ROWS, Line

_DELIMITERS = ",\t;|"
_NO_LIMIT = 2**31 - 1  # the table has its own, which names the row
_SAMPLE = 2**22  # characters


def read_delimited(text: str, name: str) -> tuple[list[Line], str]:
    """Each filled row with the line that it starts on, and the delimiter."""
    limit = csv.field_size_limit(_NO_LIMIT)
    try:
        if text[:4].lower() == "sep=" and text[5:6] in "\r\n":  # Excel's own hint
            delimiter, text = text[4], text[5:]
        else:
            delimiter = max(_DELIMITERS, key=lambda candidate: _fit(text, candidate))
        lines = _parse(text, delimiter, name)
        if delimiter == "\t":  # if every line is a whole row, a quotation mark that joins lines is just text
            unquoted = _parse(text, delimiter, name, csv.QUOTE_NONE)
            whole_rows = len({len(cells) for _, cells in unquoted}) == 1
            lines = unquoted if whole_rows and len(unquoted) > len(lines) else lines
    finally:
        csv.field_size_limit(limit)
    return lines, delimiter


def _parse(text: str, delimiter: str, name: str, quoting: Any = csv.QUOTE_MINIMAL) -> list[Line]:
    # Spaces after a delimiter belong to the cell, unless the header has them too, as in a file typed by hand.
    spaced = f"{delimiter} " in text.lstrip().partition("\n")[0]
    stream = io.StringIO(text, newline="")
    reader = csv.reader(stream, delimiter=delimiter, quoting=quoting, strict=True, skipinitialspace=spaced)
    lines, start = [], 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                lines.append((start, cells))
            start = reader.line_num + 1
    except csv.Error as error:
        if delimiter == "\t" and quoting != csv.QUOTE_NONE:  # many programs write TSV with no quoting at all
            return _parse(text, delimiter, name, csv.QUOTE_NONE)
        raise InterpError(
            f"{name}, line {start}: a quoted cell is not closed properly ({error}). "
            'Inside a quoted cell, write a double quote twice: "She said ""no""."'
        ) from None
    return lines


def _fit(text: str, delimiter: str) -> tuple[bool, float, int]:
    """A delimiter fits if it cuts most rows, the header among them, into the same number of cells."""
    reader = csv.reader(io.StringIO(text[:_SAMPLE], newline=""), delimiter=delimiter, skipinitialspace=True)
    widths = [len(cells) for cells, _ in zip(reader, range(SAMPLE_ROWS), strict=False) if any(cells)]
    width, count = Counter(reversed(widths)).most_common(1)[0] if widths else (0, 0)
    return width > 1, count / max(1, len(widths)), width
