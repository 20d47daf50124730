import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import interp
import probes

RNG = np.random.default_rng(0)
Y = np.arange(200) % 2
X = (RNG.normal(size=(200, 2, 10)) + Y[:, None, None] * np.array([0, 0.7])[:, None]) * np.logspace(-1, 3, 10) + 50
X[:, :, 4] = 0.1
ACTS = interp.Activations.from_arrays(X, layers=[4, 9], model="a-model")


def test_it_is_scikit_learns_pipeline_with_a_direction_in_raw_coordinates():
    probe = probes.LinearProbe(layer=9).fit(ACTS, Y)
    expected = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[:, 1], Y)
    assert np.allclose(probe.predict_proba(ACTS), expected.predict_proba(X[:, 1]), atol=2e-3)
    assert np.allclose(
        probe.direction_.score(ACTS)[:, 0].numpy() + probe.intercept_, probe.decision_function(X[:, 1]), atol=1e-3
    )
    assert (probe.direction_.layers, probe.direction_.model) == ((9,), "a-model")


def test_it_clones_cross_validates_and_searches():
    scores = cross_val_score(
        clone(probes.LinearProbe()), ACTS.layer(9), Y, groups=np.arange(200) // 2, cv=GroupKFold(), scoring="roc_auc"
    )
    assert scores.min() > 0.8
    assert GridSearchCV(probes.LinearProbe(), {"layer": [4, 9]}).fit(ACTS, Y).best_params_ == {"layer": 9}


def test_labels_keep_their_names():
    names = np.array(["no", "yes"])[Y]
    assert probes.LinearProbe().fit(X[:, 1], names).score(X[:, 1], names) > 0.8


def test_activations_that_mean_something_else_are_refused():
    with pytest.raises(interp.InterpError, match="reads one layer"):
        probes.LinearProbe().fit(ACTS, Y)
    probe = probes.LinearProbe().fit(ACTS.layer(9), Y)
    for other, message in [
        (ACTS.layer(4), "no layer 9"),
        (X[:, 1, :5], "width 5"),
        (interp.Activations.from_arrays(X, layers=[4, 9], model="another"), "different models"),
    ]:
        with pytest.raises(interp.InterpError, match=message):
            probe.predict(other)
