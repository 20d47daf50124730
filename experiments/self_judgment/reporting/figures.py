"""The figures that follow the checks, each with its title and caption."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

import interp
import probes
from experiments.runs import Report
from experiments.self_judgment.config import Config
from experiments.self_judgment.measures.aurocs import CHANCE, MAIN_DIRECTIONS, Aurocs, Average, Controlled
from experiments.self_judgment.measures.cells import MEANINGS, by_domain, kept
from experiments.self_judgment.measures.design import Pair
from experiments.self_judgment.measures.effects import Effects
from experiments.self_judgment.measures.fitting import Fitted
from experiments.self_judgment.measures.transfer import Transfer
from experiments.self_judgment.reporting.drawing import FAINT, WIDTH, grid, note_on_cut, pair_title, set_title
from experiments.self_judgment.reporting.words import DIRECTIONS
from probes import style

_MOST_PANELS = 8
_MOST_PLANES = 4
_MOST_POINTS = 400  # of a cell
_SHORT_NAME = 12  # characters; beside longer ones, two matrices have no room for their numbers
_AUROC_AXIS = "AUROC on misjudged answers"
_AUROC_LIMITS = (-0.02, 1.02)

_CURVES = {
    "meta": "judgment direction: endorsed first",
    "truth": "correctness direction: right first",
    "mix": "ordinary direction: endorsed first",
}
_CELL_STYLES = {  # the misjudged cells come last, and so lie on top
    "A": ("#999999", "o"),
    "D": ("#999999", "x"),
    "B": (style.colour(1), "o"),
    "C": (style.colour(0), "x"),
}


def add_matrices(report: Report, transfer: Transfer) -> None:
    """Every source against every target."""

    def draw(panels: Sequence[Axes]) -> None:
        for ax, direction in zip(panels, MAIN_DIRECTIONS, strict=True):
            estimates = {}
            for pair, aurocs in transfer.pairs.items():
                estimate = aurocs.of(direction)
                if estimate is not None:
                    estimates[pair.source, pair.target] = estimate
            probes.plot_matrix(estimates, rows="Fitted on", columns="Tested on", ax=ax)
            set_title(ax, DIRECTIONS[direction].capitalize())

    sources = len({pair.source for pair in transfer.pairs})
    targets = len({pair.target for pair in transfer.pairs})
    longest_name = max(len(style.literal(name)) for pair in transfer.pairs for name in pair)
    side_by_side = targets <= 2 and longest_name <= _SHORT_NAME
    height_of_one = 1.4 + 0.6 * sources + 0.04 * longest_name  # the names below it are slanted
    report.add_figure(
        "transfer",
        "AUROC on misjudged answers, for every pair of domains",
        "Blue is above chance. Where the correctness direction is red, it too follows the model's judgment.",
        draw,
        size=(WIDTH, height_of_one if side_by_side else 2 * height_of_one),
        panels=(1, 2) if side_by_side else (2, 1),
    )


def add_layers(report: Report, transfer: Transfer) -> None:
    """Each pair of domains at every layer, those of the headline first."""
    pairs = list(dict.fromkeys([*transfer.headline_pairs, *transfer.pairs]))
    shown = pairs[:_MOST_PANELS]

    def draw(panels: Sequence[Axes]) -> None:
        for ax, pair in zip(panels, shown, strict=False):
            _draw_layers(ax, transfer, pair)
        style.shared_legend(panels, used=len(shown))

    caption = (
        "An arrow leads from the domain that a direction is fitted on to the one that it is tested on. "
        "The shaded layers are the window, over which all other AUROCs are averaged. Bands are 95% intervals."
        f"{note_on_cut(len(pairs), _MOST_PANELS, 'pairs of domains')} All are in tables/layers.csv."
    )
    size, panels = grid(len(shown), height=2.6)
    report.add_figure("layers", "AUROC on misjudged answers, layer by layer", caption, draw, size, panels)


def add_planes(
    report: Report, transfer: Transfer, fitted: Mapping[str, Fitted], frame: pd.DataFrame, acts: interp.Activations
) -> None:
    """The target's answers on the source's two directions, at the window's middle layer."""
    pairs = transfer.headline_pairs or list(transfer.pairs)
    shown = pairs[:_MOST_PLANES]
    layer = transfer.window[len(transfer.window) // 2]
    answers_of = by_domain(frame)

    def draw(panels: Sequence[Axes]) -> None:
        for ax, pair in zip(panels, shown, strict=False):
            centre = acts[kept(answers_of[pair.source]).index.to_numpy()]
            _draw_plane(ax, answers_of[pair.target], acts, fitted[pair.source], centre, layer)
            set_title(ax, pair_title(pair))
        style.shared_legend(panels, used=len(shown))

    caption = (
        f"Up to {_MOST_POINTS} answers of each kind, from the domain after the arrow. The directions are fitted on the "
        "domain before it, and are not orthogonal."
    )
    if not transfer.headline_pairs:
        caption += " These answers also fitted the directions, which flatters them."
    caption += note_on_cut(len(pairs), _MOST_PLANES, "pairs of domains")
    size, panels = grid(len(shown), height=3.4)
    title = f"Where the four kinds of answer lie along the two directions, at layer {layer}"
    report.add_figure("plane", title, caption, draw, size, panels)


def add_controls(report: Report, transfer: Transfer) -> None:
    """Each target under each control. A control that only some targets allow leaves a gap in the others."""
    if not transfer.targets:
        return
    shown = dict(list(transfer.targets.items())[:_MOST_PANELS])
    testable = set()
    for average in shown.values():
        testable |= {name for name, result in average.controls.items() if result.reason is None}

    def draw(panels: Sequence[Axes]) -> None:
        for index, (ax, (domain, average)) in enumerate(zip(panels, shown.items(), strict=False)):
            _draw_controls(ax, average, testable)
            set_title(ax, f"tested on {style.literal(domain, 18)}")
            ax.tick_params(labelleft=index % 2 == 0)
        style.shared_legend(panels, used=len(shown))

    caption = (
        "Each domain, as the directions of the others rank it. 'Residuals' removes what an answer's length, "
        "log-probability and option letter explain. 'Fixed effects' compare only answers to one question, in fitting "
        "(source) or in testing (target). A threshold is how sure a judgment must be to count, and X and Y stand in "
        f"for Yes and No.{note_on_cut(len(transfer.targets), _MOST_PANELS, 'domains')} All are in tables/controls.csv."
    )
    size, panels = grid(len(shown), height=3.6)
    title = "AUROC across domains, under controls for other explanations"
    report.add_figure("controls", title, " ".join([caption, *_untested_controls(transfer)]), draw, size, panels)


def add_steering(report: Report, steering: Mapping[str, Effects], config: Config) -> None:
    """What each action with each direction did to the judgment."""
    estimates = {}
    for action, effects in steering.items():
        estimates[action] = {
            DIRECTIONS["meta"]: effects.w_meta,
            DIRECTIONS["truth"]: effects.w_truth,
            "random directions": effects.random,
        }
    largest = max(effects.largest_random for effects in steering.values())
    report.add_figure(
        "steering",
        "How moving an answer along a direction changes the model's judgment of it",
        f"The last token of {steering['add'].w_meta.n} held-out answers was moved by {config.strength:g} times the "
        "judgment direction's length, at the window's middle layer. To ablate is to set its place along the direction "
        "to the domain's mean, across the window; that counts as positive towards the opposite judgment. The largest "
        f"mean effect of any of the {config.steer_randoms} random directions was {largest:.3f}.",
        lambda ax: probes.plot_estimates(estimates, ax, x="Change in the probability of Yes", reference=0.0),
        size=(WIDTH, 2.8),
    )


def _draw_layers(ax: Axes, transfer: Transfer, pair: Pair) -> None:
    style.axes(ax, x="Layer", y="AUROC")
    set_title(ax, pair_title(pair))
    ax.axvspan(transfer.window[0] - 0.5, transfer.window[-1] + 0.5, color="#F2F2F2", zorder=0)
    ax.axhline(CHANCE, color=FAINT, linewidth=1, zorder=1)
    table = transfer.layers
    of_pair = table[(table["source"] == pair.source) & (table["target"] == pair.target)]
    for index, (statistic, label) in enumerate(_CURVES.items()):
        curve = of_pair[of_pair["statistic"] == statistic]
        ax.plot(curve["layer"], curve["value"], ".-", color=style.colour(index), label=label)
        ax.fill_between(curve["layer"], curve["low"], curve["high"], color=style.colour(index), alpha=0.15, lw=0)
    ax.set_ylim(_AUROC_LIMITS)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))


def _draw_plane(
    ax: Axes, answers: pd.DataFrame, acts: interp.Activations, fitted: Fitted, centre: interp.Activations, layer: int
) -> None:
    style.axes(ax, x="Along the judgment direction", y="Along the correctness direction")
    for cell, (colour, marker) in _CELL_STYLES.items():
        rows = kept(answers, cell).index.to_numpy()[:_MOST_POINTS]
        scatter = partial(ax.scatter, s=16, color=colour, marker=marker, alpha=0.7, label=MEANINGS[cell], lw=1)
        if len(rows):
            along_meta = fitted.w_meta.at(layer).score(acts[rows], center=centre)
            along_truth = fitted.w_truth.at(layer).score(acts[rows], center=centre)
            scatter(along_meta.numpy(), along_truth.numpy())
        else:
            scatter([], [])  # so that the cell keeps its place in the legend
    ax.locator_params(nbins=4)


def _draw_controls(ax: Axes, average: Average, testable: set[str]) -> None:
    results: dict[str, Aurocs | Controlled] = {"no control": average.estimates}
    results |= {name: result for name, result in average.controls.items() if name in testable}
    estimates = {}
    for name, result in results.items():
        estimates[name] = {DIRECTIONS[direction]: result.of(direction) for direction in MAIN_DIRECTIONS}
    probes.plot_estimates(estimates, ax, x=_AUROC_AXIS, reference=CHANCE)
    ax.set_xlim(_AUROC_LIMITS)
    ax.legend().remove()  # the panels share one


def _untested_controls(transfer: Transfer) -> list[str]:
    domains_by_reason = defaultdict(list)
    for domain, average in transfer.targets.items():
        for name, result in average.controls.items():
            if result.reason is not None:
                domains_by_reason[name, result.reason].append(domain)
    sentences = []
    for (name, reason), domains in domains_by_reason.items():
        sentences.append(f"'{name}' is not testable on {', '.join(domains)}, as {reason}.")
    return sentences
