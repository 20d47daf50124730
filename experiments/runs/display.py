"""Estimates as a report's tables show them."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from experiments.runs.report import shown

Formats = str | Mapping[str, str]
"""One format for all estimates, or the formats of some by their key. The others get two decimals."""


def estimates_list(found: Mapping[str, Any], labels: Mapping[str, str], formats: Formats = ".2f") -> pd.DataFrame:
    """One row for each key of `labels`."""
    rows = [(label, _cell(found, key, formats)) for key, label in labels.items()]
    return pd.DataFrame(rows, columns=["measure", "estimate"])


def estimates_grid(
    found: Mapping[str, Mapping[str, Any]], heading: str, labels: Mapping[str, str], formats: Formats = ".2f"
) -> pd.DataFrame:
    """One row for each key of `found`, under `heading`, and one column for each key of `labels`."""
    rows = [(name, *(_cell(own, key, formats) if key in own else "" for key in labels)) for name, own in found.items()]
    return pd.DataFrame(rows, columns=[heading, *labels.values()])


def _cell(found: Mapping[str, Any], key: str, formats: Formats) -> str:
    return shown(found[key], formats if isinstance(formats, str) else formats.get(key, ".2f"))
