"""Open a table: CSV, TSV, JSON, JSON Lines or Parquet."""

import codecs
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow.parquet

from interp.errors import InterpError, first_line
from interp.tables.delimited import read_delimited
from interp.tables.table import Table

_BYTE_ORDER_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_FORMATS = "Save it as CSV, TSV, JSON, JSON Lines or Parquet."


def read_table(path: str | os.PathLike[str], *, columns: Sequence[str] | None = None) -> Table:
    """Read a table. Parquet and JSON are recognised by content or suffix, and anything else is delimited text.

    `columns` names the columns of delimited text that has no header.
    """
    file = Path(path)
    try:
        content = file.read_bytes()
    except OSError as error:
        raise InterpError(f"Cannot read {file}: {error.strerror}.") from None
    suffix = file.suffix.lower()
    if content.startswith(b"PAR1") or suffix == ".parquet":
        try:
            records = pyarrow.parquet.read_table(pyarrow.BufferReader(content)).to_pylist()
        except (pyarrow.ArrowException, OSError) as error:
            raise InterpError(f"{file.name} is damaged, or is not Parquet ({first_line(error)}).") from None
        return _from_records(file.name, {f"record {n}": record for n, record in enumerate(records, 1)}, [])

    notes: list[str] = []
    text = _decode(content, file.name, notes)
    if suffix in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith(('{"', "[{")):
        return _from_records(file.name, _json_records(text, file.name), notes)
    header, lines = read_delimited(text, file.name, notes, columns)
    return Table(file.name, header, [cells for _, cells in lines], [f"line {n}" for n, _ in lines], notes)


def _decode(content: bytes, name: str, notes: list[str]) -> str:
    encoding = next((codec for mark, codec in _BYTE_ORDER_MARKS.items() if content.startswith(mark)), None)
    if encoding is None and b"\0" in content:
        raise InterpError(f"{name} is not text, or is UTF-16 without a byte-order mark. {_FORMATS}")
    try:
        return content.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
    # Valid multi-byte UTF-8 elsewhere in the file means damage, not another encoding.
    if encoding is None and content.decode("utf-8", "ignore").isascii():
        try:
            text = content.decode("cp1252")
        except UnicodeDecodeError:
            pass
        else:
            notes.append(f"Line {line} is not UTF-8, so the file was read as Windows-1252.")
            return text
    raise InterpError(f"{name}, line {line}: the text is not valid {encoding or 'UTF-8'}. Save the file as UTF-8.")


def _json_records(text: str, name: str) -> dict[str, Any]:
    """One JSON document, or several in a row, which covers JSON Lines."""
    decoder, documents = json.JSONDecoder(), {}
    position, line = 0, 1
    text = text if "\n" in text else text.replace("\r", "\n")
    try:
        while (start := json.decoder.WHITESPACE.match(text, position).end()) < len(text):  # type: ignore[attr-defined]
            line += text.count("\n", position, start)
            if f"line {line}" in documents:
                raise json.JSONDecodeError("A second record on one line", text, start)
            documents[f"line {line}"], position = decoder.raw_decode(text, start)
            line += text.count("\n", start, position)
    except json.JSONDecodeError as error:
        raise InterpError(f"{name}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except (RecursionError, ValueError) as error:
        raise InterpError(
            f"{name}, line {line}: the JSON is nested too deeply or too large ({first_line(error)})."
        ) from None
    if len(documents) != 1:
        return documents
    (document,) = documents.values()
    return {f"record {number}": record for number, record in enumerate(_records_in(document, name), 1)}


def _records_in(document: Any, name: str) -> list[Any]:
    """A list of records, columns of values (as pandas writes them too), or an object that holds one list of records."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    if len(values) > 1 and all(isinstance(v, list) for v in values):
        if len(set(map(len, values))) > 1:
            raise InterpError(f"The columns of {name} have different lengths.")
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(
        isinstance(v, dict) and v.keys() == values[0].keys() and all(map(str.isdigit, v)) for v in values
    ):
        return [{column: cells[row] for column, cells in document.items()} for row in values[0]]
    lists = [v for v in values if isinstance(v, list) and v and all(isinstance(r, dict) and "role" not in r for r in v)]
    return lists[0] if len(lists) == 1 else [document]


def _from_records(name: str, records: Mapping[str, Any], notes: list[str]) -> Table:
    for place, record in records.items():
        if not isinstance(record, dict):
            raise InterpError(f"{name}, {place}: expected an object with named fields, but found {record!r:.60}.")
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    return Table(
        name, header, [[record.get(key) for key in header] for record in records.values()], list(records), notes
    )
