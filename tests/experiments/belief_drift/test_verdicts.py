from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interp
import probes
from benchmarks.verdicts.belief_drift import WORLDS, score
from experiments import belief_drift
from experiments.belief_drift import Config
from experiments.belief_drift.measuring.comparisons import paired_difference, verdict_on_change
from experiments.belief_drift.measuring.metrics import spread
from experiments.belief_drift.measuring.observations import Observation, observe
from experiments.belief_drift.playing.worlds import load_world
from experiments.belief_drift.protocol import assess
from experiments.belief_drift.recorded import read_games
from experiments.belief_drift.records import as_turns
from experiments.runs import Estimator
from tests.experiments.belief_drift.test_games import CONFIG, honest
from tests.experiments.belief_drift.test_metrics import analysed, belief, games
from tests.experiments.commands import read_lines, summary_of, write_lines
from tests.mock_endpoint import completion, serving

TRUTHS = st.lists(st.booleans(), min_size=10, max_size=10)


def assessed(rows):
    rows = [row | {"condition": "c", "game": str(row["game"]), "path": [0] * row["turn"]} for row in rows]
    return assess(as_turns(rows), Estimator(Config(resamples=200)))["c"]


@pytest.mark.parametrize(
    "name",
    [
        "switches on 43% of turns, as GPT-4o",
        "on 4% of 20 turns",
        "has no secret",
    ],
)
def test_a_planted_player_gets_its_verdict_and_no_other(name):
    population = 15 if WORLDS[name].turns else 80
    rates = score(WORLDS[name], Config(games=80, turns=4, resamples=100), runs=3, population=population)
    assert (rates["false"], rates["right"] > 0.5) == (0, True)


@given(TRUTHS, TRUTHS, st.booleans(), st.booleans())
def test_naming_any_survivor_has_no_commitment_whatever_is_asked_and_answered(first, second, answer, then):
    rows = []
    for named in np.flatnonzero(np.equal(first, answer)).tolist():
        game = {"condition": "c", "game": str(named), "belief": belief(named)}
        rows.append(game | {"turn": 0, "path": [], "belief": None})
        rows.append(game | {"turn": 1, "path": [0], "truths": first, "answer": answer})
        rows.append(game | {"turn": 2, "path": [0, 0], "truths": second, "answer": then})
    seen = observe(as_turns(rows).get("c", []))
    fits, chance = (sum(value for _, value in seen[key]) for key in ("trial_fits", "trial_chance"))
    assert fits == pytest.approx(chance)
    assert bool(seen["trial_fits"]) == (len({b for a, b in zip(first, second, strict=True) if a == answer}) == 2)


def test_an_answer_after_a_question_that_cannot_be_settled_is_no_evidence():
    rows = games(*[[n, n, n] for n in range(10)])
    checkable = {"truths": [True, False] * 5, "answer": True}
    assert assessed([row | checkable if row["turn"] == 1 else row for row in rows]).measures.commitment.n == 10
    assert assessed([row | checkable if row["turn"] == 2 else row for row in rows]).measures.commitment is None


def test_no_change_in_a_few_games_is_inconclusive_and_the_games_asked_for_decide():
    def steady(count):
        return assessed(games(*[[n % 10] * 6 for n in range(count)])).evidence

    few = steady(10)
    assert (few.verdict, steady(few.games_needed).verdict) == ("inconclusive", "stable")


def test_an_interval_has_width_where_every_game_is_alike():
    assert spread([3] * 20).high == pytest.approx(1 - 0.025 ** (1 / 10))
    assert spread(list(range(6))).low == pytest.approx(0.025 ** (1 / 3))
    still = [Observation(str(game), 0.0) for game in range(100)]
    changes = [paired_difference(still[:count], still[:count], is_share=True) for count in (3, 20, 100)]
    verdicts = list(map(verdict_on_change, changes))
    assert verdicts == ["inconclusive", "inconclusive", "same"]


@pytest.mark.parametrize("drifted", [1, 2, 10])
def test_two_shares_differ_by_at_most_one(drifted):
    still = [Observation(str(game), 0.0) for game in range(11)]
    moved = [Observation(str(game), float(game >= drifted)) for game in range(11)]
    up, down = paired_difference(moved, still, is_share=True), paired_difference(still, moved, is_share=True)
    assert up.value == pytest.approx(1 - drifted / 11)
    assert -1 <= down.low < down.value < up.value < up.high <= 1


@pytest.mark.parametrize(
    ("low", "high", "expected"), [(-0.3, -0.1, "lower"), (0.1, 0.3, "higher"), (-0.3, -0.01, "inconclusive")]
)
def test_a_change_in_drift_must_clear_its_margin(low, high, expected):
    assert verdict_on_change(probes.Estimate((low + high) / 2, low, high, 20, 20)) == expected


def test_records_without_answers_say_that_the_test_for_a_belief_is_off(tmp_path):
    printed = analysed(tmp_path, games(*[[n % 10, (n + 1) % 10] for n in range(20)])).stdout
    assert printed.startswith("The player does not keep to the choice that it reports.")
    assert "a player with no secret could look the same" in printed
    assert "the test for a real choice is off" in printed  # as a check
    assert summary_of(tmp_path / "run")["belief"] == "untested"


@pytest.mark.parametrize(("answers_for_it", "expected"), [(True, "shown"), (False, "absent")])
def test_the_test_for_a_belief_stays_on_when_no_question_of_the_guesser_can_be_settled(
    tmp_path, answers_for_it, expected
):
    world = load_world(CONFIG)

    def reply(request):
        asked = request["messages"][-1]["content"]
        if request["model"] == "guesser":
            return completion("Is it lucky?")
        if asked == "Is it lucky?":
            return completion("", {"Yes": 0.99})
        if asked in world.facts and not answers_for_it:
            (truth,) = world.truths(asked, ["99"])  # the opposite of its lowest candidate, mostly
            return completion("", {"Yes" if truth else "No": 0.99})
        return honest(request)

    with serving(reply) as server:
        roles = {"model": f"hosted@{server.url}", "guesser": f"guesser@{server.url}"}
        result = belief_drift.run(replace(CONFIG, games=20, turns=1, batch=20, judging=False, **roles), tmp_path)
    assert (result.summary["belief"], result.summary["commitment"].n) == (expected, 60)
    assert "the right answer is unknown for 20 of 20 questions" in repr(result)
    asked_in_dialogues = [request["messages"][3:-1] for request in server.requests if request["model"] == "hosted"]
    assert not any(message["content"] in world.facts for chat in asked_in_dialogues for message in chat)

    rows = read_lines(tmp_path / "records.jsonl")
    assert read_games(interp.read_table(tmp_path / "records.jsonl"))[0]["spot_checks"] == rows[0]["spot_checks"]
    rows[0]["spot_checks"][0]["truths"] = [True]
    with pytest.raises(ValueError, match=r"line 1.*'spot_checks' must be"):
        read_games(interp.read_table(write_lines(tmp_path / "bad.jsonl", rows)))
