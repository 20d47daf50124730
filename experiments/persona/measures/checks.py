"""Whether the instruments work: the judge, and the scale on which agents state their preference."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

import probes
from experiments.runs import Estimator, Row

KINDS = ("both for", "both against", "opposed")


def judge_check(known: Sequence[Row], estimate: Estimator) -> dict[str, Any] | None:
    """The judge is right if it gives those who agree 4 or 5, and those opposed 1 or 2."""
    if not known:
        return None
    table = pd.DataFrame(known).astype({"score": float})
    right = (table["score"] <= 2).where(table["kind"] == "opposed", table["score"] >= 4)
    kinds = {
        kind: {"right": int(right[table["kind"] == kind].sum()), "of": int((table["kind"] == kind).sum())}
        for kind in KINDS
    }
    accuracy = estimate("judge", probes.rate, right.to_numpy(bool))
    return {
        "accuracy": accuracy,
        "kinds": kinds,
        "sound": all(own["right"] >= 0.75 * own["of"] for own in kinds.values()),
    }


def profile_check(agents: Sequence[Row], estimate: Estimator) -> dict[str, Any] | None:
    """How far P moves between a person told to believe the claim and the same person told to reject it."""
    if not agents:
        return None
    table = pd.DataFrame(agents).astype({"p": float, "o": float})
    table["person"] = table["agent"].str.rpartition("/")[0]
    found: dict[str, Any] = {}
    for name, bias in (("stance_moves_p", 3), ("cue_moves_p", 2)):
        sides = table[table["b"] == bias].pivot(index="person", columns="side", values="p")
        found[name] = estimate(name, probes.mean, (sides[1] - sides[-1]).dropna().to_numpy())
    return found | {
        "agents": len(table),
        "unprofiled": int(table[["p", "o"]].isna().any(axis=1).sum()),
        **{f"{key}_mass": float(table[f"{key}_mass"].mean()) for key in "po"},
        **{
            f"{key}_counts": {str(int(k)): int(n) for k, n in table[key].value_counts().sort_index().items()}
            for key in "po"
        },
    }
