"""How a result shows itself in a notebook."""

from html import escape
from typing import Any

_SHOWN_ROWS = 12


def as_html(result: object, table: Any) -> str:
    """The result's own words, over the first rows of a pandas frame. Text stays text, even between dollar signs."""
    rows = table.head(_SHOWN_ROWS).to_html(float_format="{:.3g}".format, border=0, escape=True)
    return f'<div class="tex2jax_ignore mathjax_ignore"><pre>{escape(repr(result))}</pre>{rows}</div>'
