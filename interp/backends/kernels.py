"""The choice of kernels: matrix products on the CPU, and attention on a GPU.

PyTorch sends `nn.Linear` to its BLAS, which on AMD processors with AVX-512 reaches half of what the bundled oneDNN
does. For the length of a call, plain linear layers use the faster way for their shape, by a fixed rule so that results
repeat. `torch.backends.mkldnn.enabled = False` turns this off.
"""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor, nn

_FEWEST_WEIGHTS = 2**16  # below this, calling oneDNN costs more than it saves
_AVX2_ONLY = torch.backends.cpu.get_cpu_capability() == "AVX2"

# A kernel repacks its second operand on every call, so for the few rows of a decoding step the weight goes first.
# That was measured to pay with AVX2, where the rows fill whole vectors of eight.
_WEIGHT_FIRST_ROWS = {*range(2, 8), *range(8, 65, 8)}


@contextmanager
def unplanned_attention() -> Iterator[None]:
    """Keep attention off cuDNN, which builds a plan for each new shape. Nearly every pass here has a new shape."""
    cuda = torch.backends.cuda
    switch = cuda.cudnn_sdp_enabled() and cuda.mem_efficient_sdp_enabled()  # the latter takes over where masks are
    try:
        if switch:
            cuda.enable_cudnn_sdp(False)
        yield
    finally:
        if switch:
            cuda.enable_cudnn_sdp(True)


@contextmanager
def fast_linears(model: nn.Module) -> Iterator[None]:
    """Route the model's eligible linear layers through `_linear`. Their hooks run as usual."""
    layers = [m for m in model.modules() if type(m) is nn.Linear and _eligible(m)] if _available() else []
    try:
        for layer in layers:
            layer.__dict__["forward"] = partial(_linear, layer.weight, layer.bias)
        yield
    finally:
        for layer in layers:
            layer.__dict__.pop("forward", None)


def _linear(weight: Tensor, bias: Tensor | None, x: Float[Tensor, "*batch d_in"]) -> Float[Tensor, "*batch d_out"]:
    rows = x.numel() // x.shape[-1]
    if _AVX2_ONLY and rows in _WEIGHT_FIRST_ROWS:
        product = (weight @ x.reshape(rows, -1).T).T.contiguous()
        return (product if bias is None else product + bias).view(*x.shape[:-1], -1)
    if _AVX2_ONLY and 4 * rows >= max(512, min(weight.shape)):  # with many rows, the BLAS is then a little faster
        return nn.functional.linear(x, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _available() -> bool:
    return (
        platform.machine().lower() in ("x86_64", "amd64")
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and not torch.is_autocast_enabled("cpu")
    )


def _eligible(module: nn.Linear) -> bool:
    """Quantised weights and layers that another library has patched or hooked keep their own path."""
    return (
        "forward" not in module.__dict__
        and not module._forward_pre_hooks
        and type(module.weight) is nn.Parameter
        and module.weight.is_cpu
        and module.weight.is_contiguous()  # on other layouts oneDNN falls back to a kernel a hundred times slower
        and module.weight.dtype == torch.float32
        and module.weight.numel() >= _FEWEST_WEIGHTS
    )
