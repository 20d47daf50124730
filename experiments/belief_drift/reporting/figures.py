"""The report's figures."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from experiments.belief_drift.playing.games import WORDS
from experiments.belief_drift.playing.worlds import SIZE
from experiments.belief_drift.records import Turn
from probes import style


def draw_beliefs(dialogues: Sequence[Turn], panels: Sequence[Axes]) -> None:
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


def draw_training(history: pd.DataFrame, panels: Sequence[Axes]) -> None:
    for ax, term in zip(panels, ("kl", "ce"), strict=True):
        style.axes(ax, x="Step", y=f"{term.upper()}, nats a game").xaxis.set_major_locator(MaxNLocator(integer=True))
        for index, (arm, own) in enumerate(history.groupby("arm", sort=False)):
            ax.plot(own["step"], own[term], ".-", color=style.colour(index), label=f"arm: {arm}", markersize=3)
    style.shared_legend(panels, used=2)
