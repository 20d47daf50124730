"""Capture every layer's last token: interp beside a hand-written hook loop, nnsight and TransformerLens.

Every peer sorts by length, pads on the right, stops before the output head, and gets the hook loop's best batch size.
"""

import json
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import nnsight
import pandas as pd
import torch
from transformer_lens.model_bridge import TransformerBridge

import interp
from benchmarks.harness import DEVICE, MODEL, describe_machine, fastest, print_row, public_data, race

Rows = list[list[int]]


def jobs() -> dict[str, tuple[list[Any], tuple[int, ...]]]:
    """Inputs, and the batch sizes to try for the peers."""
    cities = pd.read_csv(public_data("truth/cities.csv"))["statement"].tolist()
    problems = [json.loads(line) for line in public_data("gsm8k/test.jsonl").read_text().splitlines()]
    long = [
        f"{n}. " + " ".join(p["question"] + " " + p["answer"] for p in problems[3 * n : 3 * n + 3]) for n in range(12)
    ]
    chats = [[{"role": "user", "content": f"Is this true? {text}"}] for text in cities[:200]]
    short, wide = ((32,), (2,)) if DEVICE == "cpu" else ((32, 100, 200, 600), (2, 4, 6, 12))
    return {"600 statements": (cities[:600], short), "200 chats": (chats, short), "12 long texts": (long, wide)}


def in_sorted_batches(run: Callable[..., torch.Tensor], rows: Rows, size: int) -> torch.Tensor:
    order = sorted(range(len(rows)), key=lambda index: len(rows[index]))
    parts = []
    with torch.no_grad():
        for start in range(0, len(rows), size):
            batch = [torch.tensor(rows[index]) for index in order[start : start + size]]
            last = (torch.arange(len(batch)), torch.tensor([len(row) - 1 for row in batch]))
            parts.append(run(torch.nn.utils.rnn.pad_sequence(batch, batch_first=True).to(DEVICE), last).cpu())
    return torch.cat(parts)[torch.tensor(order).argsort()]


def hook_loop(hf: Any, ids: torch.Tensor, last: Any) -> torch.Tensor:
    kept: list[torch.Tensor] = []
    hooks = [block.register_forward_hook(lambda _, __, out: kept.append(out[last])) for block in hf.model.layers]
    hf.model(ids, use_cache=False)
    for hook in hooks:
        hook.remove()
    return torch.stack(kept, dim=1)


def with_nnsight(model: Any, ids: torch.Tensor, last: Any) -> torch.Tensor:
    with model.trace(input_ids=ids, use_cache=False) as tracer:
        kept = nnsight.save([])
        for block in model.model.layers:
            kept.append(block.output[last])
        tracer.stop()
    return torch.stack(kept, dim=1)


def with_transformer_lens(bridge: Any, ids: torch.Tensor, last: Any) -> torch.Tensor:
    kept: list[torch.Tensor] = []
    hooks = [(f"blocks.{n}.hook_out", lambda out, hook: kept.append(out[last])) for n in range(bridge.cfg.n_layers)]
    with bridge.hooks(fwd_hooks=hooks):
        bridge(ids, stop_at_layer=bridge.cfg.n_layers)
    return torch.stack(kept, dim=1)


def matrix_product_peak(dtype: torch.dtype) -> float:
    """The best FLOP/s of a large product, by whichever kernel is faster."""
    side = 2048 if DEVICE == "cpu" else 8192
    x, weight = torch.randn(2, side, side, dtype=dtype, device=DEVICE)
    kernels = [lambda: torch.nn.functional.linear(x, weight)]
    if DEVICE == "cpu":
        kernels.append(lambda: torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], ""))
    best = float("inf")
    for kernel in kernels * 10:
        start = time.perf_counter()
        kernel()[0, 0].item()
        best = min(best, time.perf_counter() - start)
    return 2 * side**3 / best


def main() -> None:
    describe_machine("nnsight", "transformer-lens")
    model = interp.load(MODEL, device=DEVICE)
    traced = nnsight.TransformersModel(MODEL, task="text-generation", dispatch=True, dtype=model.dtype, device=DEVICE)
    bridge = TransformerBridge.boot_transformers(MODEL, device=DEVICE, dtype=model.dtype)
    peers = {
        "hook loop": partial(hook_loop, model.hf),
        "nnsight": partial(with_nnsight, traced),
        "TransformerLens": partial(with_transformer_lens, bridge),
    }
    flop_per_token = 2 * sum(p.numel() for p in model.hf.model.layers.parameters() if p.ndim == 2)

    def ours(inputs: list[Any], *, onednn: bool) -> torch.Tensor:
        torch.backends.mkldnn.enabled = onednn
        values = model.capture(inputs, progress=False).values
        torch.backends.mkldnn.enabled = True
        return values

    table, peak = [], matrix_product_peak(model.dtype)
    for job, (inputs, sizes) in jobs().items():
        size = fastest({n: partial(in_sorted_batches, peers["hook loop"], model.encode(inputs), n) for n in sizes})
        contenders = {"interp": partial(ours, inputs, onednn=True), "plain": partial(ours, inputs, onednn=False)}
        for name, peer in peers.items():
            in_sorted_batches(peer, model.encode(inputs[:2]), size)
            contenders[name] = lambda p=peer, x=inputs, n=size: in_sorted_batches(p, model.encode(x), n)
        before = model.usage.tokens_computed
        contenders["interp"]()
        computed = model.usage.tokens_computed - before
        seconds, values = race(contenders)
        reference = values["hook loop"].float()
        errors = [((found - reference).norm(dim=-1) / reference.norm(dim=-1)).max() for found in values.values()]
        peak = max(peak, matrix_product_peak(model.dtype))  # the best ever seen, since a busy host lowers any one
        times = [f"{time:.3g} s ({time / seconds['interp']:.1f}x)" for time in seconds.values()]
        tokens = f"{computed:,} of {sum(map(len, model.encode(inputs))):,}"
        table.append(([job, tokens, size, *times, f"{max(errors):.0e}"], computed * flop_per_token / seconds["interp"]))
    print_row(
        "job",
        "tokens computed",
        "peers' batch",
        "interp",
        "interp without oneDNN",
        *peers,
        "largest error",
        "share of peak",
    )
    for cells, rate in table:
        print_row(*cells, f"{rate / peak:.0%} of {peak / 1e9:.0f} GFLOP/s")


if __name__ == "__main__":
    main()
