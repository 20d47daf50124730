"""Option log-probabilities with gradients, from one pass over a prefix tree."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from interp.engine.engine import Engine
from interp.engine.masks import attention_mask
from interp.errors import InterpError

Prefix = tuple[int, ...]


def score_with_gradients(
    engine: Engine, prompts: Sequence[Sequence[int]], options: Sequence[Sequence[Prefix]]
) -> list[Float[Tensor, " _"]]:
    """See `Model.score_with_gradients`."""
    if engine.interventions:
        raise InterpError("score_with_gradients does not run under interventions. Use intervention.hook(model.hf).")
    reads = [
        (*p, *option[:n]) for p, own in zip(prompts, options, strict=True) for option in own for n in range(len(option))
    ]
    prefixes = list(dict.fromkeys(reads))
    with engine.backend.session():
        tree = engine.tree_verdict(max(map(len, prefixes))).passed
    logprobs = (_in_a_tree if tree else _padded)(engine, prefixes).float().log_softmax(-1)
    places = {prefix: place for place, prefix in enumerate(prefixes)}
    picked = logprobs[
        [places[read] for read in reads], [token for own in options for option in own for token in option]
    ]
    totals = [part.sum() for part in picked.split([len(option) for own in options for option in own])]
    return list(torch.stack(totals).split([len(own) for own in options]))


def _in_a_tree(engine: Engine, prefixes: Sequence[Prefix]) -> Float[Tensor, "prefix vocabulary"]:
    nodes: dict[tuple[int, int], int] = {}
    ends = []
    for prefix in prefixes:
        node = -1
        for token in prefix:
            node = nodes.setdefault((node, token), len(nodes))
        ends.append(node)
    visible = torch.eye(len(nodes), dtype=torch.bool)
    for (parent, _), node in nodes.items():
        if parent >= 0:
            visible[node] |= visible[parent]
    backend = engine.backend
    visible = visible[None].to(backend.device)
    depth = visible.sum(-1) - 1
    inputs: dict[str, Any] = {"input_ids": torch.tensor([[token for _, token in nodes]], device=backend.device)}
    inputs |= {"position_ids": depth, "attention_mask": attention_mask(visible, depth, backend.anatomy, backend.dtype)}
    if "logits_to_keep" in inspect.signature(backend.hf.forward).parameters:
        return backend.hf(**inputs, use_cache=False, logits_to_keep=torch.tensor(ends)).logits[0]
    return backend.hf(**inputs, use_cache=False).logits[0, ends]


def _padded(engine: Engine, prefixes: Sequence[Prefix]) -> Float[Tensor, "prefix vocabulary"]:
    """Padding on the right needs no mask: no token that is read comes after it."""
    rows = [p for p in prefixes if not any(len(other) > len(p) and other[: len(p)] == p for other in prefixes)]
    ids = pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(engine.backend.device)
    logits = engine.backend.hf(input_ids=ids, use_cache=False).logits
    owners = [next(n for n, row in enumerate(rows) if row[: len(prefix)] == prefix) for prefix in prefixes]
    return logits[owners, [len(prefix) - 1 for prefix in prefixes]]
