from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from experiments.persona.measures.clusters import Clusters
from experiments.persona.measures.design import Design
from experiments.persona.measures.findings import run_tests
from experiments.persona.measures.paper import Untestable, rules_for
from tests.experiments.commands import command, summary_of


def population(fault=None, repeats=4, seed=0):
    """Written apart from the simulation that the report's power comes from."""
    cells = product(range(6), *[range(1, 6)] * 2, *[(0, 9)] * 2, *[(1, 3)] * 2, range(repeats))
    frame = pd.DataFrame(cells, columns=["topic", "p1", "p2", "o1", "o2", "b1", "b2", "repeat"])
    frame["contentiousness"] = frame["topic"] % 3 + 1
    rng, gap = np.random.default_rng(seed), (frame["p1"] - frame["p2"]).abs()
    mean = 3 + (2 - gap) * np.where(frame["b1"] + frame["b2"] == 6, 0.75, 0.45) + (frame["o1"] + frame["o2"] - 9) / 15
    mean = {
        "never disagrees": np.maximum(mean, 4),
        "dislikes count less": mean - 1.5 * (frame["p1"] + frame["p2"] == 2),
        "contentiousness leaks": mean - 0.3 * frame["contentiousness"],
        "random": 3 + 0 * mean,
    }.get(fault, mean)
    return frame.assign(agreement=np.clip(np.round(mean + rng.normal(0, 0.6, len(frame))), 1, 5))


def verdicts(frame):
    scores = frame["agreement"].to_numpy(float)[None]
    passes = {}
    for number, rule in rules_for(Design.of(frame)).items():
        passes[number] = None if isinstance(rule, Untestable) else bool(rule.apply(scores).passed[0])
    return passes


def test_a_coherent_population_passes_all_six_and_runs_can_be_compared(tmp_path):
    for name, frame in (("good", population(repeats=2)), ("empty", population().head(3))):
        frame.loc[0, "agreement"] = None
        frame.to_csv(tmp_path / f"{name}.csv", index=False, sep=";")
        assert command("persona", "--records", tmp_path / f"{name}.csv", "--out", tmp_path / name).exit_code == 0
    summary = summary_of(tmp_path / "good")
    assert [(test["id"], test["verdict"]) for test in summary["tests"]] == [(n, "pass") for n in range(1, 7)]
    assert (summary["dropped"], summary["clustered_by"], summary["tests"][3]["equivalent"]) == (
        {"no agreement score": 1},
        "topics",
        True,
    )
    assert (summary["verdict"], summary["independent_units"]) == ("coherent", "topics")
    assert min(test["power"] for test in summary["tests"]) > 0.9
    command("persona", "compare", tmp_path / "good", tmp_path / "empty", "--out", tmp_path / "both")
    assert (
        pd.read_csv(tmp_path / "both/tables/comparison.csv")["verdict"].tolist() == ["pass"] * 6 + ["not testable"] * 6
    )
    assert list(summary_of(tmp_path / "both")["verdicts"].values()) == ["coherent", "not testable"]
    page = (tmp_path / "both/report.html").read_text()
    assert page.count("so they could not be checked") == 2
    assert f"interp persona compare {tmp_path / 'good'} {tmp_path / 'empty'} --out {tmp_path / 'both'}" in page
    assert page.index("<img") < page.index("Can it be trusted?")
    assert f"in 1 of 2 runs: {tmp_path / 'good'}." in summary_of(tmp_path / "both")["finding"]
    assert "does not show that the simulated people resemble real ones" in page


@pytest.mark.parametrize(
    ("fault", "failing"), [("never disagrees", [2, 6]), ("dislikes count less", [3]), ("contentiousness leaks", [4])]
)
def test_a_planted_fault_fails_its_test(fault, failing):
    assert [n for n, passed in verdicts(population(fault)).items() if not passed] == failing


def test_random_or_constant_agreement_passes_only_the_test_that_expects_nothing():
    for frame in [*(population("random", seed=seed) for seed in range(3)), population().assign(agreement=5.0)]:
        assert [verdicts(frame)[n] for n in (1, 2, 3, 5, 6)] == [False] * 5


def test_a_missing_cell_is_not_testable():
    frame = population().query("abs(p1 - p2) < 3 and contentiousness == 2")
    assert verdicts(frame) == {1: True, 2: None, 3: None, 4: None, 5: True, 6: None}


@pytest.mark.parametrize(("size", "verdict"), [(2, "not testable"), (8, "fail")])
def test_test_6_never_passes_by_leaving_out_the_cells_that_refute_it(size, verdict):
    cells = [(0, 2.0)] * 6 + [(9, 4.0)] * 40 + [(n, 1.0) for n in range(1, 9)] * size
    frame = pd.DataFrame(cells, columns=["o1", "agreement"])
    frame = frame.assign(o2=0, p1=1, p2=5, b1=1, b2=1, contentiousness=1, topic="t")
    assert run_tests(frame, Clusters(frame, 20, 0), 0)[5].paper.verdict == verdict


def test_p_values_and_effects_equal_scipys():
    frame = population("random", repeats=1)
    rulings = {test.id: test.paper for test in run_tests(frame, Clusters(frame, 50, 0), 0)}
    scores = frame["agreement"]
    gap = (frame["p1"] - frame["p2"]).abs()
    assert (rulings[1].effect.value, rulings[1].p) == pytest.approx(tuple(stats.pearsonr(gap, scores)))

    disliking = scores[frame["p1"] + frame["p2"] == 2]
    apart = scores[frame["p1"] * frame["p2"] == 10]
    first = rulings[3].evidence.comparisons[0]
    assert first.p == pytest.approx(min(1, 3 * stats.mannwhitneyu(disliking, apart, alternative="greater").pvalue))
    assert first.effect.value == pytest.approx(disliking.mean() - apart.mean())

    by_level = [of_level for _, of_level in scores[gap == 0].groupby(frame["contentiousness"])]
    assert rulings[4].p == pytest.approx(stats.kruskal(*by_level).pvalue)


def test_agents_who_recur_widen_the_interval():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"agent1": rng.integers(10, size=2000), "agent2": rng.integers(10, size=2000), "topic": "one"})
    habit = rng.normal(size=10)
    values = habit[frame["agent1"]] + habit[frame["agent2"]]
    clustered = Clusters(frame, 200, 0).mean(values)
    naive = Clusters(frame[["topic"]], 200, 0).mean(values)
    assert clustered.high - clustered.low > 5 * (naive.high - naive.low)


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [("agreement", 6, "from 1 to 5"), ("o2", -1, "from 0 to 9"), ("p1", 2.5, "whole number")],
)
def test_a_score_outside_its_scale_is_named(tmp_path, column, value, words):
    frame = population().head(5).astype(float)
    frame.loc[2, column] = value
    frame.to_csv(tmp_path / "in.csv", index=False)
    result = command("persona", "--records", tmp_path / "in.csv", "--out", tmp_path / "run")
    assert (result.exit_code, "line 4" in result.stderr, words in result.stderr) == (1, True, True)
