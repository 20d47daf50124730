"""The report of a self-judgment run, in the order of its page."""

import pandas as pd

import interp
from experiments.runs import Report, Run
from experiments.runs.display import MASSIVE_FACT, MASSIVE_KEPT
from experiments.self_judgment.config import Config, source_names
from experiments.self_judgment.findings import Findings
from experiments.self_judgment.measures.decisions import MARGIN
from experiments.self_judgment.reporting import figures, tables
from experiments.self_judgment.reporting.checks import all_checks
from experiments.self_judgment.reporting.finding import finding_in_words
from experiments.self_judgment.reporting.lead_figure import add_lead
from experiments.self_judgment.reporting.obstacle_figures import add_why_not_testable


def build_report(run: Run[Config], findings: Findings, frame: pd.DataFrame, acts: interp.Activations | None) -> Report:
    """The finding and its picture, the checks, and then the details."""
    transfer = findings.transfer
    report = Report(
        title="Does a truth direction track being right, or thinking so?",
        finding=finding_in_words(findings, relative=run.config.relative),
        checks=all_checks(run, findings, frame),
        facts=_facts(run.config, findings, frame, has_activations=acts is not None),
    )
    if findings.obstacle is not None:
        add_why_not_testable(report, findings.obstacle, findings.counts, frame, run.config)
    elif transfer is not None:
        add_lead(report, transfer)

    tables.add_counts(report, findings.counts)
    if transfer is not None and acts is not None:
        tables.add_aurocs(report, transfer)
        figures.add_matrices(report, transfer)
        figures.add_layers(report, transfer)
        figures.add_planes(report, transfer, findings.fitted, frame, acts)
        figures.add_controls(report, transfer)
        tables.add_nulls(report, transfer)
    if findings.steering is not None:
        figures.add_steering(report, findings.steering, run.config)
    tables.add_examples(report, frame)
    return report


def _facts(config: Config, findings: Findings, frame: pd.DataFrame, *, has_activations: bool) -> dict[str, str]:
    judgment = "the rank of the probability of Yes" if config.relative else "the probability of Yes"
    facts = {
        "Data": ", ".join(source_names(config.records or config.data)),
        "Threshold": f"{config.threshold:g}, on {judgment}",
    }
    if has_activations:
        facts[MASSIVE_FACT] = _massive_answers(frame)
    if findings.transfer is not None:
        window = findings.transfer.window
        facts["Window"] = f"layers {window[0]} to {window[-1]}"
        facts["Intervals"] = f"95%, from {config.resamples:,} resamples of questions, refitting in each"
        facts["Margin"] = f"a direction is said not to transfer only if its interval lies under an AUROC of {MARGIN}"
        facts["Files"] = "w_mix, w_meta, w_truth and oc_only.safetensors; those of each domain are in directions/"
    facts["Seed"] = str(config.seed)
    return facts


def _massive_answers(frame: pd.DataFrame) -> str:
    if "massive" not in frame:
        return MASSIVE_KEPT
    rows = frame.index[frame["massive"]]
    if rows.empty:
        return "No answer's activations are massive."
    return (
        f"Left out {len(rows):,} of {len(frame):,} answers as massive, with their pairs: each is over 8 times as long "
        f"as the median answer's vector. tables/rows.csv marks them, from record {rows[0] + 1} on. "
        "--massive keep keeps them."
    )
