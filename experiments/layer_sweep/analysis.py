"""The step that needs only the run folder: cross-validate, and write the results."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import directions
import interp
import probes
from experiments.layer_sweep.config import Config
from experiments.layer_sweep.report import build_report
from experiments.runs import Report, RunFolder, make_config


@dataclass(frozen=True, repr=False)
class LayerSweep:
    """A finished sweep. In a notebook it shows its report."""

    sweep: probes.SweepResult
    summary: dict[str, Any]
    report: Report
    folder: Path

    def _repr_html_(self) -> str:
        return self.report.html()

    def __repr__(self) -> str:
        return f"{self.sweep!r}\nReport: {self.folder / 'report.html'}"


def analyze(out: str | os.PathLike[str]) -> LayerSweep:
    """Analyse a collected sweep, and write its summary, tables, directions and report."""
    folder = RunFolder(out)
    header, records = folder.header, folder.read_records()
    config = make_config(Config, **header["config"])
    acts = interp.Activations.load(folder.path)
    labels = records.column("label")
    groups = records.groups("group") if "group" in records.columns else None

    sweep = probes.sweep(
        acts, labels, groups, config.seed, folds=config.folds, shuffles=config.shuffles, resamples=config.resamples
    )
    sweep.direction.save(folder.path / "direction.safetensors")
    directions.mean_difference(acts, labels).save(folder.path / "mean_difference.safetensors")

    rows = _scored_rows(sweep, records, acts)
    summary = _summarise(sweep, header)
    report = build_report(sweep, rows, header)
    folder.write_table("layers", sweep.table)
    folder.write_table("rows", rows)
    folder.write_json("summary.json", summary)
    report.write(folder.path)
    return LayerSweep(sweep, summary, report, folder.path)


def _scored_rows(sweep: probes.SweepResult, records: interp.Table, acts: interp.Activations) -> pd.DataFrame:
    """Each row with its held-out prediction, and `miss`, the probability that it left for the wrong labels."""
    positive = 1 / (1 + np.exp(-sweep.scores.clip(-50, 50)))
    classes = sweep.probe.classes_
    return pd.DataFrame(
        {
            "place": records.column("place"),
            "text": acts.texts or [str(text) for text in records.column("text")],
            "label": sweep.labels,
            "predicted": classes[(sweep.scores > 0).astype(int)],
            "score": sweep.scores,
            "miss": np.where(sweep.labels == classes[1], 1 - positive, positive),
            "fold": sweep.folds,
        }
    )


def _summarise(sweep: probes.SweepResult, header: dict[str, Any]) -> dict[str, Any]:
    return {
        "finding": sweep.finding,
        "rows": sweep.best.n,
        "groups": sweep.best.groups,
        "best_layer": sweep.best_layer,
        sweep.metric: sweep.best,
        "fold_layers": sweep.fold_layers,
        "baselines": sweep.baselines,
        "margins": sweep.margins,
        "notes": header.get("data", {}).get("notes", []) + sweep.notes,
    }
