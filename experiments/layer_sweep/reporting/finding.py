"""The report's first sentences, for a reader who knows neither probes nor AUROC."""

import probes
from experiments.layer_sweep.confounding import Confounding
from experiments.layer_sweep.findings import Findings
from experiments.runs.display import percent

TEXT_BASELINES = {"length": "length", "bag_of_words": "words"}
"""The baselines that read only the texts, and what of them they read."""


def state_finding(findings: Findings) -> str:
    """Two to four sentences: the verdict, its number, its main limit, and what the audit found."""
    sweep = findings.sweep
    sentences = [_verdict(findings), _score(findings)]
    if sweep.best.high < sweep.chance:
        sentences.append(
            "That is worse than guessing, as happens when near-copies with opposite labels are split between training "
            "and testing; --group keeps them together."
        )
    elif sweep.verdict == "not readable":
        sentences.append("Another kind of probe, or more rows to learn from, might still find it.")
    elif sweep.verdict == "inconclusive":
        sentences.append("More rows could decide it.")
    elif sweep.margins:
        sentences.append(_against_baselines(sweep))
    if findings.confounding is not None:
        sentences.append(_against_confound(findings.confounding))
    return " ".join(sentences)


def _verdict(findings: Findings) -> str:
    sweep = findings.sweep
    label = findings.source.label.name
    if sweep.verdict == "not readable":
        return f"The column {label!r} could not be read from the model's activations, at any layer that was tried."
    if sweep.verdict == "inconclusive":
        return f"It is inconclusive whether the column {label!r} can be read from the model's activations."

    place = f"at layer {sweep.best_layer}"
    if sweep.choice.pooling:
        place += f" with --pool {sweep.choice.pooling}"
    if len(sweep.curve) > 1:
        place = f"best {place}"
    layers_tried = len({choice.layer for choice in sweep.curve})
    if layers_tried > 1:
        place += f" among the {layers_tried} {'layers ' if sweep.choice.pooling else ''}tried"
    confounding = findings.confounding
    if confounding is not None and confounding.audit.verdict == "follows the confound":
        return (
            f"The column {label!r} seems readable from the model's activations, {place}, "
            f"but what is read goes more with {confounding.confound_name!r}."
        )
    return f"The column {label!r} can be read from the model's activations, {place}{_rivals(sweep)}."


def _rivals(sweep: probes.SweepResult) -> str:
    """The best layer alone would overstate how sharply it is located."""
    others = [layer for layer in sweep.tied_layers if layer != sweep.best_layer]
    if not others:
        return ""
    which = f"layer {others[0]}" if len(others) == 1 else f"{len(others)} other layers"
    return f", though {which} may be as good"


def _score(findings: Findings) -> str:
    """An AUROC is how often a pair of rows is put in the right order, so it is said that way."""
    best = findings.sweep.best
    classes = findings.sweep.probe.classes_
    if classes is None:
        return (
            "On unseen rows, a probe (a small regression) predicts it with a rank correlation of "
            f"{best.value:.2f} (95% interval {best.low:.2f} to {best.high:.2f}; guessing gives 0, and the best is 1)."
        )
    if len(classes) == 2:
        negative, positive = map(findings.source.label.spelled, classes.tolist())
        task = f"Given two unseen rows, one marked {positive!r} and one {negative!r}"
        answer = "tells which is which"
    else:
        task = f"Asked which of two unseen rows is in a given one of the {len(classes)} classes"
        answer = "is right"
    return (
        f"{task}, a probe (a small classifier) {answer} {percent(best.value)} of the time "
        f"(95% interval {percent(best.low)} to {percent(best.high)}; guessing gives 50%)."
    )


def _against_baselines(sweep: probes.SweepResult) -> str:
    """Against the strongest baseline that the probe does not clearly beat, or else the strongest of all."""
    unbeaten = [name for name, lead in sweep.margins.items() if lead.low <= 0]
    rival = max(unbeaten or sweep.margins, key=lambda name: sweep.baselines[name].value)
    value = sweep.baselines[rival].value
    score = percent(value) if sweep.metric == "auroc" else f"{value:.2f}"
    if not unbeaten:
        return f"That is clearly better than going by the texts' words or length alone (at best {score})."
    return (
        f"But that is not clearly better than going by the texts' {TEXT_BASELINES[rival]} alone ({score}), "
        "so the probe may be reading only their surface."
    )


def _against_confound(confounding: Confounding) -> str:
    audit = confounding.audit
    label = confounding.label_name
    confound = confounding.confound_name
    untested = f"Whether it follows {confound!r} instead could not be tested"
    if audit.conflict is None:
        return f"{untested}: too few rows have {confound!r} pointing to the wrong answer."
    if audit.verdict == "not testable":
        return f"{untested}: the two columns agree in too few rows."
    is_reversed = audit.verdict == "follows the confound" and audit.conflict.value > 0.5
    if is_reversed and audit.agreement is not None:
        how_often = _how_often(audit.agreement)
        return f"It follows {confound!r} in reverse: where the two columns agree, it tells which is which {how_often}."

    conclusions = {
        "follows the label": f"so it does not just follow {confound!r}",
        "follows the confound": f"so it sides with {confound!r}",
        "follows both": f"and it follows both {label!r} and {confound!r}",
        "follows the covariates": "but the texts' length may explain that",
        "inconclusive": "and which of the two columns it follows is inconclusive",
    }
    return (
        f"Among the {audit.conflict.n:,} rows where {confound!r} points to the wrong answer, "
        f"it tells which is which {_how_often(audit.conflict)}, {conclusions[audit.verdict]}."
    )


def _how_often(auroc: probes.Estimate) -> str:
    return f"{percent(auroc.value)} of the time ({percent(auroc.low)} to {percent(auroc.high)})"
