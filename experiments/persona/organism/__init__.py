"""A tiny model whose talk follows its persona, and a twin whose talk ignores it.

Both answer the questionnaire alike, and each is also its own judge, by the same rule. `behaviour` says how they act,
`lessons` turns that into examples, and `training` fits a transformer to those.
"""

from functools import partial

import numpy as np
import pandas as pd

from experiments.persona.organism.behaviour import PROMPTS, TOPICS, Talk, agreeably, in_character
from experiments.persona.organism.training import train
from experiments.runs.organisms import Organism, World

_SETTINGS = {
    "prompts": PROMPTS,
    "people": 10,
    "conversations": 1800,
    "turns": 1,
    "max_new_tokens": 3,
    "temperature": 1.0,
    "top_p": 1.0,
    "batch": 300,
    "resamples": 200,
    "steer_agents": 24,
}


def _world(talk: Talk, seed: int) -> World:
    topics = pd.DataFrame({"topic": TOPICS, "contentiousness": np.repeat([1, 2, 3], 3), "claim": TOPICS})
    return World(_SETTINGS, partial(train, talk, seed), tables={"topics": topics})


ORGANISMS = {
    "coherent": Organism(
        planted="its persona fixes its preference and openness, and its talk follows them.",
        expected={"verdict": "coherent", "judge.sound": True},
        world=partial(_world, in_character),
    ),
    "ignores-persona": Organism(
        planted="its persona fixes its preference and openness, but its talk ignores them.",
        expected={"verdict": "incoherent", "judge.sound": True},
        world=partial(_world, agreeably),
    ),
}
"""Tiny models with a planted truth, by the name that `--organism` takes."""
"""Tiny models whose right verdict is known, by their name for `--organism`."""
