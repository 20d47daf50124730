"""Peak memory of a capture into a store at ten times the rows, and the cost of repeating it."""

import sys
import tempfile
import time

from benchmarks.harness import DEVICE, MODEL, forget_peak, in_own_process, peak_megabytes, print_row, public_data


def measure(rows: int) -> None:
    import interp

    files = ("cities", "neg_cities", "larger_than")
    texts = [text for name in files for text in interp.read_table(public_data(f"truth/{name}.csv")).texts()][:rows]
    model = interp.load(MODEL, device=DEVICE)
    forget_peak()
    with tempfile.TemporaryDirectory() as store:
        cells = []
        for _ in range(2):
            start, before = time.perf_counter(), model.usage.passes
            acts = model.capture(texts, pool=None, store=store, progress=False)
            cells.append(f"{time.perf_counter() - start:.1f} s, {model.usage.passes - before} passes")
        stored = int(acts.counts.sum()) * len(acts.layers) * acts.width * model.dtype.itemsize
        print_row(rows, f"{stored / 2**20:,.0f} MB", f"{peak_megabytes():,.0f} MB", *cells)


def main() -> None:
    public_data("truth")
    print_row("rows", "stored", "peak memory", "first capture", "repeat")
    for rows in (400, 4000):
        print(in_own_process("benchmarks.store", rows))


if __name__ == "__main__":
    measure(int(sys.argv[1])) if sys.argv[1:] else main()
