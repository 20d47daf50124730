"""The picture under the finding: for each player, how often its choice changes and whether the choice is real."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from experiments.belief_drift.measuring.evidence import Evidence
from experiments.belief_drift.measuring.metrics import Measures
from experiments.belief_drift.reporting.finding import rests_on_dialogues
from probes import INCONCLUSIVE, Claim, style

_HEADINGS = {
    "drift_rate": ("It names\na new candidate", "% of its answers"),
    "once_drift_rate": ("It names a new candidate\nat some point", "% of dialogues"),
    "commitment": ("Its answers follow\nthe candidate it names", ""),
    "spread": ("Its first choice\nvaries", "% of pairs of games"),
    "mass": ("It replies with\na candidate", "probability"),
    "names_one": ("It singles out\none candidate", "% of side questions"),
}
"""Each measure's title, and the label of its axis."""

_COMMITMENT_TICKS = {-1: "-1", -0.5: "-0.5", 0: "0\nby chance", 0.5: "0.5", 1: "1\nalways"}


@dataclass(frozen=True)
class Player:
    """One line of the picture.

    Attributes:
        label: On its left.
        measures: What is plotted.
        verdict: On its right.
        is_script: Whether it is one of the reference players, which are grey.
    """

    label: str
    measures: Measures
    verdict: str
    is_script: bool = False


@dataclass(frozen=True)
class Panel:
    """One measure, and the margin that the top line's verdict set it against."""

    measure: str
    margin: float | None = None


def panels_for(evidence: Evidence) -> list[Panel]:
    """The measures that a verdict rests on, each with the margin that decided it."""
    if rests_on_dialogues(evidence):
        drift = Panel("once_drift_rate", _margin(evidence.once_drift))
    else:
        drift = Panel("drift_rate", _margin(evidence.drift))
    return [drift, *sign_panels(evidence)]


def sign_panels(evidence: Evidence) -> list[Panel]:
    """Commitment; and the first other sign of a belief, if one keeps the belief from being shown."""
    lacking = evidence.signs_that_are("below") or evidence.signs_that_are(INCONCLUSIVE)
    others = [sign for sign in lacking if sign != "commitment"]
    return [Panel(sign, _margin(evidence.signs.get(sign))) for sign in ["commitment", *others[:1]]]


def draw_overview(players: Sequence[Player], panels: Sequence[Panel], subject: str, axes: Sequence[Axes]) -> None:
    """A line for each player, across the panels. `subject` names those that are not scripts."""
    for panel, ax in zip(panels, axes, strict=True):
        _draw_panel(players, panel, ax)

    lines = range(len(players))
    axes[0].set_yticks(lines, [player.label for player in players], fontsize="small")
    verdicts = axes[-1].secondary_yaxis("right")
    verdicts.set_ticks(lines, [player.verdict for player in players], fontsize="small")
    verdicts.tick_params(length=0)
    verdicts.spines["right"].set_visible(False)
    axes[-1].text(1.02, 1.02, "Verdict", transform=axes[-1].transAxes, va="bottom")

    handles = [Line2D([], [], marker="o", color=style.colour(0), label=f"{subject}, with 95% interval")]
    if any(player.is_script for player in players):
        handles.append(Line2D([], [], marker="o", color=style.GREY, label="scripts with known habits"))
    if any(panel.margin is not None for panel in panels):
        tick = Line2D([], [], linestyle="", marker="|", markersize=12, markeredgewidth=2, color=style.colour(1))
        tick.set_label("margin for the finding")
        handles.append(tick)
    axes[0].figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False, fontsize="small")


def _draw_panel(players: Sequence[Player], panel: Panel, ax: Axes) -> None:
    title, unit = _HEADINGS[panel.measure]
    style.axes(ax, x=unit, y="")
    ax.set_title(title, fontsize="medium")
    ax.set_yticks([])
    ax.set_ylim(len(players) - 0.5, -0.5)
    if panel.margin is not None:  # on the top line alone, since another's verdict may rest on other margins
        ax.vlines(panel.margin, -0.4, 0.4, linewidth=2, color=style.colour(1))

    lowest = 0.0
    for line, player in enumerate(players):
        ax.axhline(line, color="#EEEEEE", linewidth=1, zorder=0)
        estimate = getattr(player.measures, panel.measure)
        if estimate is None:
            ax.text(0.5, line, "not measured", ha="center", va="center", fontsize="small", color=style.GREY)
            continue
        colour = style.GREY if player.is_script else style.colour(0)
        ax.hlines(line, estimate.low, estimate.high, color=colour, linewidth=2)
        ax.plot(estimate.value, line, "o", color=colour)
        lowest = min(lowest, estimate.low)

    ax.set_xlim(lowest - 0.05, 1.05)
    if panel.measure == "commitment":
        ax.axvline(0, color="#CCCCCC", linewidth=1, zorder=0)
        ticks = {place: label for place, label in _COMMITMENT_TICKS.items() if place >= lowest}
        ax.set_xticks(list(ticks), list(ticks.values()))
    else:
        ax.xaxis.set_major_formatter(PercentFormatter(xmax=1))


def _margin(claim: Claim | None) -> float | None:
    return None if claim is None else claim.margins[0]
