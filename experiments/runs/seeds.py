"""Randomness that depends on what is drawn for, and not on what was drawn before."""

import hashlib
import json

import numpy as np


def random_for(seed: int, *purpose: str | int) -> np.random.Generator:
    """A generator for one purpose, such as a question's id. Other items, and their order, do not change it."""
    digest = hashlib.sha256(json.dumps(purpose).encode()).digest()
    return np.random.default_rng([seed, int.from_bytes(digest[:16])])


def seed_for(seed: int, *purpose: str | int) -> int:
    """The same, as a seed for another function."""
    return int(random_for(seed, *purpose).integers(2**31))
