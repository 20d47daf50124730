"""Train each pooling probe on a store four times the memory that it is allowed, and measure what it really used."""

import sys
import tempfile
import time

import numpy as np

import interp
import probes
from benchmarks.harness import forget_peak, in_own_process, peak_megabytes, print_row

MEMORY = 2**28
TOKENS, WIDTH = 256, 256
ROWS = 4 * MEMORY // (4 * TOKENS * WIDTH)
LABELS = np.arange(ROWS) % 2


def measure(folder: str, kind: str) -> None:
    acts, cut = interp.Activations.load(folder), ROWS - 256
    probe = getattr(probes, kind)(memory=MEMORY, max_epochs=2, device="cpu")
    probe.fit(acts[:8], LABELS[:8])  # the first fit imports the optimiser, which is not the data's doing
    forget_peak()
    before, start = peak_megabytes(), time.perf_counter()
    auroc = probes.auroc(LABELS[cut:], probe.fit(acts[:cut], LABELS[:cut]).decision_function(acts[cut:]))
    print_row(kind, f"{peak_megabytes() - before:.0f} MB", f"{time.perf_counter() - start:.1f} s", f"{auroc:.2f}")


def main() -> None:
    x = np.random.default_rng(0).standard_normal((ROWS, TOKENS, 1, WIDTH), dtype=np.float32)
    x[..., :16] += 0.05 * LABELS[:, None, None, None]
    with tempfile.TemporaryDirectory() as folder:
        interp.Activations.from_arrays(list(x)).save(folder)
        print(f"A store of {x.nbytes / 2**20:,.0f} MB, with {MEMORY / 2**20:.0f} MB allowed\n")
        print_row("probe", "peak memory added", "two epochs", "held-out AUROC")
        for kind in ("MeanPoolProbe", "AttentionProbe", "CovarianceProbe"):
            print(in_own_process("benchmarks.streaming", folder, kind))


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
