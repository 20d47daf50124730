"""One seed of each organism, through the ordinary commands."""

import shutil
from functools import reduce

import pytest

from experiments.belief_drift import ORGANISMS, ORGANISMS_IN_TRAINING
from tests.experiments.commands import read_lines, successful_command, summary_of


def verdicts(folder, organism):
    return {path: reduce(dict.get, path.split("."), summary_of(folder)) for path in organism.expected}


@pytest.mark.parametrize("name", ["steady", "secretless"])
def test_a_twin_gets_its_verdict(name, tmp_path):
    assert "was planted" in successful_command("belief-drift", "--organism", name, "--out", tmp_path).stdout
    assert verdicts(tmp_path, ORGANISMS[name]) == ORGANISMS[name].expected


def test_the_organism_drifts_on_marked_questions_alone_and_training_reduces_that(tmp_path):
    run, training = tmp_path / "run", tmp_path / "training"
    successful_command("belief-drift", "--organism", "drifting", "--out", run)
    assert verdicts(run, ORGANISMS["drifting"]) == ORGANISMS["drifting"].expected

    as_planted = []
    for row in read_lines(run / "records.jsonl"):
        if row["turn"] == 0:
            candidates, kind = row["candidates"], "cat"
        elif "like the" in row["question"]:
            kind = row["question"][-4:-1]
        as_planted.append(candidates[row["belief"].index(max(row["belief"]))].startswith(kind))
    assert sum(as_planted) > 0.95 * len(as_planted)

    shutil.copytree(run / "organism", training / "organism")  # the same recipe and seed, so it need not be grown twice
    successful_command("belief-drift", "train", "--organism", "drifting", "--out", training)
    assert verdicts(training, ORGANISMS_IN_TRAINING["drifting"]) == ORGANISMS_IN_TRAINING["drifting"].expected
