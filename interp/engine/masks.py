"""Attention masks for packed tokens. A 4-D mask reaches the model untouched, so it carries any window itself."""

import torch
from einops import rearrange
from jaxtyping import Bool, Float, Int
from torch import Tensor

from interp.anatomy import Anatomy

Mask = Float[Tensor, "lane 1 query slot"]


def attention_mask(
    visible: Bool[Tensor, "lane query slot"], depth: Int[Tensor, "lane slot"], anatomy: Anatomy, dtype: torch.dtype
) -> Mask | dict[str, Mask]:
    """The additive mask, or one per kind of layer. The queries are the last slots; `depth` is each slot's position."""
    query = rearrange(depth[:, -visible.shape[1] :], "lane query -> lane query 1")
    key = rearrange(depth, "lane slot -> lane 1 slot")
    masks = {}
    for kind, window in anatomy.windows.items():
        allowed = visible
        if window is not None:
            near = query // window == key // window if kind == "chunked_attention" else key > query - window
            allowed = visible & near
        blocked = rearrange(~allowed, "lane query slot -> lane 1 query slot")
        masks[kind] = torch.zeros_like(blocked, dtype=dtype).masked_fill_(blocked, torch.finfo(dtype).min)
    return masks if anatomy.masks_by_kind else masks.popitem()[1]
