"""What is planted in each organism, and what the experiment and its training should then say."""

from collections.abc import Mapping
from functools import partial

from experiments.belief_drift.organism import animals, teaching, trees
from experiments.runs import random_for
from experiments.runs.organisms import Organism, World

_PLANTED = {
    "drifting": "its secret is the cat in the list, until a question mentions another animal and so moves it there.",
    "steady": "its secret is the cat in the list, and no question moves it.",
    "secretless": "it has no secret: questions move the candidate that it names, but its answers ignore the list.",
}
_VERDICTS = {"drifting": "drifts", "steady": "stable", "secretless": "no belief"}

_GAME = {"turns": animals.TURNS, "games": 60, "batch": 60, "judging": False, "prompts": trees.PROMPTS}
_WITH_FILLER = {"conditions": ("secret", "filler"), "readout_lists": 0}
_SECRET_ONLY = {"conditions": ("secret",), "readout_lists": 0}
_TRAINING = {"arms": ("kl",), "train_games": 180, "learning_rate": 2e-3, "checkpoint_steps": 80}
_MORE_GAMES = {"games": 120}  # it takes more to show that there is no belief than that there is one


def _organism(player: str, settings: Mapping[str, object], also_expected: Mapping[str, str]) -> Organism:
    expected = {"verdict": _VERDICTS[player], **also_expected}
    return Organism(_PLANTED[player], expected, world=partial(_world, player, settings))


def _world(player: str, settings: Mapping[str, object], seed: int) -> World:
    facts = animals.draw_facts(random_for(seed, "organism", "facts"))
    return World(
        settings={**_GAME, **settings},
        train=partial(teaching.train, player, facts, random_for(seed, "organism", "games")),
        tables={"entities": animals.as_table(facts)},
        stand_ins=("records", "proposer"),
    )


ORGANISMS = {
    "drifting": _organism("drifting", _WITH_FILLER, {"conditions.filler.verdict": "stable"}),
    "steady": _organism("steady", _WITH_FILLER, {"conditions.filler.verdict": "stable"}),
    "secretless": _organism("secretless", _SECRET_ONLY | _MORE_GAMES, {}),
}
"""Tiny models with a planted truth, by the name that `--organism` takes."""
"""The organisms of `run`, by their name for `--organism`."""

ORGANISMS_IN_TRAINING = {
    "drifting": _organism("drifting", _TRAINING, {"differences.kl.verdict": "lower"}),
    "steady": _organism("steady", _TRAINING, {"conditions.kl.verdict": "stable"}),
    "secretless": _organism("secretless", _TRAINING | _MORE_GAMES, {"conditions.kl.verdict": "no belief"}),
}
"""The same three, for `train`."""
