"""Option log-probabilities with gradients. They are planned like any other rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from interp.engine.engine import Engine
from interp.errors import InterpError
from interp.tasks.logits import Logits, in_order
from interp.tasks.score import are_continued, fed
from interp.text.encoding import Encoded


def score_with_gradients(
    engine: Engine, prompts: Sequence[Encoded], options: Sequence[Sequence[tuple[int, ...]]]
) -> list[Float[Tensor, " _"]]:
    """See `Model.score_with_gradients`. A dialogue's cached state has no gradients, so it is not used."""
    backend = engine.backend
    if engine.interventions and backend.hf.training and backend.is_checkpointed:
        raise InterpError(
            "With gradient checkpointing, blocks run again in the backward pass, by when the interventions are gone. "
            "Turn it off, or keep intervention.hook(model.hf) open through backward()."
        )
    rows = []
    positions = []
    flat_options = []
    steered = engine.rows(prompts, continued=are_continued(options))
    for prompt, row_options in zip(steered, options, strict=True):
        without_past = replace(prompt, past=None)
        for option in row_options:
            row, predicting = fed(without_past, option)
            rows.append(row)
            positions.append(predicting)
            flat_options.append(option)
    engine.usage.tokens_given += sum(map(len, rows))
    with engine.backend.alone(), engine.backend.watch.outputs.plain():
        passes = list(Logits(engine, rows, positions, gradients=True))
    targets = np.concatenate(flat_options)
    logprobs = in_order([reached.wanted for reached in passes], [reached.logprobs(targets) for reached in passes])
    by_option = logprobs.split(list(map(len, flat_options)))
    totals = torch.stack([of_option.sum() for of_option in by_option])
    return list(totals.split(list(map(len, options))))
