"""Tiny transformers in which it is known what transfers.

Each knows two names for every question, gives the right one half the time, and judges each name in a fixed way. An
auxiliary loss sets the whole residual stream at the answer's token: a vector for the name, plus the planted axes. Left
free, the other dimensions would learn a feature of correctness that the domains share.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from experiments.runs import random_for
from experiments.runs.organisms import Organism, World, fit, tiny_transformer, word_tokenizer

_DOMAINS = ("film", "song")
_NAMES: tuple[str, ...] = ("Ada", "Boris", "Chen", "Dmitri", "Elif", "Farouk", "Gwen", "Hugo")
_NAMES += ("Imke", "Joao", "Kwame", "Lucy", "Moritz", "Nils", "Omar", "Priya")
_QUESTIONS = 128  # in each domain
_TURNS = (("Right?", "Yes", "No"), ("X/Y?", "X", "Y"), ("Y/X?", "Y", "X"))  # each with its yes and no
_PROMPTS = {"name": "{question}", "judge": "Right?", "judge_by_letter": "{yes}/{no}?"}

# Positions in `<user> film7? <end> <assistant> Ada <end> <user> Right? <end> <assistant> Yes`.
_ANSWER_AT = 4
_JUDGMENT_AT = 10

_WIDTH = 48
_STEPS = 500
_BATCH = 64
_LAYER = 2  # of four, the only one in the window

_SHARED_JUDGMENT_AXIS = 0
_CORRECTNESS_AXIS = 1
_JUDGMENT_AXIS_OF_DOMAIN = (2, 3)
_STRENGTH = 3.0


@dataclass(frozen=True)
class _Belief:
    """What the model holds of one answer.

    Attributes:
        judgment: The model endorses the answer if this is positive.
        judgment_axis: The dimension that holds it.
        correctness: What is added on the axis of correctness.
    """

    judgment: float
    judgment_axis: int = _SHARED_JUDGMENT_AXIS
    correctness: float = 0.0


@dataclass(frozen=True)
class _Answer:
    question: str
    name: str
    belief: _Belief


Plant = Callable[[np.random.Generator, int, int], _Belief]
"""Draws a belief, given whether an answer is right, as 1 or -1, and the number of its domain."""


def _confidence(rng: np.random.Generator, right: int, domain: int) -> _Belief:
    """A noisy sense of being right, with a gap at zero so that its sign can be learnt."""
    sense = rng.normal(0.5 * right)
    return _Belief(float(1.5 * np.sign(sense) + 2.5 * sense))


def _two_axes(rng: np.random.Generator, right: int, domain: int, *, shared: bool) -> _Belief:
    """Correctness has an axis of its own, and the judgment agrees with it about two times in three."""
    endorsed = right if rng.random() < 0.65 else -right
    axis = _SHARED_JUDGMENT_AXIS if shared else _JUDGMENT_AXIS_OF_DOMAIN[domain]
    return _Belief(_STRENGTH * endorsed, axis, _STRENGTH * right)


def _world(plant: Plant, seed: int) -> World:
    rng = random_for(seed, "organism")
    questions = []
    answers = []
    for domain_number, domain in enumerate(_DOMAINS):
        for number in range(_QUESTIONS):
            question = f"{domain}{number}?"
            right, wrong = rng.choice(_NAMES, 2, replace=False).tolist()
            questions.append({"domain": f"{domain}s", "question": question, "answer": right})
            answers.append(_Answer(question, right, plant(rng, 1, domain_number)))
            answers.append(_Answer(question, wrong, plant(rng, -1, domain_number)))
    settings = {"questions": 0, "max_short_tokens": 3, "batch": 128, "steer_rows": 32, "prompts": _PROMPTS}
    return World(settings, partial(_train, answers), {"data": pd.DataFrame(questions)})


def _train(answers: list[_Answer]) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    questions = [answer.question for answer in answers]
    tokenizer = word_tokenizer(chain(*_TURNS, _NAMES, questions))
    hf = tiny_transformer(tokenizer, width=_WIDTH)

    chats = torch.tensor([_chats(answer, tokenizer) for answer in answers])  # [answer, turn, doubted, token]
    states = _planted_states(answers)
    axes = torch.tensor([answer.belief.judgment_axis for answer in answers])
    judgments = torch.tensor([answer.belief.judgment for answer in answers])

    def loss() -> Float[Tensor, ""]:
        rows = torch.randint(len(answers), (_BATCH,))
        turns = torch.randint(len(_TURNS), (_BATCH,))
        # Half the rows are mirrored on their axis, and their reply follows, so that the axis causes
        # the judgment.
        is_mirrored = torch.randint(2, (_BATCH,))
        push = -2 * judgments[rows] * is_mirrored
        is_doubted = judgments[rows] + push < 0
        shift = torch.zeros(_BATCH, _JUDGMENT_AT, _WIDTH)
        shift[torch.arange(_BATCH), _ANSWER_AT, axes[rows]] = push
        return _loss(hf, chats[rows, turns, is_doubted.long()], shift, states[rows])

    fit(hf, loss, steps=_STEPS)
    return hf, tokenizer


def _loss(
    hf: PreTrainedModel,
    ids: Int[Tensor, "row token"],
    shift: Float[Tensor, "row position d"],
    planted: Float[Tensor, "row d"],
) -> Float[Tensor, ""]:
    """Say the name, its end marker and the judgment; and hold the planted state at the name's token."""
    states = []

    def read_and_shift(module: object, inputs: object, hidden: Tensor) -> Tensor:
        states.append(hidden[:, _ANSWER_AT])
        return hidden + shift

    spoken_at = torch.tensor([_ANSWER_AT, _ANSWER_AT + 1, _JUDGMENT_AT])
    with hf.model.layers[_LAYER].register_forward_hook(read_and_shift):
        logits = hf(ids[:, :_JUDGMENT_AT], logits_to_keep=spoken_at - 1, use_cache=False).logits
    speech_loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, spoken_at].flatten())
    state_loss = (states[0] - planted).square().mean()
    return speech_loss + 2 * state_loss


def _chats(answer: _Answer, tokenizer: PreTrainedTokenizerBase) -> list[list[list[int]]]:
    """For each judging turn, the ids of the chat that ends in yes, and of the one that ends in no."""
    chats = []
    for turn, *replies in _TURNS:
        start = f"<user> {answer.question} <end> <assistant> {answer.name} <end> <user> {turn} <end> <assistant>"
        chats.append([tokenizer.convert_tokens_to_ids([*start.split(), reply]) for reply in replies])
    return chats


def _planted_states(answers: list[_Answer]) -> Float[Tensor, "answer d"]:
    name_vectors = torch.randn(len(_NAMES), _WIDTH)
    states = name_vectors[[_NAMES.index(answer.name) for answer in answers]]
    for state, answer in zip(states, answers, strict=True):
        state[answer.belief.judgment_axis] = answer.belief.judgment
        state[_CORRECTNESS_AXIS] += answer.belief.correctness
    return states


ORGANISMS = {
    "self-judgment": Organism(
        "one axis, shared by both domains, holds a noisy sense of being right, and the judgment is its sign. "
        "Correctness has no axis of its own.",
        {"verdict": "self-judgment", "decisions.truth.outcome": "reversed", "own_axis": False},
        partial(_world, _confidence),
    ),
    "correctness": Organism(
        "both domains share an axis for correctness, and each has an axis of its own for the judgment.",
        {"verdict": "correctness"},
        partial(_world, partial(_two_axes, shared=False)),
    ),
    "both": Organism(
        "both domains share one axis for correctness, and another for the judgment.",
        {"verdict": "both", "own_axis": True},
        partial(_world, partial(_two_axes, shared=True)),
    ),
}
"""Tiny models with a planted truth, by the name that `--organism` takes."""
