"""Models that share prefixes by forking their own state."""

import math

import numpy as np
import pytest
import torch
import transformers

import interp
from benchmarks.models import tiny
from benchmarks.models.plain import plain_pass
from interp.engine import engine, scheduler
from interp.engine.forks.planner import Forking, Limits, plan_forks
from interp.engine.forks.trial import ForkVerdict
from interp.engine.rows import Row, common_prefix
from interp.engine.state import State
from tests import zoo

STEM = np.random.default_rng(0).integers(2, 400, 60).tolist()
FEW_SHOT = [[*STEM, 400 + n, *range(10, 11 + n % 3)] for n in range(24)]

pytestmark = pytest.mark.filterwarnings("ignore:In .* rows the options hold")


@pytest.fixture(autouse=True)
def small_passes_pay(monkeypatch):
    """On a GPU, rows as few as these would not be worth forking."""
    monkeypatch.setattr(scheduler.Scheduler, "_least_work", 16)


def last_tokens(hf, rows):
    return torch.stack([zoo.reference(hf, row)[0][-1] for row in rows])


@pytest.mark.parametrize("name", zoo.FORKED)
def test_a_prefix_is_computed_once_in_capture_scoring_and_sampling(name):
    model = interp.wrap(zoo.model(name).hf)
    once = len(STEM) + 4 * len(FEW_SHOT)
    assert zoo.error(model.capture(FEW_SHOT).values, last_tokens(model.hf, FEW_SHOT)) < 1e-4
    assert model.usage.tokens_computed <= once

    model, options = interp.wrap(model.hf), [[5, 6, 7], [8, 9], [5, 4]]
    found = model.score([STEM], options).logprobs[0]
    assert found.tolist() == pytest.approx([zoo.logprob(model.hf, STEM, option) for option in options], abs=1e-3)
    assert model.usage.tokens_computed <= len(STEM) + 6

    model = interp.wrap(model.hf)
    out = model.generate(FEW_SHOT, max_new_tokens=2, temperature=0, stop_at_eos=False)
    assert [row[0].token_ids for row in out[:3]] == [zoo.greedy(model.hf, row, 2) for row in FEW_SHOT[:3]]
    assert model.usage.tokens_computed <= once + len(FEW_SHOT)


@pytest.mark.parametrize("name", ["hybrid", "mamba", "bloom"])
@pytest.mark.parametrize("seed", range(3))
def test_any_rows_under_any_limits_equal_plain_passes(name, seed, monkeypatch):
    monkeypatch.setattr(scheduler.Scheduler, "_least_work", 1)
    rng = np.random.default_rng(seed)
    rows = [STEM[:20]]
    for _ in range(12):
        parent = rows[rng.integers(len(rows))]
        rows.append(parent[: rng.integers(1, len(parent) + 1)] + rng.integers(2, 6, rng.integers(0, 8)).tolist())
    model = interp.wrap(zoo.model(name).hf, batch_tokens=[7, 24, 256][seed])
    direction = zoo.direction(model, [1])
    strengths = rng.integers(0, 2, len(rows)) * 2.0
    with model.intervene(direction.add(strengths, tokens="last")):
        found = model.capture(rows, pool=None)
    assert model.usage.tokens_computed < model.usage.tokens_given
    for index, row in enumerate(rows):
        expected, _ = zoo.reference(model.hf, row, zoo.adding(direction, strengths[index], start=len(row) - 1))
        assert zoo.error(found.row(index), expected) < 1e-4


def test_without_the_trial_mamba_would_be_wrong(monkeypatch):
    """Given several tokens at once, it starts again from nothing."""
    hf = zoo.build("mamba")
    assert "one token at a time" in interp.wrap(hf).engine_path()[1]
    monkeypatch.setattr(engine, "try_forks", lambda *_: ForkVerdict(True, "forced"))
    assert zoo.error(interp.wrap(hf).capture(FEW_SHOT).values, last_tokens(hf, FEW_SHOT)) > 1e-3


def test_a_cache_whose_copies_are_not_their_own_is_noticed(monkeypatch):
    monkeypatch.setattr(State, "select", lambda state, lanes: state)
    model = interp.wrap(zoo.model("convolution").hf)
    assert model.engine_path()[0] == "padded batches"
    assert zoo.error(model.capture(FEW_SHOT).values, last_tokens(model.hf, FEW_SHOT)) < 1e-4


@pytest.mark.parametrize(
    ("name", "template"), [("convolution", "qwen3"), ("convolution", "qwen2_5"), ("bloom", "qwen3")]
)
def test_a_turn_of_a_dialogue_costs_no_more_as_it_grows(name, template):
    """Qwen3's template drops the empty reasoning of earlier turns, so a dialogue never goes on from its very end."""
    model = interp.wrap(zoo.build(name, max_position_embeddings=1024), zoo.tokenizer(template))
    plain = interp.wrap(model.hf, model.tokenizer, prefix_tree=False)
    talks = [interp.Dialogue(zoo.chat("Hello there " * count)) for count in (60, 70)]
    costs = []
    for _ in range(4):
        sides = [talk.then("user", "Which?") for talk in talks]
        expected = plain.score([list(side) for side in sides], ["Yes", "I think no"]).logprobs
        before = model.usage.tokens_computed
        assert torch.allclose(model.score(sides, ["Yes", "I think no"]).logprobs, expected, atol=1e-3)
        out = model.generate(talks, max_new_tokens=3)
        costs.append(model.usage.tokens_computed - before)
        assert out.texts == plain.generate([list(talk) for talk in talks], max_new_tokens=3).texts
        talks = [talk.then("user", "how are you") for talk in out.dialogues]
    assert max(costs[2:]) < sum(map(len, model.encode(talks)))  # one plain pass, where two calls were made


def test_a_pass_holds_no_more_state_than_it_may():
    """Qwen3.5-9B has 50 MB of it in each lane."""
    rows = {index: Row.plain(np.array([*STEM, index])) for index in range(1000)}
    forking = Forking(fixed_bytes=50 * 2**20, token_bytes=32 * 2**10)
    stem, *leaves = plan_forks(rows, {}, forking, Limits(4096, 2**30, math.inf), 4)
    assert stem.pass_sizes == [len(STEM)]
    assert sum(len(bundle.lanes) for bundle in leaves) == 1000
    assert max(len(bundle.lanes) for bundle in leaves) == 2**30 // forking.lane_bytes(len(STEM) + 1)


def test_rows_that_share_little_are_not_forked():
    model = interp.wrap(zoo.model("hybrid").hf)
    model.capture([[5, *range(10 + n, 30 + n)] for n in range(8)])
    assert model.usage.passes == 1


def test_what_a_multimodal_model_keeps_of_its_own_last_call_moves_no_position():
    """After an image, Qwen's classes shift the positions of whatever next comes with a cache."""
    config = transformers.AutoConfig.for_model("qwen3_5", **tiny.settings("qwen3_5"))
    config.text_config.initializer_range = 0.2
    torch.manual_seed(0)
    hf = transformers.Qwen3_5ForConditionalGeneration(config).eval()
    expected = torch.stack([plain_pass(hf, row).layers[-1] for row in FEW_SHOT[:5]])
    model = interp.wrap(hf)
    before = model.generate([STEM], max_new_tokens=3)[0][0].logprobs
    for left_behind in ([[-30]], [[0], [0]]):  # by an image, and by `generate` on two texts
        hf.model.rope_deltas = torch.tensor(left_behind)
        assert zoo.error(model.capture(FEW_SHOT[:5]).values, expected) < 1e-4
        assert model.generate([STEM], max_new_tokens=3)[0][0].logprobs == pytest.approx(before, abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "stepwise", "told"),
    [("bamba", False, "positions"), ("jamba", True, "positions"), ("mamba", True, "nothing")],
)
def test_a_loss_that_rounding_hides_in_the_trial_does_not_pass(kind, stepwise, told):
    """As initialised, these lose little in a few tokens by counting from 0 again, or by dropping their state."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **tiny.settings(kind))
    model = interp.wrap(transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16))
    assert model.engine_path()[0] == "forked state"
    forking = model._engine.fork_verdict().forking
    assert (forking.stepwise, forking.told) == (stepwise, told)


def test_states_are_joined_only_along_their_lanes():
    """Qwen4's cache has positions as [3, lane, token]. With few heads, its indexer's scores would tie at 0."""
    hf = tiny.build("qwen4_exp_text", indexer_budget=24, indexer_n_heads=24)
    model, prompts = interp.wrap(hf), [*FEW_SHOT[:3], STEM[:37]]
    out = model.generate(prompts, n=2, max_new_tokens=3, stop_at_eos=False)
    assert model._engine.fork_verdict().forking.joins != "none"
    joins_any_lengths = zoo.transformers_before("5.26")
    assert model.usage.tokens_computed < (2 * len(STEM) if joins_any_lengths else model.usage.tokens_given)
    for prompt, (_, sample) in zip(prompts, out, strict=True):
        logprobs = plain_pass(hf, prompt + sample.token_ids).logprobs[len(prompt) - 1 : -1]
        assert sample.logprobs == pytest.approx(logprobs[range(3), sample.token_ids].tolist(), abs=1e-4)

    unknown = State.of({"positions": torch.zeros(3, 1, 5)}, np.array([5]))
    with pytest.raises(ValueError, match="not laid out by lane"):
        State.join([unknown, unknown])


def test_few_shot_rows_are_forked_without_planning_them_whole(monkeypatch):
    """With a prefix of 2,000 tokens, that took longer than all other planning."""
    monkeypatch.setattr(scheduler, "plan_padded", None)
    hf, rows = zoo.model("convolution").hf, [[*STEM * 3, *row[-3:]] for row in FEW_SHOT[:6]]
    assert zoo.error(interp.wrap(hf).capture(rows).values, last_tokens(hf, rows)) < 1e-4


@pytest.mark.parametrize("length", [5, 128, 129, 300])
def test_the_common_prefix_of_short_and_long_rows(length):
    ids = np.arange(length)
    names = Row.plain(ids).names
    assert common_prefix(names, Row.plain(np.r_[ids, 7]).names) == length
    for place in (0, length // 2, length - 1):
        assert common_prefix(names, Row.plain(np.where(ids == place, 999, ids)).names) == place
