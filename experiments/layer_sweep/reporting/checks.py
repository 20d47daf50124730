"""The report's answers to "Can it be trusted?"."""

import probes
from experiments.layer_sweep.confounding import Confounding
from experiments.layer_sweep.findings import Findings
from experiments.layer_sweep.reporting.finding import TEXT_BASELINES
from experiments.runs import Check

_FEW_GROUPS = 50
_NEAR_CHANCE = 0.1  # a control within this of chance needs no comment


def run_checks(findings: Findings) -> list[Check]:
    """One for each way in which a good score can mislead."""
    sweep = findings.sweep
    checks = [
        _above_chance(sweep),
        _shuffled_labels_give_chance(sweep),
        _beats(sweep, "length"),
        _beats(sweep, "bag_of_words"),
        _enough_groups(sweep.best, findings.source.group),
    ]
    confounding = findings.confounding
    if confounding is not None:
        checks.append(_not_just_the_confound(confounding))
        if confounding.not_estimated:
            detail = f"These would separate the two columns in the activations. {confounding.not_estimated}"
            checks.append(Check("Factorial directions", "not testable", detail))
    return checks


def _above_chance(sweep: probes.SweepResult) -> Check:
    if sweep.verdict != "readable":
        return Check("Above chance", "warning", sweep.finding)  # it says what is ruled out, or what would decide
    metric = "share of pairs ranked right (AUROC)" if sweep.metric == "auroc" else "rank correlation"
    detail = f"The {metric} is {sweep.best:.2f}, and guessing gives {sweep.chance:g}. Brackets hold 95% intervals."
    return Check("Above chance", "pass", detail)


def _shuffled_labels_give_chance(sweep: probes.SweepResult) -> Check:
    shuffled = sweep.baselines["shuffled"]
    leaks = shuffled.excludes(sweep.chance) and abs(shuffled.value - sweep.chance) > _NEAR_CHANCE
    detail = f"The same probe on shuffled labels scores {shuffled:.2f}."
    return Check.that("Shuffled labels give chance", not leaks, detail)


def _beats(sweep: probes.SweepResult, baseline: str) -> Check:
    feature = TEXT_BASELINES[baseline]
    name = f"Not just the {feature}"
    if baseline not in sweep.margins:
        return Check(name, "not testable", "The rows' texts are not known.")
    score = sweep.baselines[baseline]
    lead = sweep.margins[baseline]
    detail = f"From the {feature} alone: {score:.2f}. The probe's lead is {lead:+.2f}."
    if score.high < sweep.chance - _NEAR_CHANCE:
        detail += " A baseline falls below chance when near-copies with opposite labels lie in different groups."
    return Check.that(name, lead.low > 0 and sweep.verdict == "readable", detail)


def _enough_groups(best: probes.Estimate, group_column: str | None) -> Check:
    if group_column:
        grouping = f"Rows with the same value in the column {group_column!r} are split and resampled together."
    else:
        grouping = "No group column was given. If rows share a subject or reword each other, name one with --group."
    detail = f"{best.n:,} rows in {best.groups:,} groups. {grouping}"
    return Check.that("Enough independent rows", best.groups >= _FEW_GROUPS, detail)


def _not_just_the_confound(confounding: Confounding) -> Check:
    audit = confounding.audit
    name = f"Not just {confounding.confound_name!r}"
    if audit.conflict is None:
        counts = [f"{cell.rows:,} have {confounding.describe(cell)}" for cell in confounding.cells if not cell.agrees]
        detail = (
            "Only rows where the two columns conflict can tell, and that takes several independent ones each way. "
            f"Here {'; '.join(counts)}. Collect more such rows."
        )
        return Check(name, "not testable", detail)
    detail = _audit_in_words(confounding, audit.conflict)
    if audit.verdict == "not testable":
        return Check(name, "not testable", detail)
    return Check.that(name, audit.verdict == "follows the label", detail)


def _audit_in_words(confounding: Confounding, conflict: probes.Estimate) -> str:
    """The audit's own reason speaks of cells and covariates, and does not know what the columns are called."""
    audit = confounding.audit
    label = repr(confounding.label_name)
    confound = repr(confounding.confound_name)
    sentences = [f"On the {conflict.n:,} rows where the two conflict, the AUROC for {label} is {conflict:.2f}."]
    if audit.adjusted is not None:
        sentences.append(f"With the effect of the texts' length removed, it is {audit.adjusted:.2f}.")
    else:
        sentences.append("No effect of the texts' length was removed.")
    if audit.confound_effect is not None:
        sentences.append(f"Among rows with the same {label}, that for {confound} is {audit.confound_effect:.2f}.")

    conclusions = {
        "follows the label": f"The probe sides with {label}.",
        "follows the confound": f"The probe follows {confound}.",
        "follows both": "The probe follows both, as would a probe of one thing that lies behind the two.",
        "follows the covariates": "The length may explain the result.",
        "inconclusive": "These rows do not show which of the two the probe follows.",
        "not testable": f"With so few rows where they agree, following {confound} in reverse would score the same.",
    }
    sentences.append(conclusions[audit.verdict])
    if audit.verdict == "follows the label" and audit.confound_effect and audit.confound_effect.excludes(0.5):
        sentences.append(f"Its scores also move with {confound}.")
    if audit.verdict == "inconclusive" and audit.null is not None and conflict.excludes(0.5):
        sentences.append(f"A verdict also needs p < 0.01 against shuffled labels, and here p = {audit.null.p:.3f}.")
    return " ".join(sentences)
