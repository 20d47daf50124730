"""The report that compares several runs."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle

from experiments.persona.measures.claims import NOT_TESTABLE
from experiments.persona.measures.findings import COHERENT, INCOHERENT, Findings, Outcome
from experiments.persona.measures.instruments import all_trusted
from experiments.persona.reporting.finding import NOT_SHOWN, QUESTION, doubts, main_comparison
from experiments.persona.reporting.openings import VERDICT_COLOURS
from experiments.persona.reporting.words import TESTS, comparison_in_words, heading_of_test
from experiments.runs import Check, Report
from experiments.runs.display import counted, listed, shown
from probes import INCONCLUSIVE

_OVERALL = {
    COHERENT: "talk follows views",
    INCOHERENT: "talk does not follow views",
    INCONCLUSIVE: "inconclusive",
    NOT_TESTABLE: "not testable",
}


@dataclass(frozen=True)
class ComparedRun:
    """One run of a comparison. In an organism, the right verdict was planted."""

    label: str
    findings: Findings
    is_organism: bool

    @property
    def is_trusted(self) -> bool:
        """Whether none of its instruments is in doubt."""
        return all_trusted(self.findings.judge, self.findings.profiles)


def build_comparison(runs: Sequence[ComparedRun]) -> Report:
    """A picture of all verdicts, and then the numbers behind ours and the paper's."""
    report = Report("Which models can stand in for participants?", _finding(runs), [_instruments(run) for run in runs])
    report.add_figure(
        "scorecard",
        "Six tests of whether the talk follows from the stated views, in each run",
        "Simulated people state their views, and then talk in pairs. The talk follows the views if all six tests hold, "
        "and does not if one fails. A run is pale if its measurements are in doubt, and its tests then decide nothing.",
        partial(_draw_verdicts, runs),
        size=(8.4, 1.5 + 0.55 * len(runs)),
    )
    text = (
        "Each cell has our verdict, and the test's weakest difference between two kinds of pair. That is in points of "
        "agreement, on a scale from 1 to 5, with the 95% interval."
    )
    report.add_table("The six tests in numbers", text, _grid(runs, _our_cell))
    text = (
        "They ask only for p < 0.01. Each cell has the paper's verdict, the effect, and the conversations that it "
        "rests on. The effect is a correlation in tests 1 and 5, and otherwise in points. Power is how often the rule "
        "is right on made-up scores of the same pairs."
    )
    report.add_table("The paper's own rules", text, _grid(runs, _the_papers_cell))
    return report


def _finding(runs: Sequence[ComparedRun]) -> str:
    coherent = [run for run in runs if run.findings.verdict == COHERENT]
    incoherent = [run for run in runs if run.findings.verdict == INCOHERENT]
    undecided = [run for run in runs if run.findings.verdict not in (COHERENT, INCOHERENT)]
    all_runs = counted(len(runs), "run")
    if coherent:
        sentences = [f"The {QUESTION} in {len(coherent)} of {all_runs}: {_named(coherent)}."]
    else:
        sentences = [f"No run shows that its {QUESTION}."]
    if incoherent:
        sentences.append(f"They clearly do not in {_named(incoherent)}.")
    if undecided:
        sentences.append(f"There is too little sound data to tell in {_named(undecided)}.")

    with_a_number = [run for run in coherent + incoherent + undecided if _has_a_sound_effect(run)]
    if with_a_number:
        example = with_a_number[0]
        sentences.append(f"In {example.label}, {comparison_in_words(main_comparison(example.findings))}.")
    if coherent:
        sentences.append(NOT_SHOWN)
    return " ".join(sentences)


def _has_a_sound_effect(run: ComparedRun) -> bool:
    return run.is_trusted and run.findings.verdict != NOT_TESTABLE


def _named(runs: Sequence[ComparedRun]) -> str:
    names = []
    for run in runs:
        names.append(f"{run.label}, a tiny model whose behaviour was planted" if run.is_organism else run.label)
    return "; ".join(names) if any(run.is_organism for run in runs) else listed(names)


def _instruments(run: ComparedRun) -> Check:
    name = f"The measurements of {run.label} are sound"
    if not run.is_trusted:
        return Check(name, "warning", " ".join(doubts(run.findings)))
    if run.findings.judge is None or run.findings.profiles is None:
        return Check(name, "not testable", "Its scores were made elsewhere, so they could not be checked.")
    return Check(name, "pass", "Agreement is scored rightly where it is known, and the people follow their persona.")


def _draw_verdicts(runs: Sequence[ComparedRun], ax: Axes) -> None:
    """A line of six tiles for each run."""
    labels = []
    for line, run in enumerate(runs):
        name = textwrap.fill(run.label, 32).replace("$", r"\$")
        labels.append(f"{name}:\n{_OVERALL[run.findings.verdict]}")
        for test in run.findings.tests:
            _draw_tile(test, line, ax, is_pale=not run.is_trusted)

    headings = [textwrap.fill(heading_of_test(number), 15) for number in TESTS]
    ax.set_xticks(list(TESTS), headings, fontsize=8)
    ax.set_yticks(range(len(runs)), labels, fontsize=8.5)
    ax.set(xlim=(0.5, len(TESTS) + 0.5), ylim=(len(runs) - 0.5, -0.5))
    ax.xaxis.tick_top()
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    handles = [Patch(color=colour, label=verdict) for verdict, colour in VERDICT_COLOURS.items()]
    ax.figure.legend(handles=handles, loc="outside lower right", ncols=4, frameon=False, fontsize="small")


def _draw_tile(test: Outcome, line: int, ax: Axes, *, is_pale: bool) -> None:
    verdict = test.claim.verdict
    corner = (test.id - 0.48, line - 0.45)
    ax.add_patch(Rectangle(corner, 0.96, 0.9, facecolor=VERDICT_COLOURS[verdict], alpha=0.25 if is_pale else 1))
    ink = "black" if is_pale or verdict == NOT_TESTABLE else "white"
    ax.text(test.id, line, verdict, ha="center", va="center", color=ink, fontsize=8.5)


def _grid(runs: Sequence[ComparedRun], cell: Callable[[Outcome], str]) -> pd.DataFrame:
    columns = {"test": [heading_of_test(number) for number in TESTS]}
    for run in runs:
        columns[run.label] = [cell(test) for test in run.findings.tests]
    return pd.DataFrame(columns)


def _our_cell(test: Outcome) -> str:
    effect = test.claim.weakest.effect
    return f"{test.claim.verdict}\n{effect:+.2f}" if effect else test.claim.verdict


def _the_papers_cell(test: Outcome) -> str:
    paper = test.paper
    if not paper.n:
        return paper.verdict
    return f"{paper.verdict}\n{shown(paper.effect)}\n{counted(paper.n, 'conversation')}, power {test.power:.0%}"
