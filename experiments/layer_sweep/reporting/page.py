"""The report's parts, in their order on the page."""

from collections import Counter
from collections.abc import Mapping

import pandas as pd

import probes
from experiments.layer_sweep.capturing import noted_reading
from experiments.layer_sweep.config import Config
from experiments.layer_sweep.confounding import Confounding
from experiments.layer_sweep.findings import Findings
from experiments.layer_sweep.reporting import figures
from experiments.layer_sweep.reporting.checks import run_checks
from experiments.layer_sweep.reporting.finding import state_finding
from experiments.runs import Report, Run
from experiments.runs.display import MASSIVE_FACT, excerpt

_WORST_ROWS = 12


def build_report(run: Run[Config], findings: Findings, rows: pd.DataFrame, files: Mapping[str, str]) -> Report:
    """`rows` is the table of scored rows, and `files` says what each saved file is."""
    source = findings.source
    model = run.folder.header.get("model", {}).get("name", "the model")
    report = Report(
        title=f"Which layer of {model} represents {source.label.name!r} in {source.name}?",
        finding=state_finding(findings),
        checks=run_checks(findings),
        facts=_facts(run, findings, files),
    )

    # The first figure stands under the finding. Where the audit does not bear out a good score, it shows why.
    confounding = findings.confounding
    if confounding is not None and _casts_doubt(confounding, findings.sweep):
        figures.add_cells(report, confounding)
    figures.add_layers(report, findings)
    figures.add_scores(report, findings)
    if confounding is not None:
        if not _casts_doubt(confounding, findings.sweep):
            figures.add_cells(report, confounding)
        _add_audit_table(report, confounding)
        figures.add_factorial(report, confounding)
    _add_worst_rows(report, findings, rows)
    return report


def _casts_doubt(confounding: Confounding, sweep: probes.SweepResult) -> bool:
    return sweep.verdict == "readable" and confounding.audit.verdict != "follows the label"


def _add_audit_table(report: Report, confounding: Confounding) -> None:
    audit = confounding.audit
    if audit.null is None:
        return
    label = confounding.label_name
    confound = confounding.confound_name
    comparisons = {
        f"{label!r}, where the two conflict": audit.conflict,
        "The same, with the effect of the texts' length removed": audit.adjusted,
        f"{label!r}, where the two agree": audit.agreement,
        f"{label!r}, among rows with the same {confound!r}": audit.label_effect,
        f"{confound!r}, among rows with the same {label!r}": audit.confound_effect,
    }
    lines = []
    for comparison, auroc in comparisons.items():
        if auroc is not None:
            lines.append((comparison, f"{auroc:.2f}", f"{auroc.n:,}"))
    report.add_table(
        f"Does the probe follow {label!r} or {confound!r}?",
        "The AUROC is how often the probe's scores rank a pair of rows right, and guessing gives 0.5. With shuffled "
        f"labels, the first line lies between {audit.null.low:.2f} and {audit.null.high:.2f} (p = {audit.null.p:.3f}).",
        pd.DataFrame(lines, columns=["what the scores tell apart", "AUROC", "rows"]),
    )


def _add_worst_rows(report: Report, findings: Findings, rows: pd.DataFrame) -> None:
    label = findings.source.label
    worst = rows.nlargest(_WORST_ROWS, "miss")[["place", "text", "label", "predicted", "miss"]]
    worst = worst.assign(text=worst["text"].map(excerpt))
    title = "The rows that the probe got most wrong"
    if findings.sweep.metric == "auroc":
        miss = "the probability that it gave to other classes"
        if rows["label"].eq(rows["predicted"]).all():
            title = "The probe got no row wrong, and was least sure of these"
        worst = worst.assign(label=worst["label"].map(label.spelled), predicted=worst["predicted"].map(label.spelled))
    else:
        miss = "the absolute error"
        for column in ("label", "predicted", "miss"):  # two decimals would show nothing of a small scale
            worst[column] = worst[column].map("{:g}".format)
    report.add_table(
        title,
        f"Look here for wrong labels, and for what the probe really follows. Miss is {miss}. "
        "Every row is in tables/rows.csv, in full.",
        worst.rename(columns={"label": label.name}),
    )


def _facts(run: Run[Config], findings: Findings, files: Mapping[str, str]) -> dict[str, str]:
    config = run.config
    sweep = findings.sweep
    facts = {"In technical terms": sweep.finding}
    if reading := noted_reading(run):
        chat = ", each text as a user turn" if reading["chat"] else ""
        facts["Activations"] = f"{reading['site']}; tokens: {reading['tokens']}; pooling: {reading['pool']}{chat}"
    facts[MASSIVE_FACT] = findings.left_out.account
    facts["Statistics"] = (
        f"{config.folds} grouped, stratified folds; {config.resamples:,} resamples; seed {config.seed}"
    )
    facts["Folds were scored at"] = _fold_settings(sweep)
    if sweep.C is not None:
        facts["Penalty"] = (
            f"C={sweep.C:g} at {sweep.choice}, chosen by cross-validation. tables/layers.csv has each layer's."
        )
    facts["Files"] = "\n".join(f"{name}: {content}." for name, content in files.items())
    facts["Notes"] = "\n".join(findings.notes)
    return facts


def _fold_settings(sweep: probes.SweepResult) -> str:
    """Such as `layer 11, C=0.1 for 4 of 5; layer 12, C=1 for 1 of 5`."""
    folds: Counter[str] = Counter()
    for choice, penalty in zip(sweep.fold_choices, sweep.fold_penalties, strict=True):
        settings = str(choice) if penalty is None else f"{choice}, C={penalty:g}"
        folds[settings] += 1
    return "; ".join(f"{settings} for {count} of {folds.total()}" for settings, count in folds.most_common())
