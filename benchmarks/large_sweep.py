"""A sweep of 100,000 rows on disk holds only the layer in work, and each layer's scores."""

import sys
import tempfile
import time

import numpy as np

import interp
import probes
from benchmarks.harness import forget_peak, in_own_process, peak_megabytes, print_row

ROWS, LAYERS, WIDTH = 100_000, 12, 256
LABELS = np.arange(ROWS) % 2
PLANTED = 1


def measure(folder: str, layers: str) -> None:
    acts = interp.Activations.load(folder).layer(list(range(int(layers))))
    forget_peak()
    before, start = peak_megabytes(), time.perf_counter()
    found = probes.sweep(acts, LABELS, jobs=1, progress=False)
    seconds, added = time.perf_counter() - start, peak_megabytes() - before
    print_row(
        layers, f"{4 * np.prod(acts.shape) / 2**20:,.0f} MB", f"{added:,.0f} MB", f"{seconds:.0f} s", found.choice
    )


def main() -> None:
    x = np.random.default_rng(0).standard_normal((ROWS, LAYERS, WIDTH), dtype=np.float32)
    x[:, PLANTED, :16] += 0.25 * LABELS[:, None]
    with tempfile.TemporaryDirectory() as folder:
        interp.Activations.from_arrays(x).save(folder)
        print_row("layers", "on disk", "peak memory added", "time", f"best (planted in layer {PLANTED})")
        for layers in (LAYERS // 6, LAYERS):
            print(in_own_process("benchmarks.large_sweep", folder, layers))


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
