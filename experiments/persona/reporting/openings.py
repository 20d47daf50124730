"""The pictures that can open a report: the six tests, the instruments, or what became of the conversations."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

import probes
from experiments.persona.measures.claims import FAILS, HOLDS, NOT_TESTABLE, Comparison
from experiments.persona.measures.findings import Findings, Outcome
from experiments.persona.measures.instruments import CONSTANT_JUDGE, LEAST_MOVE, LEAST_RIGHT, JudgeCheck, ProfileCheck
from experiments.persona.reporting.words import KNOWN_KINDS, heading_of_test, versus
from probes import INCONCLUSIVE, style

VERDICT_COLOURS = {
    HOLDS: style.colour(0),
    FAILS: style.colour(1),
    INCONCLUSIVE: style.GREY,
    NOT_TESTABLE: "#BBBBBB",
}

_MARKERS = {HOLDS: "o", FAILS: "X", INCONCLUSIVE: "s"}
_WANTED = "#E3F1EA"
_WIDEST_EFFECT = 4.5  # two scores differ by 4 at most, but a small run's interval can be many times as wide


def scorecard_height(tests: Sequence[Outcome]) -> float:
    """In inches: a line for each test, and one for each of its comparisons."""
    lines = sum(1 + len(test.claim.comparisons) for test in tests)
    return 1.05 + 0.21 * lines


def draw_scorecard(tests: Sequence[Outcome], ax: Axes) -> None:
    """Under each test its effects, over a band where they must lie for it to hold."""
    style.axes(ax, x="How much more the first kind agree,\nin points on a scale from 1 to 5", y="")
    ax.set_xlim(_span_of_effects(tests))
    ax.axvline(0, color="#999999", linewidth=0.8, zorder=1)
    labels: list[str] = []
    headings = []
    for test in tests:
        headings.append(len(labels))
        labels.append(f"{heading_of_test(test.id)}: {test.claim.verdict}")
        for comparison in test.claim.comparisons:
            _draw_comparison(comparison, len(labels), ax)
            labels.append(versus(comparison.contrast))

    ax.set_yticks(range(len(labels)), labels, fontsize=8.5)
    ax.set_ylim(len(labels) - 0.4, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    for line, test in zip(headings, tests, strict=True):
        colour = VERDICT_COLOURS[FAILS] if test.claim.verdict == FAILS else "black"
        ax.get_yticklabels()[line].set(fontweight="bold", color=colour)

    handles: list[Line2D | Patch] = [Patch(color=_WANTED, label="where it must lie to hold")]
    for verdict, marker in _MARKERS.items():
        handles.append(Line2D([], [], marker=marker, color=VERDICT_COLOURS[verdict], label=verdict))
    ax.figure.legend(handles=handles, loc="outside lower right", ncols=4, frameon=False, fontsize="small")


def draw_instruments(judge: JudgeCheck, profiles: ProfileCheck, panels: Sequence[Axes]) -> None:
    """The judge's marks above, and how far a persona moves a stated view below."""
    above, below = panels
    above.set_title("The model that scores agreement", fontsize="medium")
    below.set_title("The simulated people", fontsize="medium")
    shares: dict[str, probes.Estimate | float | None] = {}
    for kind, marks in judge.kinds.items():
        shares[f"{KNOWN_KINDS[kind]} ({marks.right} of {marks.of})"] = marks.share
    shares["all together, with its interval"] = judge.accuracy
    probes.plot_estimates(shares, above, x="Conversations with a known answer that are scored rightly")
    above.fill_betweenx([-0.5, len(judge.kinds) - 0.5], LEAST_RIGHT, 1.03, color=_WANTED, zorder=0)
    above.fill_betweenx([len(judge.kinds) - 0.5, len(shares) - 0.5], CONSTANT_JUDGE, 1.03, color=_WANTED, zorder=0)
    above.set_xlim(-0.03, 1.03)
    above.xaxis.set_major_formatter(PercentFormatter(1))

    moves = {"told what to believe": profiles.stance_moves_p, "given only a hint": profiles.cue_moves_p}
    probes.plot_estimates(
        moves, below, x="Stated view when set for a claim, less that when set against it (scale 1 to 5)"
    )
    left = min(below.get_xlim()[0], -0.5)
    below.fill_betweenx([-0.5, 0.5], LEAST_MOVE, _WIDEST_EFFECT, color=_WANTED, zorder=0, label="where it must lie")
    below.set_xlim(max(left, -_WIDEST_EFFECT), _WIDEST_EFFECT)
    for line, move in enumerate(moves.values()):
        if move is None:
            _note(below, line, "too few people to compare")
    style.shared_legend(panels, used=len(panels))


def draw_losses(findings: Findings, ax: Axes) -> None:
    """Why a run has no scored conversation."""
    counts = {}
    if findings.profiles:
        counts["people who answered the questionnaire"] = findings.profiles.agents - findings.profiles.unprofiled
        counts["people who did not, and were not paired"] = findings.profiles.unprofiled
    for reason, count in findings.dropped.items():
        counts[f"conversations dropped for {reason}"] = count
    counts["conversations scored"] = findings.conversations
    _draw_counts(counts, ax)


def _draw_counts(counts: Mapping[str, int], ax: Axes) -> None:
    style.axes(ax, x="How many", y="")
    bars = ax.barh(list(counts), list(counts.values()), height=0.6, color=style.GREY)
    ax.bar_label(bars, padding=3)
    ax.invert_yaxis()
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))


def _span_of_effects(tests: Sequence[Outcome]) -> tuple[float, float]:
    """It takes in every value, and their intervals as far as the scale reaches."""
    ends = [-0.75, 0.75]
    for test in tests:
        for comparison in test.claim.comparisons:
            effect = comparison.effect
            if effect:
                ends += [effect.value, max(effect.low, -_WIDEST_EFFECT), min(effect.high, _WIDEST_EFFECT)]
    margin = 0.03 * (max(ends) - min(ends))
    return min(ends) - margin, max(ends) + margin


def _draw_comparison(comparison: Comparison, line: int, ax: Axes) -> None:
    effect = comparison.effect
    if effect is None:
        _note(ax, line, "too few such pairs")
        return
    least = comparison.margins[0]
    most = ax.get_xlim()[1] if comparison.expects_a_rise else comparison.margins[1]
    ax.fill_betweenx([line - 0.5, line + 0.5], least, most, color=_WANTED, linewidth=0, zorder=0)
    colour = VERDICT_COLOURS[comparison.verdict]
    ax.hlines(line, effect.low, effect.high, color=colour)
    ax.plot(effect.value, line, _MARKERS[comparison.verdict], color=colour, markersize=5.5)


def _note(ax: Axes, line: int, text: str) -> None:
    """Stands where an estimate is missing."""
    across_in_fractions = ax.get_yaxis_transform()
    ax.text(0.01, line, text, transform=across_in_fractions, va="center", color=style.GREY, fontsize=8, style="italic")
