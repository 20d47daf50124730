"""What an experiment returns."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from experiments.runs.folder import RunFolder
from experiments.runs.massive import MASSIVE_FACT
from experiments.runs.report import Picture, Report
from interp import InterpError


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A finished analysis. In a notebook it shows its report.

    Attributes:
        summary: What `summary.json` holds, with each estimate a `probes.Estimate`.
        tables: What `tables/` holds, by name.
        report: What `report.html` shows.
        folder: The run folder.
        findings: The summary as the experiment's own dataclass.
    """

    summary: dict[str, Any]
    tables: Mapping[str, pd.DataFrame]
    report: Report
    folder: Path
    findings: Any = field(default=None, kw_only=True)

    @classmethod
    def written(
        cls, folder: RunFolder, summary: object, tables: Mapping[str, pd.DataFrame], report: Report, **more: Any
    ) -> Self:
        """Write all three into the run folder. The summary gains the report's finding and checks.

        `Run.conclude` calls it. `more` holds the fields that a subclass adds.
        """
        found = as_summary(summary)
        if not isinstance(found, dict):
            raise InterpError(f"A summary must be a dataclass or a dict, but this is a {type(summary).__name__}.")
        if taken := found.keys() & {"finding", "checks"}:
            raise InterpError(f"A summary cannot have {min(taken)!r}, which comes from the report. Rename it.")
        settings = _settings_in(folder)
        if planted := settings.get("planted"):
            report.finding = f"This is a tiny test model, in which the effect was planted: {planted} {report.finding}"
            found["organism"] = settings["organism"]
        whole = {"finding": report.finding, **found, "checks": [asdict(check) for check in report.checks]}

        for name, table in tables.items():
            folder.write_table(name, table)
        folder.write_json("summary.json", whole)
        report.write(folder.path)
        return cls(whole, tables, report, folder.path, findings=summary, **more)

    @property
    def figures(self) -> dict[str, Picture]:
        """What `figures/` holds, by name."""
        return self.report.figures

    def _repr_html_(self) -> str:
        return self.report._repr_html_()

    def __repr__(self) -> str:
        lines = [self.report.finding]
        for check in self.report.checks:
            if check.status != "pass":
                lines.append(f"  {check.status} [{check.name}?] {check.detail}")
        if left_out := self.report.facts.get(MASSIVE_FACT):
            lines.append(left_out)
        lines.append(f"Report: {self.folder / 'report.html'}")
        return "\n".join(lines)


def as_summary(value: Any) -> Any:
    """Typed findings as dicts and lists.

    A dataclass gives its fields, unless it has an `as_summary` method. What has `to_json`, as an estimate does, stays.
    """
    if hasattr(value, "as_summary"):
        return as_summary(value.as_summary())
    if hasattr(value, "to_json"):
        return value
    if is_dataclass(value):
        return {part.name: as_summary(getattr(value, part.name)) for part in fields(value)}
    if isinstance(value, Mapping):
        return {key: as_summary(part) for key, part in value.items()}
    if isinstance(value, list):
        return [as_summary(part) for part in value]
    if type(value) is tuple:
        return tuple(as_summary(part) for part in value)
    return value


def _settings_in(folder: RunFolder) -> Mapping[str, Any]:
    """A comparison of runs has a folder with no config."""
    return folder.header["config"] if (folder.path / "config.json").exists() else {}
