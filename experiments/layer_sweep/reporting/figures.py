"""The report's figures, with their captions. They speak of the columns and classes as the user does."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

import probes
from experiments.layer_sweep.confounding import Confounding
from experiments.layer_sweep.findings import Findings
from experiments.layer_sweep.inputs import Column
from experiments.layer_sweep.reporting.finding import TEXT_BASELINES
from experiments.runs import Report
from probes import style


def add_layers(report: Report, findings: Findings) -> None:
    """The probe's score at each layer, beside the baselines."""
    sweep = findings.sweep
    if sweep.metric == "auroc":
        height = "The height, called AUROC, is how often the probe ranks two unseen rows the right way round."
    else:
        height = "The height is Spearman's rank correlation between the label and its prediction for unseen rows."
    caption = (
        f"{sweep.ties} {height} The band is its 95% interval. The peak of a noisy curve flatters, so the finding "
        "tests each part of the rows at a layer that was chosen without it. "
        "Layer N is the output of zero-based block N."
    )
    title = f"How well {findings.source.label.name!r} can be read at each layer"
    report.add_figure("layers", title, caption, partial(_draw_layers, sweep))


def add_scores(report: Report, findings: Findings) -> None:
    """What the probe made of each row, against its label."""
    label = findings.source.label
    if findings.sweep.metric == "auroc":
        title = f"The probe's scores for unseen rows, by their {label.name!r}"
    else:
        title = f"Predicted against true {label.name!r}, for unseen rows"
    caption = "Every row is scored by a probe that never saw it or its group."
    report.add_figure("scores", title, caption, partial(_draw_scores, findings.sweep, label), size=(8.4, 3.2))


def add_cells(report: Report, confounding: Confounding) -> None:
    """The probe's scores for each pairing of the label and the confound."""
    label = confounding.label_name
    confound = confounding.confound_name
    usual = confounding.cells[0]
    caption = (
        f"Each dot is a row that its probe had not seen. The audit takes {confound} = {usual.confound} to go with "
        f"{label} = {usual.label}, so in the two middle lines {confound!r} points to the wrong answer. A probe that "
        f"follows {label!r} puts the second line to the right of the third; one that follows {confound!r} does the "
        "opposite."
    )
    title = f"The probe's scores where {label!r} and {confound!r} agree, and where they conflict"
    report.add_figure("cells", title, caption, partial(_draw_cells, confounding))


def add_factorial(report: Report, confounding: Confounding) -> None:
    """By layer, whether a direction for the label can be had apart from the confound. It may not be known."""
    if confounding.layers is None:
        return
    label = confounding.label_name
    confound = confounding.confound_name
    conflicting = sum(cell.rows for cell in confounding.cells if not cell.agrees)
    cosines = confounding.layers["truth_meta_cosine"]
    caption = (
        "Each curve is a direction in the activations, tested on rows that it was not fitted on. Above 0.5 it sides "
        f"with {label!r}, and below with {confound!r}, so the curves part where the model represents the two apart. "
        f"The direction for {label!r} (saved as w_truth.safetensors) and that for {confound!r} (w_meta) weigh all "
        "four pairings of their values equally. The mixed one (w_mix) contrasts only the rows that agree, as "
        "would a probe that never saw a conflict. The two columns' directions need not be at right angles: their "
        f"cosine runs from {cosines.min():.2f} to {cosines.max():.2f} over the layers. The bands are 95% intervals, "
        "and take the fitted directions as given."
    )
    title = f"Three directions, on only the {conflicting:,} rows where {label!r} and {confound!r} conflict"
    report.add_figure("factorial", title, caption, partial(_draw_factorial, confounding.layers, label, confound))


def _draw_layers(sweep: probes.SweepResult, ax: Axes) -> None:
    sweep.plot(ax)
    if sweep.metric == "auroc":
        ax.set_ylabel("Share of unseen pairs ranked right (AUROC)")
    else:
        ax.set_ylabel("Rank correlation on unseen rows")

    plain_names = {style.BASELINE_NAMES[name]: f"the texts' {part} alone" for name, part in TEXT_BASELINES.items()}
    for line in ax.get_lines():
        name = str(line.get_label())
        line.set_label(plain_names.get(name, name))
    style.legend_beside(ax)


def _draw_scores(sweep: probes.SweepResult, label: Column, ax: Axes) -> None:
    name = style.literal(label.name)
    classes = sweep.probe.classes_
    if classes is None:
        sweep.plot_scores(ax, label=label.name)
        ax.set_ylabel(f"Predicted {name}")
    elif len(classes) == 2:
        if label.spellings is not None:
            sweep = replace(sweep, labels=np.array([label.spelled(value) for value in sweep.labels]))
        sweep.plot_scores(ax, label=label.name)
        ax.set_xlabel(f"Probe's score: the log-odds that {name} = {style.literal(label.spelled(classes[1]))}")
    else:
        sweep.plot_scores(ax, label=label.name)
        ax.set_xlabel(f"Probability that the probe gives to the row's true {name}")


def _draw_cells(confounding: Confounding, ax: Axes) -> None:
    confounding.audit.plot(ax)
    # The audit knows the confound only as 0 and 1, and calls the cells by letters.
    label = style.literal(confounding.label_name, 20)
    confound = style.literal(confounding.confound_name, 20)
    names = []
    for cell in confounding.cells:
        names.append(
            f"{label} = {style.literal(cell.label, 16)}\n"
            f"{confound} = {style.literal(cell.confound, 16)}\n"
            f"they {'agree' if cell.agrees else 'conflict'}, n = {cell.rows:,}"
        )
    ax.set_yticks(range(len(names)), names, fontsize="small")
    positive = style.literal(confounding.cells[0].label, 16)
    ax.set_xlabel(f"Probe's score (higher means {label} = {positive})\nBlack: the median and the quartiles")


def _draw_factorial(layers: pd.DataFrame, label: str, confound: str, ax: Axes) -> None:
    names = {"w_mix": "both mixed", "w_truth": f"direction for {label}", "w_meta": f"direction for {confound}"}
    curves = layers.assign(direction=layers["direction"].map(names))
    probes.plot_layers(curves, ax)
    ax.set_ylabel(f"On conflicting rows only: share of pairs\nranked right for {style.literal(label, 20)} (AUROC)")
