"""Estimates and texts, as a run's tables and reports show them."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

import probes
from experiments.runs.massive import MASSIVE_FACT, MASSIVE_KEPT
from experiments.runs.result import as_summary

__all__ = [
    "MASSIVE_FACT",
    "MASSIVE_KEPT",
    "Formats",
    "counted",
    "estimates_grid",
    "estimates_list",
    "estimates_table",
    "excerpt",
    "listed",
    "percent",
    "shown",
]

Formats = str | Mapping[str, str]
"""One format for all estimates, or the formats of some by their key. The others get two decimals."""


def excerpt(text: str, limit: int = 400) -> str:
    """A text short enough for a report, with the cut marked."""
    if len(text) <= limit:
        return text
    return f"{text[: limit * 2 // 3]} […] {text[-limit // 3 :]}"


def counted(count: int, noun: str) -> str:
    """A number with its noun, whose plural must end in a plain s: "1 game" or "1,800 games"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Iterable[str]) -> str:
    """One or more names, as in "a, b and c"."""
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def percent(share: float) -> str:
    """A share, with a decimal only where a whole number would read as never or always."""
    if 0 < share < 0.01:
        return f"{max(share, 0.001):.1%}"
    if 0.99 < share < 1:
        return f"{min(share, 0.999):.1%}"
    return f"{share:.0%}"


def shown(estimate: probes.Estimate | float | None, spec: str = ".2f") -> str:
    """An estimate as text, or the words for one that could not be made."""
    return "not testable" if estimate is None else format(estimate, spec)


def estimates_list(findings: object, labels: Mapping[str, str], formats: Formats = ".2f") -> pd.DataFrame:
    """For a report: one line for each key of `labels`. `findings` is a dataclass or a dict that has those keys."""
    estimates = as_summary(findings)
    lines = [(label, _cell(estimates, key, formats)) for key, label in labels.items()]
    return pd.DataFrame(lines, columns=["measure", "estimate"])


def estimates_grid(
    findings: Mapping[str, object], heading: str, labels: Mapping[str, str], formats: Formats = ".2f"
) -> pd.DataFrame:
    """For a report: one line for each of `findings`, named under `heading`, and one column for each key of `labels`."""
    lines = []
    for name, estimates in as_summary(findings).items():
        cells = [_cell(estimates, key, formats) if key in estimates else "" for key in labels]
        lines.append([name, *cells])
    return pd.DataFrame(lines, columns=[heading, *labels.values()])


def estimates_table(columns: list[str], findings: Mapping[Any, object]) -> pd.DataFrame:
    """For a CSV file: one line for each estimate in each of `findings`. Other values are passed over.

    The keys of `findings` fill `columns`. If those are several, the keys are tuples.
    """
    lines = []
    for key, values in as_summary(findings).items():
        names = key if isinstance(key, tuple) else (key,)
        for statistic, value in values.items():
            if isinstance(value, probes.Estimate):
                lines.append((*names, statistic, value.value, value.low, value.high, value.n, value.groups))
    return pd.DataFrame(lines, columns=[*columns, "statistic", "value", "low", "high", "rows", "groups"])


def _cell(estimates: Mapping[str, Any], key: str, formats: Formats) -> str:
    spec = formats if isinstance(formats, str) else formats.get(key, ".2f")
    return shown(estimates[key], spec)
