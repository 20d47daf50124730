"""Records in JSON and JSON Lines."""

import json
from collections.abc import Iterable
from typing import Any

from interp.errors import InterpError, first_line


def numbered(records: Iterable[Any]) -> dict[str, Any]:
    """Records by their place."""
    return {f"record {number}": record for number, record in enumerate(records, 1)}


def json_records(text: str, name: str, *, lines: bool) -> dict[str, Any]:
    """One JSON document, or several in a row. In a file of `lines`, a lone object is a record too."""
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
    if len(documents) != 1 or (lines and text.lstrip().startswith("{")):
        return documents
    (document,) = documents.values()
    return numbered(_records_in(document, name))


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
