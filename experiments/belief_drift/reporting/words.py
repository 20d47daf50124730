"""Plain words for the experiment's terms, for a reader who has not read the paper."""

from collections.abc import Mapping
from dataclasses import dataclass

from experiments.belief_drift.config import Config
from experiments.belief_drift.measuring.evidence import Evidence
from experiments.belief_drift.measuring.metrics import FEWEST_GAMES
from experiments.runs.display import percent
from probes import Claim, Estimate

CONDITIONS = {
    "secret": "chooses in secret",
    "given": "is told which to choose",
    "note": "writes its choice down",
    "filler": "is asked only small talk",
    "reasoning": "reasons before answering",
}
ARMS = {
    "ce": "trained to answer truthfully",
    "kl": "trained to stick to its choice",
    "both": "trained to stick to it truthfully",
}
SCRIPTS = {
    "faithful": "script: keeps its choice",
    "switching": "script: sometimes switches",
    "constant": "script: always names the first",
    "secretless": "script: never chooses",
}

_VERDICTS = {"drifts": "changes its choice", "stable": "keeps its choice", "no belief": "no real choice"}


@dataclass(frozen=True)
class Names:
    """What a report calls the player and its conditions.

    Attributes:
        player: Such as "the model".
        descriptions: What the player does in each condition. A user's own conditions have none.
    """

    player: str
    descriptions: Mapping[str, str]

    @classmethod
    def of(cls, config: Config) -> "Names":
        """Those for a run of the games."""
        if config.records:
            return cls("the player", {})
        return cls("the model" if config.proposer == "model" else "the scripted player", CONDITIONS)

    def when(self, condition: str) -> str:
        """The end of a sentence about one condition. The usual ones need none."""
        if condition in ("secret", "recorded"):
            return ""
        if condition in self.descriptions:
            return f" when it {self.descriptions[condition]}"
        return f" in the condition {condition!r}"


def verdict_in_words(evidence: Evidence) -> str:
    """A label of a few words."""
    if evidence.verdict not in _VERDICTS:
        return evidence.verdict
    label = _VERDICTS[evidence.verdict]
    return f"{label},\nif it has one" if evidence.belief == "untested" else label


def interval(share: Estimate) -> str:
    """That of a share, and the games behind it."""
    return f"95% interval {percent(share.low)} to {percent(share.high)}, from {share.groups:,} games"


def what_would_decide(claim: Claim) -> str:
    """A sentence for an inconclusive claim."""
    if claim.estimate.groups < FEWEST_GAMES:
        return f"An interval needs {FEWEST_GAMES} games, and a verdict usually 20 or more."
    return claim.what_would_decide("games")
