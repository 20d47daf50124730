"""Files written in each format version open whole. The fixtures are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import directions
import interp
import probes
from experiments import forecasting, layer_sweep

V1 = Path(__file__).parent / "fixtures" / "v1"


@pytest.mark.parametrize(
    ("load", "name"), [(directions.load, "direction.safetensors"), (directions.load_gguf, "direction.gguf")]
)
def test_a_direction(load, name):
    d = load(V1 / name)
    assert (d.vectors.tolist(), d.layers, d.model, d.sign) == ([[1, 2, 3], [4, 5, 6]], (1, 4), "a-model", "true")


def test_activations_and_their_shards():
    acts = interp.Activations.load(V1 / "activations")
    expected = np.arange(120).reshape(20, 2, 1, 3) % 7 + 4 * (np.arange(20) % 2)[:, None, None, None]
    assert (acts.layers, acts.ragged) == ((4,), True)
    assert np.array_equal([acts.row(row) for row in range(20)], expected)


@pytest.mark.parametrize("kind", ["linear", "mean", "attention", "covariance"])
def test_a_probe(kind):
    acts = interp.Activations.load(V1 / "activations")[:2]
    scores = probes.load(V1 / f"{kind}-probe.safetensors").decision_function(
        acts.pool("mean") if kind == "linear" else acts
    )
    assert scores == pytest.approx(json.loads((V1 / "probe-scores.json").read_text())[kind], abs=1e-3)


def test_a_gate():
    gate = forecasting.Gate.load(V1 / "gate.json")
    forced = [{"entropy": entropy, "top": 0.9, "margin": 0.8, "distinct": 2} for entropy in (0.1, 1.0, 2.0)]
    assert [gate.decide(each) for each in forced] == ["commit", "reason", "retrieve"]
    with pytest.raises(interp.InterpError, match="not a gate"):
        forecasting.Gate.load(V1 / "probe-scores.json")


def test_a_run_folder(tmp_path):
    found = layer_sweep.analyze(shutil.copytree(V1 / "run", tmp_path / "run")).summary
    stored = json.loads((V1 / "run" / "summary.json").read_text())
    assert (found["rows"], found["best_layer"], found["auroc"].value) == (
        stored["rows"],
        stored["best_layer"],
        stored["auroc"]["value"],
    )
