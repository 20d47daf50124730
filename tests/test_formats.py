"""Files written in each format version open whole. The fixtures are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import directions
import interp
import probes
from experiments import forecasting, layer_sweep
from experiments.belief_drift.training import checkpoints
from experiments.runs import RunFolder
from tests import zoo
from tests.experiments.commands import command, summary_of

V1 = Path(__file__).parent / "fixtures" / "v1"
V2 = V1.with_name("v2")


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


def test_sparse_activations_and_a_sparse_probe():
    features = interp.Activations.load(V2 / "sparse-activations")
    assert (features.is_sparse, features.shape, features.counts.tolist()) == (True, (2, 1, 131072), [2, 1])
    assert dict(features.sparse.todok().items()) == {(0, 5): 1.5, (0, 131071): 2.0, (2, 5): 3.0}
    assert (features.layers, features.space.site, features.tokens(0)) == ((4,), "features 0 at resid_post", ["a", "b"])
    probe = probes.load(V2 / "sparse-probe.safetensors")
    assert (type(probe), probe.k, probe.features_.tolist()) == (probes.SparseProbe, 1, [2])
    assert probe.predict(np.eye(4)).tolist() == [0, 0, 1, 0]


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


def figures_of(summary, path="", depth=4):
    """A summary's counts and point estimates. Wording and intervals may improve."""
    if isinstance(summary, list):
        summary = dict(enumerate(summary))
    if not isinstance(summary, dict):
        return {path: summary} if isinstance(summary, int | float) else {}
    parts = [(key, part) for key, part in summary.items() if depth and key not in ("low", "high", "references")]
    return {name: n for key, part in parts for name, n in figures_of(part, f"{path}/{key}", depth - 1).items()}


@pytest.mark.parametrize("name", ["self-judgment", "belief-drift", "train", "forecast", "persona"])
def test_an_experiments_run_folder(name, tmp_path):
    folder = shutil.copytree(V1 / "runs" / name, tmp_path / name)
    assert command("report", folder).exit_code == 0
    found, expected = figures_of(summary_of(folder)), json.loads((folder / "expected.json").read_text())
    assert len(expected) > 5
    assert {key: found.get(key) for key in expected} == pytest.approx(expected, abs=1e-4)


def test_finished_batches(tmp_path):
    folder = RunFolder(shutil.copytree(V1 / "runs" / "persona", tmp_path / "run"))
    assert folder.stage("conversations").map(pytest.fail, range(6), 2) == folder.read_lines("records")


@pytest.mark.filterwarnings("error")
def test_a_run_folder_with_checksums(tmp_path):
    folder = RunFolder(shutil.copytree(V2 / "run", tmp_path / "run"))
    assert folder.stage("halving").map(pytest.fail, range(3), 2) == [0, 0.5, 1]
    assert folder.read_records().column("half") == [0, 0.5, 1]
    assert list(folder.header["checksums"]) == ["records.jsonl"]


def test_a_probe_of_a_class_that_is_not_defined():
    acts = interp.Activations.load(V1 / "activations")[:2].pool("mean")
    with pytest.warns(interp.InterpWarning, match="Mine is not defined"):
        scores = probes.load(V2 / "subclass-probe.safetensors").decision_function(acts)
    assert scores == pytest.approx(json.loads((V1 / "probe-scores.json").read_text())["linear"], abs=1e-3)


def test_a_store_is_sound_and_its_rows_are_found(tmp_path, monkeypatch):
    store, model = shutil.copytree(V1 / "store", tmp_path / "store"), interp.wrap(zoo.build("llama", 1))
    assert (interp.Store(store).verify(), interp.Store(store).contents()["rows"].tolist()) == ([], [2])
    monkeypatch.setattr("interp.identity.watch.first_release_keys", lambda hf: ("fixed",))
    acts = model.capture([[1, 2, 3], [1, 2, 4, 5]], layers=[1], pool="mean", store=store)
    assert model.usage.passes == 0
    assert np.allclose(acts.values[:, 0, :2], [[0.0549, 3.7291], [-0.0723, 2.5166]], atol=1e-4)


STORED_ROWS = [[1, 2, 3], [1, 2, 4, 5]]
# Its length is 2, so its unit vector has the same bits, and so the same key, on every processor.
STEP = torch.tensor([1.0, -1, 1, 1, 0, 0, 0, 0])


STORES = {"0.1.0": V1 / "store-with-model" / "store", "0.2.0": V2 / "store"}


@pytest.fixture(params=STORES)
def release(request):
    return request.param


@pytest.fixture
def stored_model(release, monkeypatch):
    """The model whose rows are in each release's store."""
    folder = V1 / "store-with-model" / "model"
    hf = transformers.AutoModelForCausalLM.from_pretrained(folder)
    if release == "0.1.0":  # its key covers the whole config, to which another version of transformers may add fields
        monkeypatch.setattr(type(hf.config), "to_dict", lambda _: json.loads((folder / "config.json").read_text()))
    return interp.wrap(hf)


@pytest.fixture
def released_store(release, tmp_path):
    return shutil.copytree(STORES[release], tmp_path / "store")


@pytest.mark.parametrize("pool", ["last", "mean", None])
def test_a_model_finds_its_rows_in_a_store(pool, stored_model, released_store):
    acts = stored_model.capture(STORED_ROWS, pool=pool, store=released_store)
    assert stored_model.usage.passes == 0
    for index, ids in enumerate(STORED_ROWS):
        tokens, _ = zoo.reference(stored_model.hf, ids)
        expected = {"last": tokens[-1], "mean": tokens.mean(0), None: tokens}[pool]
        assert zoo.error(acts.row(index).squeeze(), expected) < 1e-4


@pytest.mark.parametrize("kind", ["add", "ablate", "patch"])
def test_a_model_finds_its_steered_rows_in_a_store(kind, stored_model, released_store):
    direction = directions.Direction(STEP[None], [0], stored_model.space)
    source = interp.Activations.from_arrays(STEP[None, None], layers=[0])
    intervention, by_hand = {
        "add": (direction.add(2.0), lambda x: x + 2 * STEP),
        "ablate": (direction.ablate(), lambda x: x - torch.outer(x @ STEP, STEP) / 4),
        "patch": (interp.patch(source), lambda x: torch.vstack([x[:-1], STEP])),
    }[kind]
    with stored_model.intervene(intervention):
        acts = stored_model.capture(STORED_ROWS, store=released_store)
    assert stored_model.usage.passes == 0
    for index, ids in enumerate(STORED_ROWS):
        tokens, _ = zoo.reference(stored_model.hf, ids, lambda layer, x: by_hand(x) if layer == 0 else x)
        assert zoo.error(acts.values[index], tokens[-1]) < 1e-4


def test_a_model_with_other_weights_finds_no_rows_in_a_store(stored_model, released_store):
    with torch.no_grad():
        stored_model.hf.model.layers[0].mlp.up_proj.weight[0, 0] += 1
    stored_model.capture(STORED_ROWS, store=released_store)
    assert stored_model.usage.passes > 0


def test_a_training_checkpoint():
    optimizer = torch.optim.AdamW([weight := torch.nn.Parameter(torch.zeros(2))])
    history = checkpoints.restore(V1 / "checkpoint.safetensors", [weight], optimizer)
    assert (weight.tolist(), [row["step"] for row in history]) == ([1, 2], [1])
    assert optimizer.state[weight]["exp_avg"].tolist() == pytest.approx([1, 2])
