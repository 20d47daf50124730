"""Train an attention probe beside probelab's, on real activations and on one marked token among 200.

Ours trains with its defaults until it stops itself. probelab's is shown with its defaults, and at the fewest epochs
and best of three learning rates that come within 0.01 of our held-out AUROC, the search not being charged to it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import probelab
import torch
from sklearn.metrics import roc_auc_score

import interp
import probes
from benchmarks.harness import DEVICE, MODEL, describe_machine, print_row, public_data, race

Scorer = Callable[[interp.Activations], Any]


def statements() -> tuple[interp.Activations, np.ndarray]:
    table, model = interp.read_table(public_data("truth/cities.csv")), interp.load(MODEL, device=DEVICE)
    return model.capture(table.texts(), layers=2 * model.depth // 5, pool=None), np.array(table.labels())


def marked_token() -> tuple[interp.Activations, np.ndarray]:
    rng, labels = np.random.default_rng(0), np.arange(1000) % 2
    x = rng.standard_normal((1000, 200, 1, 128), dtype=np.float32)
    x[np.arange(1000), rng.integers(200, size=1000), 0, :4] += 3.5 * labels[:, None]
    return interp.Activations.from_arrays(list(x)), labels


def for_probelab(acts: interp.Activations) -> Any:
    return probelab.Activations.from_flat(acts.flat[:, 0], torch.from_numpy(np.r_[0, acts.counts.cumsum()]))


def fit_ours(acts: interp.Activations, labels: np.ndarray) -> Scorer:
    return probes.AttentionProbe(device=DEVICE).fit(acts, labels).decision_function


def fit_theirs(acts: Any, labels: np.ndarray, **options: Any) -> Scorer:
    probe = probelab.probes.Attention(device=DEVICE, seed=0, **options).fit(acts, labels.tolist())
    return lambda test: probe.predict(for_probelab(test)).cpu()


def compare(job: str, acts: interp.Activations, labels: np.ndarray) -> None:
    cut = 2 * (2 * len(acts) // 5)
    ours, theirs = (
        partial(fit_ours, acts[:cut], labels[:cut]),
        partial(fit_theirs, for_probelab(acts[:cut]), labels[:cut]),
    )

    def auroc(scorer: Scorer) -> float:
        return roc_auc_score(labels[cut:], scorer(acts[cut:]))

    contenders, goal = {"interp": ours, "probelab": theirs}, auroc(ours()) - 0.01
    settings = (
        {"n_epochs": epochs, "learning_rate": rate} for epochs in (1, 2, 4, 8, 16, 32) for rate in (5e-4, 2e-3, 8e-3)
    )
    if tuned := next((options for options in settings if auroc(theirs(**options)) >= goal), None):
        contenders[f"probelab, {tuned}"] = partial(theirs, **tuned)
    seconds, scorers = race(contenders)
    for name, time in seconds.items():
        print_row(job, name, f"{time:.2f} s", f"{time / seconds['interp']:.1f}x", f"AUROC {auroc(scorers[name]):.3f}")


def main() -> None:
    describe_machine("probelab")
    compare("statements", *statements())
    compare("marked token", *marked_token())


if __name__ == "__main__":
    main()
