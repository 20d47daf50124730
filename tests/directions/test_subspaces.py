import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import directions
import interp
from directions import Direction
from tests import zoo

AXES = np.eye(6)


def test_a_span_projects_as_least_squares_does():
    a, b, c = np.random.default_rng(0).normal(size=(3, 6))
    plane = directions.span(Direction(a), Direction(b))
    expected = np.linalg.lstsq(np.column_stack([a, b]), c)[0] @ [a, b]
    assert np.allclose(plane.inside(Direction(c)), expected, atol=1e-5)
    assert np.allclose(plane.outside(interp.Activations.from_arrays(c[None])), c - expected, atol=1e-5)
    with pytest.raises(interp.InterpError, match="adds nothing"):
        directions.span(Direction(a), Direction(b), Direction(a - 2 * b))


def test_principal_angles_of_a_tilted_plane():
    flat = directions.span(Direction(AXES[0] + AXES[1]), Direction(AXES[1]))
    tilted = directions.span(Direction(np.cos(0.3) * AXES[1] + np.sin(0.3) * AXES[2]), Direction(AXES[0]))
    assert np.allclose(flat.angles(tilted), [[0, 0.3]], atol=1e-5)
    assert np.allclose(flat.angles(Direction(AXES[4])), np.pi / 2)


def test_after_leace_no_linear_probe_finds_the_concept():
    rng = np.random.default_rng(0)
    labels = np.arange(600) % 3
    x = ((rng.normal(size=(600, 12)) + np.eye(12)[labels] * 2) @ rng.normal(size=(12, 12)) + 5).astype(np.float32)
    erased = np.asarray(directions.leace(x, labels)(x))

    def learnable(values):
        return roc_auc_score(
            labels == 0, LogisticRegression(max_iter=1000).fit(values, labels == 0).decision_function(values)
        )

    assert learnable(x) > 0.9
    assert learnable(erased) < 0.56
    assert np.allclose([erased[labels == k].mean(0) for k in range(3)], x.mean(0), atol=1e-4)


@pytest.mark.parametrize(("rows", "width", "classes"), [(600, 12, 3), (30, 200, 2), (2, 5, 2), (80, 3, 6)])
@pytest.mark.parametrize("mixed", [False, True])
def test_leace_equals_its_authors_package(rows, width, classes, mixed, monkeypatch):
    monkeypatch.setattr(torch.jit, "script", lambda code: code, raising=False)  # it needs this, which torch 2.16 lacks
    from concept_erasure import LeaceEraser

    rng = np.random.default_rng(0)
    labels = np.arange(rows) % classes
    x = rng.normal(size=(rows, width)) + rng.normal(size=(classes, width))[labels]
    x = torch.tensor(x @ rng.normal(size=(width, width)) if mixed else x).float()
    theirs = LeaceEraser.fit(x.double(), torch.eye(classes)[labels], constrain_cov_trace=False, svd_tol=1e-9)
    unseen = torch.tensor(rng.normal(size=(5, width)))
    assert np.allclose(directions.leace(x, labels)(unseen.float()), theirs(unseen), atol=1e-4)


@pytest.mark.parametrize("width", [1, 8])
def test_leace_on_whitened_data_takes_out_the_difference_of_means_alone(width):
    labels = np.arange(200) % 2
    x = PCA(whiten=True).fit_transform(np.random.default_rng(0).normal(size=(200, width)) + labels[:, None])
    difference = x[labels == 1].mean(0) - x[labels == 0].mean(0)
    expected = x - np.outer(x @ difference, difference) / (difference @ difference)
    assert np.allclose(directions.leace(x, labels)(x), expected, atol=1e-4)


def test_leace_leaves_a_layer_that_never_varies():
    eraser = directions.leace(np.full((8, 6), 2.0), np.arange(8) % 2)
    assert np.allclose(eraser(AXES), AXES)


def test_erasing_inside_the_model_equals_erasing_its_activations():
    model, rows = zoo.model("llama"), zoo.awkward_rows()
    acts = model.capture(rows, layers=1)
    plane = directions.span(zoo.direction(model, [1]), zoo.direction(model, [1], seed=1))
    eraser = directions.leace(acts, np.arange(len(rows)) % 2)
    for intervention, expected in [(plane.ablate(), plane.outside(acts)), (eraser.ablate(), eraser(acts))]:
        with model.intervene(intervention):
            assert torch.allclose(model.capture(rows, layers=1).values, expected.values, atol=1e-4)
        assert not torch.allclose(acts.values, expected.values, atol=0.1)


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_the_logit_lens_is_the_head_on_the_normed_direction_without_biases(name):
    hf = zoo.build(name)
    norm = hf.transformer.ln_f if name == "gpt2" else hf.model.norm
    for parameter in norm.parameters():
        parameter.data.normal_()
    model = interp.wrap(hf, zoo.tokenizer("qwen3"))
    v = zoo.direction(model, [0, 2])
    x = v.at(2).vectors[0].to(zoo.DEVICE)
    expected = hf.lm_head.weight @ (norm.weight * (x - x.mean() * (name == "gpt2")))
    table = v.logit_lens(model, k=5).query("layer == 2").groupby("effect")["token_id"].agg(list)
    assert (table["promotes"], table["suppresses"]) == (
        expected.topk(5).indices.tolist(),
        (-expected).topk(5).indices.tolist(),
    )
