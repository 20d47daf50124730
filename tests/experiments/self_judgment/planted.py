"""Judged answers in two domains, with activations whose axes are known."""

import numpy as np

import interp
from experiments import self_judgment
from tests.experiments.commands import MARKUP, write_lines

LAYERS = 6
WINDOW = [2, 3, 4]


def judged(seed=0, questions=80, pairs=("AC", "AD", "BC", "BD"), domains=("one", "two")):
    rng = np.random.default_rng(seed)
    return [
        {"domain": domain, "question_id": f"q{n}", "pair_id": f"p{n}", "question": f"{domain} {n}", "response": MARKUP}
        | {"correct": cell in "AB", "p_judge": 0.9 if cell in "AC" else 0.1, "length": int(rng.integers(3, 9))}
        for domain in domains
        for n in range(questions)
        for cell in rng.choice(pairs)
    ]


def activations(rows, signal, seed=0):
    """`signal(oc, sj, domain, row)` gives the shift on some axes. OC and SJ are 1 or -1, and domain 0 or 1."""
    x = np.random.default_rng(seed).normal(size=(len(rows), LAYERS, 24)) + 30
    for values, row in zip(x, rows, strict=True):
        domain = int(row["domain"] != "one")
        values[:, -1] += 9 * domain
        for axis, shift in signal(2 * row["correct"] - 1, np.sign(row["p_judge"] - 0.5), domain, row).items():
            values[:, axis] += shift
    return x.astype(np.float32)


def study(folder, rows, x, **settings):
    write_lines(folder / "in" / "records.jsonl", rows)
    interp.Activations.from_arrays(x).save(folder / "in")
    config = self_judgment.Config(**{"records": (str(folder / "in"),), "resamples": 200, **settings})
    return self_judgment.run(config, folder / "run")
