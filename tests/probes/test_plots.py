"""A figure says what it shows, in the user's own words."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import probes

RNG = np.random.default_rng(0)
CODES = np.arange(60) % 3
ESTIMATE = probes.Estimate(0.7, 0.6, 0.8, n=10, groups=10)


def new_axes():
    return Figure().subplots()


def legend_of(ax):
    return [text.get_text().lstrip("\u200b") for text in ax.get_legend().get_texts()]


@pytest.fixture(scope="module")
def swept():
    acts = RNG.normal(size=(60, 2, 3)) + np.eye(3)[CODES, None]
    return probes.sweep(acts, np.array(["$5-$9", "_other", "free"])[CODES], folds=3, shuffles=1, resamples=20)


def test_a_sweeps_plots_name_the_column_and_every_class(swept):
    ax = swept.plot_scores(new_axes(), label="price")
    assert legend_of(ax) == ["free (n = 20)", "_other (n = 20)", r"\$5-\$9 (n = 20)"]
    assert "price" in ax.get_title()
    assert ax.get_xlabel() == "Held-out probability of the row's true price"

    ax = swept.plot(new_axes(), label="price")
    assert (ax.get_title(), ax.get_ylabel()) == ("How well each layer shows price", "Cross-validated AUROC")


def test_two_classes_are_plotted_as_the_log_odds_of_the_greater(swept):
    binary = replace(swept, scores=swept.scores[:, 0], labels=np.where(CODES == 0, "yes", "no"))
    assert binary.plot_scores(new_axes()).get_xlabel() == "Held-out log-odds of label = yes"


def test_an_audits_plot_names_the_columns_and_their_values():
    label, confound = np.where(CODES == 0, "true", "false"), np.arange(60) % 2
    audit = probes.audit(RNG.normal(size=60), label, confound, resamples=20)
    ax = audit.plot(new_axes(), label="fact", confound="negated")
    assert ax.get_title() == "Scores by fact and negated"
    assert ax.get_yticklabels()[1].get_text() == "fact = true\nnegated = 0\nB: they conflict, n = 10"


def test_every_curve_is_in_the_legend_and_a_title_of_the_users_stays():
    ax = new_axes()
    ax.set_title("Mine")
    probes.plot_layers({"_a": [ESTIMATE], "b": [ESTIMATE]}, ax, ylabel="AUROC on negations")
    assert (legend_of(ax), ax.get_title(), ax.get_ylabel()) == (["_a", "b"], "Mine", "AUROC on negations")
    assert legend_of(probes.plot_estimates({"a": {"_x": ESTIMATE, "y": 0.5}}, new_axes())) == ["_x", "y"]


def test_long_names_that_differ_at_their_end_stay_apart():
    names = [f"Statements about the cities of the whole world, {kind}" for kind in ("affirmed", "negated")]
    first, second = legend_of(probes.plot_layers({name: [ESTIMATE] for name in names}, new_axes()))
    assert (first, len(first)) == ("Statements about the c…whole world, affirmed", 44)
    assert second.endswith("negated")


def test_a_few_layers_have_a_tick_each():
    few = probes.plot_layers([ESTIMATE] * 3, new_axes(), layers=[2, 14, 26])
    assert few.get_xticks().tolist() == [2, 14, 26]
    assert len(probes.plot_layers([ESTIMATE] * 30, new_axes()).get_xticks()) <= 12
