"""Find `attn_out` and `mlp_out` by what they do.

Their borders differ by family: Llama adds its attention module's output to the residual stream, Gemma and OLMo add
the output of a norm that follows it, and BLOOM's modules do the addition themselves. Names are no guide, so one
short pass looks for the two children of each block whose outputs sum to the block's change.
"""

from contextlib import ExitStack
from functools import partial
from itertools import combinations
from typing import Any

import torch
from torch import Tensor

from interp.anatomy import Anatomy
from interp.backends.hooks import hook

_BEFORE, _AFTER = "<input>", "<output>"
_TOKENS = 6


def find_sublayers(hf: Any, anatomy: Anatomy, device: torch.device) -> list[tuple[str, str] | None]:
    """For each block, the names of its attention and MLP outputs, or `None` where no two children add up."""
    blocks = hf.get_submodule(anatomy.blocks)
    seen: list[dict[str, Tensor]] = [{} for _ in blocks]

    def record(layer: int, name: str, value: Any) -> Any:
        if isinstance(value, Tensor) and value.numel() == _TOKENS * anatomy.width:
            seen[layer][name] = value.reshape(_TOKENS, anatomy.width).to("cpu", copy=True)
        return value

    with ExitStack() as hooks:
        for layer, block in enumerate(blocks):
            hooks.enter_context(hook(block, partial(record, layer, _BEFORE), before=True))
            for name, child in [*block.named_children(), (_AFTER, block)]:
                hooks.enter_context(hook(child, partial(record, layer, name)))
        ids = torch.randint(anatomy.vocabulary // 2, (1, _TOKENS), generator=torch.Generator().manual_seed(0))
        hf(input_ids=ids.to(device), use_cache=False)
    return [_pair_that_adds_up(outputs) for outputs in seen]


def _pair_that_adds_up(outputs: dict[str, Tensor]) -> tuple[str, str] | None:
    before, after = outputs.pop(_BEFORE, None), outputs.pop(_AFTER, None)
    if before is None or after is None:
        return None
    change = after.float() - before.float()
    errors = {
        (first, second): float((change - outputs[first] - outputs[second]).norm())
        for first, second in combinations(outputs, 2)  # in the order that they ran, so attention is first
    }
    best = min(errors, key=errors.__getitem__, default=None)
    rounding = 4 * torch.finfo(after.dtype).eps * float(before.float().norm() + after.float().norm())
    return best if best is not None and errors[best] <= rounding else None
