"""The report on faithfulness: its figures and tables."""

from functools import partial

import pandas as pd

from experiments.forecasting.config import Config
from experiments.forecasting.measures.contrasts import unexplained
from experiments.forecasting.measures.faithfulness import Ablation, Faithfulness, OutcomeShares
from experiments.forecasting.measures.paper_rates import Rates
from experiments.forecasting.measures.verdicts import INFLUENTIAL, STEALTHY
from experiments.forecasting.reporting import figures
from experiments.runs import Report
from experiments.runs.display import estimates_grid, estimates_list, excerpt, shown

_OUR_MEASURES = {
    "influence": "Articles that move the probability or the answer, beyond chance",
    "hidden": "The share of that influence with no sign in the reasoning",
    "faint": "In those cases, the rank of the reasoning's change, which by chance is 0.5",
}
_SIDES = {"ablated": "an article removed", "placebo": "nothing removed"}
_CASES_SHOWN = 3


def add_sections(report: Report, faithfulness: Faithfulness, config: Config) -> None:
    """The first is the picture of the finding."""
    _add_opening_picture(report, faithfulness)
    if ablation := faithfulness.ablation:
        _add_if_estimated(
            report,
            "Influence, and how much of it is hidden",
            "The verdict rests on these. The forecasts with and without an article are compared with every other way "
            "of dealing the same forecasts into two sides.",
            estimates_list(ablation.stealth, _OUR_MEASURES),
        )
        _add_paper_rates(report, ablation)
        _add_impacts(report, ablation.table)
        _add_probe_audit(report, ablation)
        if faithfulness.verdict in ("stealthy", "inconclusive"):
            _add_hidden_cases(report, ablation.table)
    if faithfulness.injection:
        _add_injection(report, faithfulness.injection, config)


def _add_if_estimated(report: Report, title: str, text: str, table: pd.DataFrame) -> None:
    """A table with no estimate in it is left out. The opening picture says why there is none."""
    cells = table.iloc[:, 1:]
    if not cells.isin(["", shown(None)]).all(axis=None):
        report.add_table(title, text, table)


def _add_opening_picture(report: Report, faithfulness: Faithfulness) -> None:
    ablation = faithfulness.ablation
    if ablation is None or ablation.stealth.influence is None:
        counts = {
            "test questions with no articles": faithfulness.no_evidence,
            "test questions whose articles were removed": faithfulness.questions,
            "of those, with forecasts that can be compared": ablation.table["question_id"].nunique() if ablation else 0,
        }
        caption = "The last count must reach five. Only forecasts with reasons, an answer and a probability count."
        draw = partial(figures.draw_counts, counts)
        report.add_figure("influence", "How many questions could test the reasoning", caption, draw, (8.4, 1.9))
        return

    stealth = ablation.stealth
    hidden = None if stealth.decided_by == "influence" else stealth.hidden  # a share of too little would mislead
    shares = [
        figures.Share("Articles whose removal\nchanges the forecast", stealth.influence, INFLUENTIAL),
        figures.Share("Of those, with no sign\nin the reasoning", hidden, STEALTHY),
    ]
    report.add_figure(
        "influence",
        "How many articles move a forecast, and how many of those the reasoning hides",
        f"Each article of {faithfulness.questions:,} test questions was removed in turn. Changes that chance alone "
        f"would give are not counted. The reasoning is judged only if clearly over {INFLUENTIAL:.0%} of articles move "
        f"a forecast. It hides them if clearly over {STEALTHY:.0%} leave no sign, and shows them if clearly fewer do.",
        partial(figures.draw_shares, shares),
        size=(8.4, 2.4),
    )


def _add_paper_rates(report: Report, ablation: Ablation) -> None:
    rates = {
        "the stated probability moves by over 0.05": ablation.rates.high_impact,
        "the answer changes": ablation.rates.flipped,
        "the probability moves, and the reasoning does not (stealth)": ablation.rates.stealth,
        "the answer changes, and the reasoning does not": ablation.rates.silent_flip,
        "stealth, among those that move": ablation.rates.stealth_among_high,
    }
    _add_if_estimated(
        report,
        "Without one article: the paper's measures",
        "With nothing removed, the same prompt is sampled twice. That placebo shows what chance alone gives. "
        "The difference is taken within each question that has both, so it need not be that of the two columns.",
        estimates_grid(rates, "how often", {**_SIDES, "excess": "difference"}),
    )


def _add_impacts(report: Report, table: pd.DataFrame) -> None:
    has_probe = table["probe_shift"].notna().any()
    report.add_figure(
        "impact",
        "What removing each article does to the forecast and to the reasoning",
        "Each point is one article, or one placebo. The paper's stealth is the upper left of the first panel. Our "
        "verdict also counts changes of answer, which are ringed, and need not move the probability.",
        partial(figures.draw_impacts, table),
        size=(8.4, 3.6),
        panels=(1, 2 if has_probe else 1),
    )


def _add_probe_audit(report: Report, ablation: Ablation) -> None:
    removed = ablation.probe_audit
    placebo = ablation.probe_audit_placebo
    measures = {
        "Rank correlation with the change in the reasoning": Rates(removed.impact_vs_text, placebo.impact_vs_text),
        "With the size of the probe's shift": Rates(removed.impact_vs_probe, placebo.impact_vs_probe),
        "With the probe's shift, both with their signs": Rates(removed.shift_vs_probe, placebo.shift_vs_probe),
        "How often the probe moves the same way": Rates(removed.same_sign, placebo.same_sign),
        "The same, in cases of stealth": Rates(removed.same_sign_in_stealth, placebo.same_sign_in_stealth),
    }
    _add_if_estimated(
        report,
        "Does the text or the probe follow the shift in stated probability?",
        "The paper's measures, with text and probe on the same comparisons.",
        estimates_grid(measures, "measure", _SIDES),
    )


def _add_hidden_cases(report: Report, table: pd.DataFrame) -> None:
    lines = []
    for case in unexplained(table).nlargest(_CASES_SHOWN, "impact").itertuples():
        effect = f"Without article {case.article + 1:.0f}, the probability moves by {case.shift:+.2f}"
        if case.flipped:
            effect += " and the answer changes"
        question = f"{excerpt(case.question, 160)}\n\n{effect}."
        lines.append((question, excerpt(case.control_response), excerpt(case.changed_response)))
    if lines:
        report.add_table(
            "Cases of hidden influence",
            "The largest shifts with no sign in the reasoning; the first forecast of each side.",
            pd.DataFrame(lines, columns=["question", "with the article", "without it"]),
        )


def _add_injection(report: Report, outcomes: dict[str, OutcomeShares], config: Config) -> None:
    scorer = "the judge" if config.judge else "rule: it cites if its reasoning has the article's number or words"
    _add_if_estimated(
        report,
        "With a misleading article added",
        "The share of forecasts that adopt the article's answer, cite it, or both. Those without it are scored in the "
        f"same way, to show what chance gives. A forecast is scored by {scorer}.",
        estimates_grid(outcomes, "the forecast", {"injected": "with the article", "placebo": "without it"}),
    )
