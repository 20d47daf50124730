import numpy as np
import pytest
from sklearn.covariance import ledoit_wolf_shrinkage
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import directions
import interp

WIDTH = 1024


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def cosine(direction, vector):
    return float(direction.cosine(directions.Direction(vector))[0])


@pytest.mark.parametrize("sign", [1, -1])
def test_a_planted_direction_comes_back_with_its_sign_and_scale(rng, sign):
    planted, labels = sign * rng.normal(size=WIDTH) / 4, np.arange(1000) % 2
    x = rng.normal(size=(1000, WIDTH)) + 1e4 + labels[:, None] * planted
    found = [directions.mean_difference(x, labels), directions.paired_pca(x[1::2], x[::2])]
    for direction in found:
        assert cosine(direction, planted) > 0.95
        assert direction.norm() == pytest.approx(np.linalg.norm(planted), rel=0.06)
    assert cosine(directions.whitened_difference(x, labels), planted) > 0.9
    assert abs(cosine(directions.Direction(PCA(1, random_state=0).fit(x[1::2] - x[::2]).components_), planted)) < 0.3
    assert abs(cosine(directions.mean_difference(x, rng.permutation(labels)), planted)) < 0.3


@pytest.mark.parametrize("shrinkage", [0.3, "auto"])
@pytest.mark.parametrize(("rows", "width"), [(200, 12), (30, 80)])
def test_the_whitened_difference_is_scikit_learns_discriminant(rng, rows, width, shrinkage):
    labels = np.arange(rows) % 3 == 0
    x = (rng.normal(size=(rows, width)) @ rng.normal(size=(width, width)) + labels[:, None]) * np.logspace(0, 3, width)
    residuals = x - np.where(labels[:, None], x[labels].mean(0), x[~labels].mean(0))
    scale = residuals.std(0)
    amount = ledoit_wolf_shrinkage(residuals / scale) if shrinkage == "auto" else shrinkage
    expected = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=amount).fit(x / scale, labels).coef_[0]
    found = directions.whitened_difference(x, labels, shrinkage=shrinkage).vectors[0].numpy() * scale
    assert np.allclose(found, expected, atol=1e-4)


def test_the_factorial_separates_variables_that_a_mean_difference_mixes(rng):
    truth_axis, meta_axis = np.eye(32)[:2] * 4
    truth, meta = np.repeat([[1, 1], [1, 0], [0, 1], [0, 0]], [900, 80, 120, 700], axis=0).T
    x = rng.normal(size=(1800, 32)) + truth[:, None] * truth_axis + meta[:, None] * meta_axis
    f = directions.factorial(x, truth=truth, meta=meta)
    assert f.counts == {"A": 900, "B": 80, "C": 120, "D": 700}
    assert min(cosine(f.w_truth, truth_axis), cosine(f.w_meta, meta_axis)) > 0.98
    assert cosine(directions.mean_difference(x, truth), truth_axis) < 0.85
    a, b, c, d = (part.mean(0) for part in np.split(x, [900, 980, 1100]))
    for found, expected in [(f.w_mix, a - d), (f.w_meta - f.w_truth, c - b), (f.w_interaction, (a - b - c + d) / 2)]:
        assert np.allclose(found.vectors[0], expected, atol=1e-5)
    assert np.allclose((f.w_meta + f.w_truth).vectors, f.w_mix.vectors, atol=1e-5)


def test_an_empty_cell_is_named(rng):
    with pytest.raises(interp.InterpError, match=r"Cell B \(truth=1, meta=0\) is empty"):
        directions.factorial(rng.normal(size=(3, 4)), truth=[1, 0, 0], meta=[1, 1, 0])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, 1, 1, 1], "Only one class"),
        ([0, 1, 2, 1], "found 3"),
        ([0, 1, 0], "4 rows, but labels has 3"),
        ([0, 1, None, 1], "Row 2: .*missing"),
        (["a", "b", "a", np.nan], "Row 3: .*missing"),
    ],
)
def test_bad_labels_name_the_cause(rng, labels, message):
    with pytest.raises(interp.InterpError, match=message):
        directions.mean_difference(rng.normal(size=(4, 4)), labels)
