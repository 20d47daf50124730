from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import softmax
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import interp
import probes
from tests import zoo
from tests.probes.planted import ragged

QUICK = {"shuffles": 1, "resamples": 200}


def planted(seed=0, rows=160, strengths=(0, 0.3, 1.2, 0.3), axis=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(rows) % 2
    x = rng.normal(size=(rows, len(strengths), 8))
    x[:, :, axis] += 2 * labels[:, None] * np.array(strengths)
    return x, labels


def plain(x, labels, C=1.0, **how):
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(C=C, max_iter=1000))
    return cross_val_predict(pipeline, x, labels, method="decision_function", **how)


def test_it_finds_the_planted_layer_and_direction():
    x, labels = planted()
    r = probes.sweep(interp.Activations.from_arrays(x, layers=[2, 4, 6, 8]), labels)
    assert list(r.table.columns) == ["layer", "auroc", "low", "high", "C", "tied"]
    assert (r.best_layer, r.direction.layers) == (6, (6,))
    assert r.best.low > 0.85
    assert r.direction.unit().vectors[0, 0] > 0.9
    assert not r.baselines["shuffled"].excludes(0.5)
    ax = Figure().subplots()
    assert r.plot(ax) is ax
    assert np.array_equal(ax.lines[0].get_ydata(), r.table["auroc"])


def test_best_is_a_nested_cross_validation():
    x, labels = planted(strengths=(0.3, 0.3, 0.3))
    r = probes.sweep(x, labels, probe=probes.LinearProbe(), **QUICK)
    outer = [plain(x[:, layer], labels, cv=PredefinedSplit(r.folds)) for layer in range(3)]
    expected = np.empty(len(labels))
    for fold in range(5):
        rest = r.folds != fold
        inner = [
            roc_auc_score(labels[rest], plain(x[rest, n], labels[rest], cv=PredefinedSplit(r.folds[rest])))
            for n in range(3)
        ]
        assert r.fold_layers[fold] == np.argmax(inner)
        expected[~rest] = outer[np.argmax(inner)][~rest]
    assert r.best.value == pytest.approx(roc_auc_score(labels, expected), abs=1e-3)


def test_on_noise_the_best_score_averages_a_half_while_the_peak_does_not():
    results = [probes.sweep(*planted(seed, 60, [0] * 6), seed=seed, **QUICK) for seed in range(30)]
    assert np.mean([r.best.value for r in results]) == pytest.approx(0.5, abs=0.04)
    assert np.mean([r.table["auroc"].max() for r in results]) > 0.58
    assert np.mean([not e.excludes(0.5) for r in results for e in r.curve.values()]) > 0.9
    assert sum("No layer" in r.finding for r in results) >= 26


@pytest.mark.parametrize("told", ["groups", "texts", "nothing"])
def test_copies_of_a_row_do_not_leak_across_folds(told):
    rng = np.random.default_rng(0)
    x, labels, ids = rng.normal(size=(40, 1, 64)).repeat(5, 0), (np.arange(40) % 2).repeat(5), np.arange(40).repeat(5)
    hints = {"groups": {"groups": ids}, "texts": {"texts": [f"text {n}" for n in ids]}, "nothing": {}}[told]
    r = probes.sweep(x, labels, **hints, **QUICK)
    assert (r.best.low > 0.9) == (told == "nothing")
    assert r.best.groups == (200 if told == "nothing" else 40)


@pytest.mark.parametrize(("words", "baseline"), [(("cat", "dog"), "bag_of_words"), (("a", "a a a a a"), "length")])
def test_a_label_on_the_surface_of_the_text_is_called_out(words, baseline):
    x, labels = planted()
    r = probes.sweep(x, labels, texts=[f"{words[label]} {n:03}" for n, label in enumerate(labels)], **QUICK)
    assert r.baselines[baseline].value > 0.99
    assert "may be reading the surface" in r.finding


@pytest.mark.parametrize(
    ("length_low", "words_low", "named"),
    [
        (-0.1, 0.0, "not clearly above bag of words"),
        (0.01, 0.05, "closest baseline that needs no model, bag of words"),
        (-0.1, 0.05, "not clearly above length"),
    ],
)
def test_the_finding_names_the_strongest_baseline_that_stands(length_low, words_low, named):
    r = probes.sweep(*planted(), **QUICK)
    baselines = {"length": replace(r.best, value=0.7), "bag_of_words": replace(r.best, value=0.8)}
    margins = {"length": replace(r.best, low=length_low), "bag_of_words": replace(r.best, low=words_low)}
    assert named in replace(r, baselines=baselines, margins=margins).finding


def test_workers_change_no_result():
    one, two = (probes.sweep(*planted(), jobs=jobs, **QUICK) for jobs in (1, 2))
    assert one.table.equals(two.table)
    assert np.array_equal(one.scores, two.scores)


def test_it_is_seeded():
    first, again, other = (probes.sweep(*planted(), seed=seed, **QUICK).table for seed in (0, 0, 1))
    assert first.equals(again)
    assert not first.equals(other)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": np.ones(160)}, "Only one class"),
        ({"labels": np.arange(160) == 7}, "Row 7: .*class True has too few rows"),
        ({"groups": np.arange(160) // 40}, "too few groups"),
        ({"probe": StandardScaler()}, "Expected a probe .* or a scikit-learn classifier"),
        ({"groups": [1, 2]}, "160 rows, but groups has 2"),
    ],
)
def test_bad_input_names_the_cause(change, message):
    x, labels = planted()
    with pytest.raises(interp.InterpError, match=message):
        probes.sweep(**{"acts": x, "labels": labels, **change})


def test_transfer_shows_shared_flipped_and_unrelated_directions():
    x, labels = planted(3, 600)
    result = probes.transfer(
        {"a": planted(1, 600), "same": planted(2, 600), "flipped": (x, 1 - labels), "other": planted(4, 600, axis=5)}
    )
    assert result.matrix.loc["a"].tolist() == pytest.approx([0.95, 0.95, 0.05, 0.5], abs=0.12)
    assert result["other", "other"] == result.sweeps["other"].best
    assert len(result.plot(Figure().subplots()).texts) == 16


def test_on_real_statements_it_agrees_with_a_plain_pipeline(smol, public_data):
    cities = pd.read_csv(public_data / "truth" / "cities.csv")
    acts = smol.capture(cities["statement"], layers=[0, 5, 11, 20, 29])
    sweep = probes.sweep(acts, cities["label"], cities["city"], **QUICK)
    found = sweep.table.set_index("layer")["auroc"]
    assert cities.assign(fold=sweep.folds).groupby("city")["fold"].nunique().max() == 1
    for layer, C in zip(acts.layers, sweep.table["C"], strict=True):
        scores = plain(np.asarray(acts.layer(layer)), cities["label"], C, cv=PredefinedSplit(sweep.folds))
        assert found[layer] == pytest.approx(roc_auc_score(cities["label"], scores), abs=0.02)
    assert found[0] < 0.6 < 0.93 < found[11]


def test_it_chooses_among_spans_and_poolings():
    acts, labels = ragged("correlation", rows=200, width=8)
    spans = {"start": acts.first_fraction(0.02), "all": acts}
    poolings = {"last": probes.LinearProbe(), "covariance": probes.CovarianceProbe(8, max_epochs=30)}
    r = probes.sweep(spans, labels, poolings=poolings, folds=3, **QUICK)
    assert list(r.table.columns) == ["span", "pooling", "layer", "auroc", "low", "high", "C", "tied"]
    assert {r.choice, *r.fold_choices} == {("all", "covariance", 0)}
    assert r.best.value > 0.9 > 0.8 > r.table["auroc"].nlargest(2).iloc[1]
    assert len(r.plot(Figure().subplots()).collections) == 4
    with pytest.raises(interp.InterpError, match="pooled already"):
        probes.sweep(acts.pool("mean"), labels, poolings=["attention"])


def test_several_classes_are_scored_by_mean_auroc():
    x, _ = planted(strengths=(0, 0))
    labels = np.arange(160) % 3
    x[np.arange(160), 1, labels] += 2
    r = probes.sweep(x, np.array(["a", "b", "c"])[labels], **QUICK)
    assert (r.best_layer, list(r.probe.directions_)) == (1, ["a", "b", "c"])
    assert r.best.value == pytest.approx(roc_auc_score(labels, softmax(r.scores, axis=1), multi_class="ovr"))
    assert r.best.low > 0.85


def test_a_continuous_label_is_scored_by_rank_correlation():
    x, _ = planted(strengths=(0, 0))
    labels = np.exp(x[:, 1, 3] / 2)
    r = probes.sweep(x, labels, **QUICK)
    assert (r.best_layer, r.metric, r.direction.vectors.argmax()) == (1, "spearman", 3)
    assert r.best.value == pytest.approx(spearmanr(labels, r.scores).statistic)
    assert r.best.low > 0.94  # 160 rows in perfect order would get 0.954
    assert not r.curve[None, None, 0].excludes(0)


def test_transfer_does_not_test_on_texts_that_it_fitted():
    acts = zoo.model("llama").capture([f"text {n}" for n in range(80)], layers=3)
    labels = np.random.default_rng(0).permutation(80) % 2
    with pytest.warns(interp.InterpWarning, match="40 rows of"):
        result = probes.transfer({"a": (acts[:60], labels[:60]), "b": (acts[20:], labels[20:])})
    assert (result["a", "b"].n, result["a", "b"].excludes(0.5)) == (20, False)


def test_the_length_of_every_span_is_a_baseline():
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    spans = {
        name: interp.Activations.from_arrays([rng.normal(size=(3 + extra * label, 1, 4)) for label in labels])
        for name, extra in (("prompt", 0), ("reasoning", 5))
    }
    assert probes.sweep(spans, labels, poolings=["last"], **QUICK).baselines["length"].value == 1


def test_on_noise_a_continuous_label_averages_no_correlation():
    rngs = [np.random.default_rng(seed) for seed in range(40)]
    found = [
        probes.sweep(rng.normal(size=(90, 1, 40)), rng.normal(size=30).repeat(3), np.arange(90) // 3, **QUICK)
        for rng in rngs
    ]
    assert np.mean([r.best.value for r in found]) == pytest.approx(0, abs=0.06)
