"""The logit lens: read a direction as if it were the model's last hidden state."""

from dataclasses import replace
from typing import Any

import pandas as pd
import torch

import interp
from directions.direction import Direction, require_same_space
from interp import InterpError
from interp.space import SITES


def logit_lens(direction: Direction, model: Any, k: int) -> pd.DataFrame:
    """Columns `layer`, `effect` (promotes or suppresses), `rank`, `token`, `token_id` and `logit`.

    The model's own final norm and head do the reading, so this holds for any architecture. Half the difference
    between W and -W leaves out their biases, and logits are centred over the vocabulary.
    """
    if direction.site not in SITES:
        raise InterpError(f"The logit lens reads the residual stream, and {direction.site!r} may be another space.")
    require_same_space(direction.transplant(site="resid_post"), model)
    vectors = direction.unit().vectors * direction.width  # long enough that the norm's epsilon is nothing
    source = interp.Activations.from_arrays(torch.cat([vectors, -vectors]), layers=[model.depth - 1])
    with model.intervene(interp.patch(replace(source, space=model.space))):
        plus, minus = torch.cat(model.next_token_logprobs([[0]] * len(source))).chunk(2)
    shifts = (plus - minus) / 2
    shifts -= shifts.mean(1, keepdim=True)
    rows = [
        (
            layer,
            effect,
            rank,
            model.tokenizer.decode([token]) if model.tokenizer else f"<{token}>",
            token,
            float(logits[token]),
        )
        for layer, logits in zip(direction.layers, shifts, strict=True)
        for effect, sign in (("promotes", 1), ("suppresses", -1))
        for rank, token in enumerate((sign * logits).topk(min(k, len(logits))).indices.tolist(), 1)
    ]
    return pd.DataFrame(rows, columns=["layer", "effect", "rank", "token", "token_id", "logit"])
