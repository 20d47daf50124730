import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score, roc_curve

import interp
import probes
from probes.metrics.estimate import Bootstrap
from probes.metrics.ranking import weighted_auroc, weighted_spearman


def scored(seed, rows=120):
    rng = np.random.default_rng(seed)
    labels = np.arange(rows) % 3 == 0
    return labels, (rng.normal(size=rows) + labels).round(seed % 3)


@given(st.integers(0, 999))
def test_auroc_and_every_resample_equal_scikit_learns_with_ties(seed):
    labels, scores = scored(seed)
    assert probes.auroc(labels, scores).value == pytest.approx(roc_auc_score(labels, scores))
    weights = next(Bootstrap(120, np.arange(120) // 4, seed=seed).weights())[:, :3]
    assert (weights.sum(0) == 120).all()
    assert weighted_auroc(labels, scores)(weights) == pytest.approx(
        [roc_auc_score(labels, scores, sample_weight=w) for w in weights.T]
    )


def test_ten_copies_under_one_group_do_not_shrink_the_interval():
    labels, scores = scored(2)
    once = probes.auroc(labels, scores)
    grouped = probes.auroc(labels.repeat(10), scores.repeat(10), np.arange(120).repeat(10))
    naive = probes.auroc(labels.repeat(10), scores.repeat(10))
    assert (grouped.low, grouped.high, grouped.n, grouped.groups) == pytest.approx((once.low, once.high, 1200, 120))
    assert naive.high - naive.low < 0.4 * (once.high - once.low)


def test_perfect_separation_of_few_rows_is_not_certainty():
    few, many = (probes.auroc(np.arange(n) >= n // 2, np.arange(n)) for n in (10, 1000))
    assert few.value == many.value == 1
    assert few.low < 0.5 < 0.99 < many.low


def test_layers_share_their_resamples():
    labels, scores = scored(2)
    same, flipped = probes.auroc_by_layer(labels, np.column_stack([scores, -scores]))
    assert same == probes.auroc(labels, scores)
    assert flipped.low == pytest.approx(1 - same.high)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 1], [0.1, 0.2]), "Only one class"),
        (([0, 1], [0.1]), "2 rows, but scores has 1"),
        (([0, 1], [0.1, np.nan]), "Row 1: .*NaN"),
        (([0, 1], [np.inf, 0]), "Row 0: .*infinite"),
        (([0, 1] * 4, range(8), [0, 0, 0, 0, 1, 1, 1, 1]), "Too few groups"),
    ],
)
def test_bad_input_names_the_cause(arguments, message):
    with pytest.raises(interp.InterpError, match=message):
        probes.auroc(*arguments)


@given(st.integers(0, 999), st.sampled_from([0.075, 0.1, 0.25]))
def test_recall_is_read_off_scikit_learns_roc_curve(seed, rate):
    labels, scores = scored(seed)
    fpr, tpr, _ = roc_curve(labels, scores, drop_intermediate=False)
    assert probes.recall_at_fpr(labels, scores, fpr=rate).value == pytest.approx(tpr[fpr <= rate].max())


def test_a_rate_finer_than_the_negatives_can_show_is_flagged():
    with pytest.warns(interp.InterpWarning, match="80 negative rows"):
        probes.recall_at_fpr(*scored(0), fpr=0.01)


@given(st.integers(0, 999))
def test_spearman_and_its_resamples_equal_scipys(seed):
    x, y = scored(seed)[1], scored(seed + 1)[1]
    assert probes.spearman(x, y, resamples=20).value == pytest.approx(spearmanr(x, y).statistic)
    weights = next(Bootstrap(120, seed=seed).weights())[:, :1]
    drawn = np.arange(120).repeat(weights[:, 0].astype(int))
    assert weighted_spearman(x, y)(weights)[0] == pytest.approx(spearmanr(x[drawn], y[drawn]).statistic)


@pytest.mark.parametrize(
    ("metric", "options"),
    [
        (probes.auroc, {}),
        (probes.brier, {}),
        (probes.ece, {"bins": 5}),
        (probes.spearman, {}),
        (probes.recall_at_fpr, {"fpr": 0.2}),
    ],
)
def test_a_difference_is_that_of_the_metric(metric, options):
    labels, first, second = scored(2)[0], expit(scored(2)[1]), expit(scored(5)[1])
    found = probes.difference(metric, labels, first, second, **options)
    assert found.value == pytest.approx(
        metric(labels, first, **options).value - metric(labels, second, **options).value
    )
    assert probes.difference(metric, labels, first, first, **options).high == 0


def test_pairing_finds_a_difference_that_overlapping_intervals_hide():
    labels, scores = scored(2)
    better = scores + 0.2 * labels
    assert probes.auroc(labels, better).low < probes.auroc(labels, scores).value
    assert probes.difference(probes.auroc, labels, better, scores).low > 0
