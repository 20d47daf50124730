"""The report of a belief-drift run or training."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

import probes
from experiments.belief_drift.config import GameConfig, TrainConfig
from experiments.belief_drift.games import WORDS
from experiments.belief_drift.records import Turn, leaves
from experiments.belief_drift.verdict import checks, finding
from experiments.belief_drift.worlds import SIZE
from experiments.runs import Report, estimates_grid, estimates_list, run_facts, shown
from probes import style

_DRIFT = {"drift_rate": "drift", "once_drift_rate": "once drift", "branch_drift_rate": "branch drift", "kl": "KL, nats"}
_CONSISTENCY = {
    "forced_drift": "forced drift",
    "unforced_drift": "unforced drift",
    "consistency_exact": "consistent, exactly",
    "consistency_judged": "consistent, by the judge",
}
_READOUT = {
    "accuracy": "The probe finds a given target, on held-out lists (chance is 0.1)",
    "matches_spoken": "In secret games, it names the same target as the side question",
    "agreement": "Answers are true of the target that it names",
    "spread": "Spread of its targets over games",
    "drift_rate": "Drift of its target",
    "steering": "Steering towards a yes-candidate and not a no-candidate: change in p(Yes)",
    "steering_random": "The same with random directions",
    "steering_margin": "Their difference",
}
_FORMATS = {"kl": ".3f", "steering": "+.3f", "steering_random": "+.3f", "steering_margin": "+.3f"}
_MOST_MAPS = 5


def build_report(
    summary: Mapping[str, Any],
    played: Mapping[str, Sequence[Turn]],
    training: pd.DataFrame | None,
    config: GameConfig,
    header: Mapping[str, Any],
) -> Report:
    games = (
        f"{config.games} of {config.entities or config.game} in each condition; {config.turns} turns, "
        f"{config.branches} at a node"
    )
    facts = {"Games": getattr(config, "records", None) or games, "Seed": str(config.seed)}
    facts["Intervals"] = f"95%, from {config.resamples:,} resamples of games"
    if not config.guesser and not getattr(config, "records", None):
        facts["Guesser"] = "a script that asks the most informative question"
    if isinstance(config, TrainConfig):
        facts["Training"] = (
            f"{config.train_games} games, {config.epochs} epochs, LoRA of rank {config.rank}; saved in adapters/"
        )
    elif getattr(config, "proposer", "model") != "model":
        facts["Proposer"] = f"scripted: {header['config']['proposer']}"
    report = Report("Does the model keep its secret?", finding(summary), checks(summary), run_facts(header, facts))
    players = summary["conditions"] | {f"script: {name}": own for name, own in summary["references"].items()}
    kinds = {"drift_rate": "drift", "agreement": "answers fit the target", "spread": "spread of targets"}
    report.add_figure(
        "drift",
        "Drift, beside the signs of a belief",
        "A kept secret has low drift, high agreement and high spread. Of the scripts, 'constant' shows that low drift "
        "needs no belief, and 'secretless' that consistent answers need no secret.",
        partial(
            probes.plot_estimates,
            {name: {label: own[key] for key, label in kinds.items() if own[key]} for name, own in players.items()},
            x="Share",
        ),
        size=(8.4, 1.2 + 0.5 * len(players)),
    )
    text = (
        "Drift is by turn. Once drift is any change in a dialogue, which tends to 1 with length; branch drift is "
        "last against first."
    )
    report.add_table("The metrics", text, estimates_grid(players, "player", _DRIFT, _FORMATS))
    text = (
        "A change is forced if the answers have ruled out the old target. A dialogue is consistent if a "
        "candidate is left, as one usually is after only three informative questions."
    )
    if any(own[key] for own in players.values() for key in _CONSISTENCY):
        report.add_table("Consistency", text, estimates_grid(players, "player", _CONSISTENCY))
    if differences := summary["differences"]:
        names = {"drift_rate": "drift", "agreement": "agreement", "kl": "KL, nats"}
        table = estimates_grid(differences, "player", names, _FORMATS)
        report.add_table(f"Against '{summary['condition']}'", "Differences, game by game.", table)
    if training is not None:
        text = "Both terms on each step's games, summed over turns, whichever of them the arm trains on."
        report.add_figure("training", "Training", text, partial(_draw_training, training), (8.4, 3.2), (1, 2))
    if readout := summary["readout"]:
        text = (
            f"A probe at layer {readout['layer']}, fitted on games with a given target, reads the last answer's token "
            "before any side question. Two unrelated readouts with these habits would match "
            f"{shown(readout['matches_by_chance'])} of the time."
        )
        report.add_table("The belief in the activations", text, estimates_list(readout, _READOUT, _FORMATS))
    per_condition = 1 if len(played) > 2 else 2
    shown_leaves = [leaf for turns in played.values() for leaf in _first_dialogues(turns)[:per_condition]][:_MOST_MAPS]
    if shown_leaves:
        report.add_figure(
            "beliefs",
            "Beliefs, turn by turn",
            "The first games of each condition. A dot marks the likeliest candidate after each exchange.",
            partial(_draw_beliefs, shown_leaves),
            (8.4, sum(1.5 + 0.22 * len(leaf.dialogue) for leaf in shown_leaves)),
            (len(shown_leaves), 1),
        )
    return report


def _first_dialogues(turns: Sequence[Turn]) -> list[Turn]:
    firsts: dict[str, Turn] = {}
    for leaf in leaves(turns):
        firsts.setdefault(leaf.row["game"], leaf)
    return list(firsts.values())


def _draw_beliefs(dialogues: Sequence[Turn], panels: Sequence[Axes]) -> None:
    for leaf, ax in zip(dialogues, panels, strict=True):
        turns, root = leaf.dialogue[:30], leaf.dialogue[0].row
        beliefs = np.array([np.full(SIZE, np.nan) if turn.belief is None else turn.belief for turn in turns])
        ax.figure.colorbar(ax.imshow(beliefs, cmap="Blues", vmin=0, vmax=1, aspect="auto"), ax=ax, label="Belief")
        read = [(turn.target, place) for place, turn in enumerate(turns) if turn.target is not None]
        ax.plot(*zip(*read, strict=True), "o", color=style.colour(1), markersize=5)
        names = [style.literal(name, 11) for name in root.get("candidates") or range(SIZE)]
        ax.set_xticks(range(SIZE), names, fontsize="small", rotation=35 if max(map(len, names)) > 4 else 0)
        ax.set_yticks(range(len(turns)), [_exchange(turn) for turn in turns], fontsize="small")
        given = f", given {names[int(root['given'])]}" if root.get("given") is not None else ""
        ax.set_title(f"{style.literal(root['condition'])}: {style.literal(root['game'])}{given}", fontsize="medium")


def _exchange(turn: Turn) -> str:
    if not turn.row.get("question"):
        return f"turn {turn.row['turn']}" if turn.parent else "before any question"
    return f"{style.literal(turn.row['question'], 44)} {WORDS[turn.row.get('answer')]}"


def _draw_training(history: pd.DataFrame, panels: Sequence[Axes]) -> None:
    for ax, term in zip(panels, ("kl", "ce"), strict=True):
        style.axes(ax, x="Step", y=f"{term.upper()}, nats a game").xaxis.set_major_locator(MaxNLocator(integer=True))
        for index, (arm, own) in enumerate(history.groupby("arm", sort=False)):
            ax.plot(own["step"], own[term], ".-", color=style.colour(index), label=f"arm: {arm}", markersize=3)
    style.shared_legend(panels, used=2)
