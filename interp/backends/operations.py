"""The arithmetic done inside hooks."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

_LARGE = 2**22  # elements; above this a result leaves the device at once, below it waiting would cost more


def gather(slots: Int[Tensor, " wanted"], hidden: Float[Tensor, "slot d"]) -> Float[Tensor, "wanted d"]:
    """A copy of some slots, so that no slice keeps the batch alive."""
    kept = hidden.index_select(0, slots.to(hidden.device))
    return kept.cpu() if kept.numel() > _LARGE else kept


def sum_bags(
    slots: Int[Tensor, " wanted"], starts: Int[Tensor, " bag"], hidden: Float[Tensor, "slot d"]
) -> Float[Tensor, "bag d"]:
    """Sum each run of `slots` in float32, without laying out a shared token once for every row that has it."""
    device = torch.device("cpu") if hidden.is_mps else hidden.device  # older MPS lacks the operator
    if not len(slots):
        return hidden.new_zeros(0, hidden.shape[1], dtype=torch.float32)
    return torch.nn.functional.embedding_bag(slots.to(device), hidden.to(device).float(), starts.to(device), mode="sum")
