"""The whole self-judgment analysis at the paper's size, beside a plain loop that refits in each resample."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import interp
from benchmarks.harness import describe_machine, in_own_process, peak_megabytes, print_row

ROWS, LAYERS, WIDTH, RESAMPLES, TIMED = 5000, 32, 4096, 1000, 3
PAIRS = ["AC", "AD", "BC", "BD"]


def plant(folder):
    """Two domains of pairs in the published proportions. They share an axis for self-judgment alone."""
    rng = np.random.default_rng(0)
    cells = np.array(list("".join(rng.choice(PAIRS, ROWS // 2, p=[0.33, 0.4, 0.06, 0.21]))))
    right, endorsed = np.isin(cells, ["A", "B"]), np.isin(cells, ["A", "C"])
    x = rng.standard_normal((ROWS, LAYERS, WIDTH), np.float32)
    x[:, :, 0] += 2 * endorsed[:, None]
    interp.Activations.from_arrays(x).save(folder)
    p = np.where(endorsed, 0.9, 0.1)
    rows = [
        {"domain": f"d{2 * n // ROWS}", "question_id": n // 2, "pair_id": n // 2, "correct": bool(right[n])}
        | {"p_judge": p[n], "p_judge_letters": p[n], "length": int(rng.integers(5, 50)), "mean_logprob": -rng.random()}
        for n in range(ROWS)
    ]
    (folder / "records.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    np.save(folder / "cells.npy", cells)


def ours(folder):
    from experiments import self_judgment

    start = time.perf_counter()
    result = self_judgment.run(self_judgment.Config(records=(str(folder),), resamples=RESAMPLES), folder / "run")
    return [time.perf_counter() - start, peak_megabytes(), result.summary["across_domains"]["meta"].value]


def plain_loop(folder):
    """Experiment 2B alone, at every layer: no folds, controls, nulls or report. Reading the layers is not timed."""
    acts, cells = interp.Activations.load(folder), np.load(folder / "cells.npy")
    rng, halves, seconds, aucs = np.random.default_rng(0), np.arange(ROWS).reshape(2, -1, 2), 0.0, []
    draws = [[half[rng.integers(len(half), size=len(half))].ravel() for half in halves] for _ in range(TIMED - 1)]
    for layer in range(LAYERS):
        x = np.asarray(acts.layer(layer))
        start = time.perf_counter()
        for number, drawn in enumerate([halves.reshape(2, -1), *draws]):
            for source, target in (drawn, drawn[::-1]):
                a, b, c, d = (x[source[cells[source] == cell]].mean(0) for cell in "ABCD")
                conflicts = target[np.isin(cells[target], ["B", "C"])]
                scores = x[conflicts] @ np.stack([(a - b + c - d) / 2, (a - c + b - d) / 2, a - d], axis=1)
                meta, _, _ = (roc_auc_score(cells[conflicts] == "C", column) for column in scores.T)
                aucs += [meta] if number == 0 and 0.4 <= layer / (LAYERS - 1) <= 0.8 else []
        seconds += time.perf_counter() - start
    return [seconds / TIMED * RESAMPLES, float(np.mean(aucs))]


def main():
    describe_machine("numpy", "scikit-learn")
    with tempfile.TemporaryDirectory() as folder:
        found = {job: json.loads(in_own_process(__spec__.name, job, folder)) for job in ("plant", "ours", "plain_loop")}
    (seconds, peak, auc), (loop_seconds, loop_auc) = found["ours"], found["plain_loop"]
    print_row("interp, the whole analysis", "peak memory", "plain loop, extrapolated", "difference in AUC")
    ratio = f"{loop_seconds:,.0f} s ({loop_seconds / seconds:.1f}x)"
    print_row(f"{seconds:.0f} s", f"{peak:,.0f} MB", ratio, f"{abs(auc - loop_auc):.0e}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps({"plant": plant, "ours": ours, "plain_loop": plain_loop}[sys.argv[1]](Path(sys.argv[2]))))
    else:
        main()
