"""A whole layer sweep of 600 statements, from a fresh process and an empty cache: `interp sweep` beside lmprobe."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.harness import DEVICE, MODEL, describe_machine, in_own_process, print_row, public_data, race


def with_interp(data: str, scratch: str) -> None:
    """Nested cross-validation, intervals, baselines, a store and the report."""
    from experiments.cli import main

    main(
        ["sweep", data, "--group", "city", "--model", MODEL, "--device", DEVICE, "--dtype", "float32", "--out", scratch]
    )


def with_lmprobe(data: str, scratch: str) -> None:
    """One split, and no intervals."""
    import lmprobe

    rows = pd.read_csv(data)
    train, test = rows[:480], rows[480:]
    positive, negative = (train["statement"][train["label"] == label].tolist() for label in (1, 0))
    result = lmprobe.Probe.sweep_layers(MODEL, positive, negative, device=DEVICE, dtype="float32", batch_size=32)
    print(result.score(test["statement"].tolist(), test["label"].tolist()))


def cold(tool: str, data: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        in_own_process("benchmarks.sweep", tool, data, scratch, LMPROBE_CACHE_DIR=scratch)


def main() -> None:
    describe_machine("lmprobe")
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder) / "cities.csv"
        pd.read_csv(public_data("truth/cities.csv"))[:600].to_csv(data, index=False)
        seconds, _ = race({tool: partial(cold, tool, data) for tool in ("interp", "lmprobe")})
    for tool, time in seconds.items():
        print_row(tool, f"{time:.1f} s", f"{time / seconds['interp']:.1f}x")


if __name__ == "__main__":
    {"interp": with_interp, "lmprobe": with_lmprobe}[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] else main()
