"""Sweep the layers of several models over several data sets, and draw the curves together.

    python examples/sweep_models.py --models NAME NAME --data cities.csv numbers.xlsx --out runs/compared

Activations are kept in a store, so a run that stops, or gains a model or a data set, computes only what is new.
"""

import argparse
import gc
from collections import defaultdict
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
    tables = {path: interp.read_table(path) for path in arguments.data} or {"built-in": true_false_statements()}
    data = {  # read whole before any model is loaded, so that a bad row fails at once
        name: (table.texts(), table.labels(), table.groups("group") if table.has("group") else None)
        for name, table in tables.items()
    }

    curves, findings = defaultdict(list), []
    for model_name in arguments.models:
        model = interp.load(model_name)
        for data_name, (texts, labels, groups) in data.items():
            result = probes.sweep(model.capture(texts, store=arguments.out / "store"), labels, groups)
            print(f"{model_name} on {data_name}\n{result}\n")
            names = {"model": model_name, "data": data_name}
            curves[result.metric] += [names | row for row in result.table.to_dict("records")]
            findings.append(names | {"layer": result.best_layer, "metric": result.metric} | result.best.to_json())
        del model
        gc.collect()  # before the next model needs the memory

    pd.DataFrame(findings).to_csv(arguments.out / "best.csv", index=False)
    for metric, rows in curves.items():
        ax = probes.plot_layers(pd.DataFrame(rows), chance=0.5 if metric == "auroc" else 0)
        ax.figure.set_size_inches(10, 4)
        ax.figure.savefig(arguments.out / f"{metric}.png", dpi=150)


if __name__ == "__main__":
    main()
