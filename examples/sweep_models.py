"""Sweep the layers of several models over several data sets, and draw the curves in one figure.

    python examples/sweep_models.py --models NAME NAME --data cities.csv numbers.xlsx --out runs/compared

Activations are kept in a store, so a run that stops, or gains a model or a data set, computes only what is new.
"""

import argparse
import gc
from pathlib import Path

import pandas as pd

import interp
import probes
from experiments.layer_sweep import true_false_statements

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]


def main() -> None:
    parser = argparse.ArgumentParser(description="Sweep the layers of several models over several data sets.")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--data", nargs="+", default=[], help="tables of texts and labels; by default a built-in one")
    parser.add_argument("--out", type=Path, default=Path("runs/compared"))
    arguments = parser.parse_args()
    tables = [interp.read_table(path) for path in arguments.data] or [true_false_statements()]

    curves, findings = [], []
    for name in arguments.models:
        model = interp.load(name)
        for table in tables:
            acts = model.capture(table.texts(), store=arguments.out / "store")
            result = probes.sweep(acts, table.labels(), table.groups("group") if table.has("group") else None)
            print(f"{name} on {table.name}\n{result}\n")
            names = {"model": Path(name).name, "data": table.name}
            curves += [names | row for row in result.table.to_dict("records")]
            findings.append(names | {"layer": result.best_layer} | result.best.to_json())
        del model
        gc.collect()  # before the next model needs the memory

    pd.DataFrame(findings).to_csv(arguments.out / "best.csv", index=False)
    probes.plot_layers(pd.DataFrame(curves)).figure.savefig(arguments.out / "layers.png", dpi=150)


if __name__ == "__main__":
    main()
