"""1,000 cluster resamples of 30 layers' AUROCs, beside a loop over scikit-learn."""

import numpy as np
from sklearn.metrics import roc_auc_score

import probes
from benchmarks.harness import describe_machine, print_row, race

ROWS, LAYERS, RESAMPLES, GROUP_SIZE = 1496, 30, 1000, 2


def with_scikit_learn(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    rng, members = np.random.default_rng(0), np.arange(ROWS).reshape(-1, GROUP_SIZE)
    draws = (members[rng.integers(len(members), size=len(members))].ravel() for _ in range(RESAMPLES))
    resampled = [[roc_auc_score(labels[rows], column) for column in scores[rows].T] for rows in draws]
    return np.quantile(resampled, [0.025, 0.975], axis=0).T


def main() -> None:
    describe_machine("scikit-learn")
    labels, groups = np.arange(ROWS) % 2, np.arange(ROWS) // GROUP_SIZE
    scores = np.random.default_rng(0).normal(size=(ROWS, LAYERS)) + labels[:, None] * np.linspace(0, 2, LAYERS)
    seconds, intervals = race(
        {
            "interp": lambda: np.array([(e.low, e.high) for e in probes.auroc_by_layer(labels, scores, groups)]),
            "scikit-learn": lambda: with_scikit_learn(labels, scores),
        }
    )
    for name, time in seconds.items():
        print_row(name, f"{time:.2f} s", f"{time / seconds['interp']:.0f}x")
    print(f"The intervals' ends differ by at most: {abs(intervals['interp'] - intervals['scikit-learn']).max():.3f}")


if __name__ == "__main__":
    main()
