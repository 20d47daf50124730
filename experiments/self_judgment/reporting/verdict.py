"""The finding in words, the checks on it, and what to change when there is none."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from experiments.runs import Check, shown
from experiments.self_judgment.config import Config
from experiments.self_judgment.measures.cells import FEWEST, MEANINGS, lacking, source_domains

_LEAST_MASS = 0.2
_COMFORTABLE = 30
_VERDICTS = {
    "self-judgment": "Across domains, the model's own judgment transfers, and correctness does not detectably.",
    "correctness": "Across domains, correctness transfers, and the model's own judgment does not detectably.",
    "both": "Across domains, both correctness and the model's own judgment transfer.",
    "neither": "Across domains, neither correctness nor the model's own judgment transfers detectably.",
}


def obstacle(frame: pd.DataFrame, summary: Mapping[str, Any], config: Config, *, has_activations: bool) -> str | None:
    """Why the question cannot be answered, and what to change; or `None`."""
    judge, kept = summary["judge"], frame["cell"][frame["cell"] != ""]
    if frame.empty:
        return (
            "No question got both a right and a wrong answer. Use questions that the model gets right some of the "
            "time, more samples, or more tokens if the samples were cut off."
        )
    if judge["mass"] is not None and judge["mass"] < _LEAST_MASS:
        return (
            f"The model cannot judge: Yes and No hold only {judge['mass']:.2f} of its probability. Use a larger or an "
            "instruction-tuned model, or reword the prompt 'judge'."
        )
    if summary["verdict"] != "not testable":
        return None
    if not has_activations and source_domains(frame):
        return "The records are counted, but have no activations. Name the --model that wrote them, or a --reader."
    if kept.isin(["A", "C"]).nunique() < 2:
        did = "was confident of too few answers" if kept.empty else "judged all that were kept alike"
        return (
            f"The model cannot judge at this threshold: it {did}, with p_judge mostly from {judge['range'][0]:.2f} to "
            f"{judge['range'][1]:.2f}. Use a larger model, a lower --threshold, or --relative."
        )
    if short := {name: cells for name, own in frame.groupby("domain", sort=False) if (cells := lacking(own))}:
        where = "; ".join(
            f"{name} lacks {', '.join(f'{c} ({MEANINGS[c]})' for c in cells)}" for name, cells in short.items()
        )
        return (
            f"A cell needs {FEWEST} questions, in two domains, and {where}. Use more or harder questions, "
            f"multiple-choice ones, or {'a lower --threshold' if config.relative else '--relative'}."
        )
    return "Transfer needs a second domain with answers in cells B and C. Add one."


def finding(summary: Mapping[str, Any]) -> str:
    cells = "/".join(map(str, summary["cells"].values()))
    if summary["reason"]:
        return f"The comparison is not testable. {summary['reason']} Cells A/B/C/D hold {cells} answers."
    found = summary["across_domains"]
    return (
        f"{_VERDICTS[summary['verdict']]} Where the two disagree, W_meta ranks answers by the model's judgment with an "
        f"AUC of {found['meta']:.2f}, and W_truth by their correctness with {found['truth']:.2f}; chance is 0.5. "
        f"Delta_CB is {shown(found['delta_cb'])}. Cells A/B/C/D hold {cells} answers."
    )


def checks(summary: Mapping[str, Any], frame: pd.DataFrame, config: Config, header: Mapping[str, Any]) -> list[Check]:
    found = [*_judge_checks(summary["judge"], config), *_data_checks(summary, frame, header)]
    if not summary["across_domains"] or summary["verdict"] == "not testable":
        return [*found, Check("Transfer across domains", "not testable", summary["reason"])]
    return found + _result_checks(summary)


def _judge_checks(judge: Mapping[str, Any], config: Config) -> list[Check]:
    auroc, name = judge["auroc"], "The model can judge its answers"
    if auroc is None:
        found = [Check(name, "not testable", "There are too few judged answers.")]
    else:
        found = [Check.that(name, auroc.low > 0.5, f"p_judge tells right from wrong with an AUROC of {auroc:.2f}.")]
    for key, options in (("mass", "Yes or No"), ("mass_letters", "X or Y")):
        if judge[key] is not None:
            detail = f"The two hold {judge[key]:.2f} of its probability, on average."
            found.append(Check.that(f"It replies {options}", judge[key] >= 0.5, detail))
    if config.relative:
        detail = (
            f"The threshold {config.threshold:g} applies to p_judge's rank in its domain. 'Doubted' then means "
            "less endorsed than most, and the model may still have said Yes."
        )
        found.append(Check("The threshold is the paper's", "warning", detail))
    return found


def _data_checks(summary: Mapping[str, Any], frame: pd.DataFrame, header: Mapping[str, Any]) -> list[Check]:
    found = []
    used = {name for pair in summary.get("averaged_over", []) for name in pair} or set(summary["cells_by_domain"])
    if sizes := [(n, name, cell) for name in used for cell, n in summary["cells_by_domain"][name].items()]:
        n, name, cell = min(sizes)
        detail = f"The smallest cell sets the noise: {cell} ({MEANINGS[cell]}) of {name}, with {n} answers."
        found.append(Check.that("Every cell is well filled", n >= _COMFORTABLE, detail))
    if wrong := summary["cells"]["C"]:
        near = summary["near_matches_in_c"]
        detail = f"{near} of its {wrong} answers nearly match the reference name, and may only be misspelt."
        found.append(Check.that("Cell C is really wrong", near <= wrong / 10, detail))
    if shared := int((frame.groupby("question")["domain"].nunique() > 1).sum()):
        found.append(Check("The domains are distinct", "warning", f"{shared} questions are in more than one domain."))
    writers, reader = set(frame["model"].dropna()), header.get("model", {}).get("name")
    if writers and reader and writers != {reader}:
        detail = (
            f"The records name {', '.join(sorted(writers))}. If {reader} is not that, this is another model's reading."
        )
        found.append(Check("The model reads its own answers", "warning", detail))
    return found


def _result_checks(summary: Mapping[str, Any]) -> list[Check]:
    found, headline = [], summary["across_domains"]
    claimed = [name for name in ("meta", "truth") if headline[name].low > 0.5]
    for null, own in summary["nulls"].items():
        detail = ", ".join(f"W_{name} p = {own[name]['p']:.3f}" for name in ("meta", "truth"))
        if claimed:
            found.append(Check.that(f"It beats {null}", all(own[name]["p"] <= 0.05 for name in claimed), f"{detail}."))
    testable = {
        name: own for name, own in summary["controls"].items() if all(own.get(key) for key in ("meta", "truth"))
    }
    if claimed:
        lost = [name for name, own in testable.items() if any(own[key].low <= 0.5 for key in claimed)]
        detail = f"{len(testable)} of {len(summary['controls'])} controls are testable."
        detail += f" The interval reaches chance under: {', '.join(lost)}." if lost else ""
        name = "It survives the controls"
        found.append(Check.that(name, not lost, detail) if testable else Check(name, "not testable", detail))
    cosines = ", ".join(f"{cosine:.2f} in {name}" for name, cosine in summary["cosine_meta_truth"].items())
    erased = headline.get("erased")
    detail = (
        f"With W_meta erased from it, W_truth ranks answers judged alike by correctness with {shown(erased)}. "
        f"Their cosine is {cosines}. "
        "One axis of confidence alone can give a large Delta_CB, so that does not show two separate variables, "
        "and a failure to transfer does not show that the model has no knowledge of correctness."
    )
    return [*found, Check.that("Correctness has an axis of its own", bool(erased and erased.low > 0.5), detail)]
