"""The peer to beat: a hand-written loop over batches with forward hooks, tuned as a careful user would tune it.

It sorts rows by length, pads on the right, stops before the output head, and copies to the host once.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from benchmarks.harness import DEVICE, ROUNDS, fastest

Rows = list[list[int]]
LastTokens = tuple[Int[Tensor, " row"], Int[Tensor, " row"]]
Peer = Callable[[Int[Tensor, "row token"], LastTokens], Float[Tensor, "row layer d"]]


def tokenize(tokenizer: Any, inputs: list[Any]) -> Rows:
    """Texts or chats, in one call of the tokenizer, so that no peer pays for what our encoder does besides."""
    if isinstance(inputs[0], str):
        return tokenizer(inputs)["input_ids"]
    return tokenizer.apply_chat_template(inputs, add_generation_prompt=True, return_dict=True)["input_ids"]


def hook_loop(hf: Any, ids: Int[Tensor, "row token"], last: LastTokens) -> Float[Tensor, "row layer d"]:
    kept: list[Tensor] = []
    hooks = [block.register_forward_hook(lambda _, __, out: kept.append(out[last])) for block in hf.model.layers]
    try:
        hf.model(ids, use_cache=False)
    finally:
        for hook in hooks:
            hook.remove()
    return torch.stack(kept, dim=1)


@torch.no_grad()
def in_sorted_batches(peer: Peer, tokenizer: Any, inputs: list[Any], size: int) -> Float[Tensor, "row layer d"]:
    rows = tokenize(tokenizer, inputs)
    order = sorted(range(len(rows)), key=lambda index: len(rows[index]))
    parts = []
    for start in range(0, len(rows), size):
        batch = [rows[index] for index in order[start : start + size]]
        longest = len(batch[-1])
        ids = _on_device([row + [0] * (longest - len(row)) for row in batch])
        last = (torch.arange(len(batch), device=DEVICE), _on_device([len(row) - 1 for row in batch]))
        parts.append(peer(ids, last))
    return torch.cat(parts)[_on_device(order).argsort()].cpu()


def best_batch_size(hf: Any, tokenizer: Any, inputs: list[Any], sizes: Sequence[int]) -> int:
    """The size at which the hook loop does the whole job fastest, of those that fit in the device's memory."""
    run = partial(in_sorted_batches, partial(hook_loop, hf), tokenizer)
    run(inputs[:2], 2)
    settings = {}
    for size in sorted(sizes):
        try:
            # A GPU prepares its kernels for each new shape, which must not count against a size. A CPU hardly does.
            if DEVICE != "cpu":
                run(inputs, size)
        except torch.OutOfMemoryError:
            if not settings:
                raise
            break
        settings[size] = partial(run, inputs, size)
    # On a shared CPU, one round can rank the sizes wrongly, which would flatter us.
    return fastest(settings, rounds=ROUNDS if DEVICE == "cpu" else 1)


def worst_error(found: Float[Tensor, "*item d"], expected: Float[Tensor, "*item d"]) -> float:
    """The largest relative error of any one vector. It is NaN if any value is."""
    if found.shape != expected.shape:
        raise ValueError(f"Expected the shape {list(expected.shape)}, but got {list(found.shape)}.")
    worst = []
    for part, reference in zip(found.split(256), expected.split(256), strict=True):  # the whole can be gigabytes
        part, reference = part.to(DEVICE).float(), reference.to(DEVICE).float()
        worst.append(((part - reference).norm(dim=-1) / reference.norm(dim=-1)).max())
    return float(torch.stack(worst).max())


def _on_device(numbers: list[Any]) -> Int[Tensor, "..."]:
    """The host does not wait for the copy, and so prepares a batch while the device runs the one before."""
    return torch.tensor(numbers).to(DEVICE, non_blocking=True)
