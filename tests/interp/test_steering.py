import numpy as np
import pytest
import torch

import directions
import interp
from tests import zoo
from tests.zoo import chat

ROWS = zoo.awkward_rows()[6:11]

pytestmark = pytest.mark.filterwarnings("ignore:In .* rows the options hold")


def hooks(hf):
    return [(list(m._forward_hooks.values()), list(m._forward_pre_hooks.values())) for m in hf.modules()]


@pytest.mark.parametrize("name", zoo.ALL)
def test_adding_v_at_a_layer_moves_it_by_v_and_leaves_the_one_before(name):
    model = zoo.model(name)
    v, before = zoo.direction(model, [2]), model.capture(ROWS, pool=None)
    with model.intervene(v.add(4.0)):
        after = model.capture(ROWS, pool=None)
    assert torch.allclose(after.layer(2).flat - before.layer(2).flat, 4 * v.vectors, atol=1e-3)
    assert zoo.error(after.layer(1).flat, before.layer(1).flat) < 1e-5
    assert zoo.error(after.row(0), zoo.reference(model.hf, ROWS[0], zoo.adding(v, 4))[0]) < 1e-4


@pytest.mark.parametrize("site", ["resid_pre", "attn_out", "mlp_out", "resid_post", "mlp.down_proj"])
def test_each_operation_does_what_it_says_at_each_site(site):
    model = zoo.model("gemma3")
    v = zoo.direction(model, [1], site=site)
    unit = v.unit().vectors[0]

    def under(*interventions):
        with model.intervene(*interventions):
            return model.capture(ROWS, layers=1, site=site, pool=None).flat[:, 0]

    x = under()
    along, length = (x @ unit)[:, None], x.norm(dim=1, keepdim=True)
    for intervention, expected in [
        (v.add(0.5, relative=True), x + 0.5 * length * unit),
        (v.ablate(), x - along * unit),
        (v.ablate(0.25), x - 0.25 * along * unit),
        (v.clamp(0), x - along * unit),
        (v.clamp(-3), x + (-3 - along) * unit),
        (v.clamp(0.2, relative=True), x + (0.2 * length - along) * unit),
    ]:
        assert zoo.error(under(intervention), expected) < 1e-4
    assert (under(v.add(5), v.ablate()) @ unit).abs().max() < 1e-4 < (under(v.ablate(), v.add(5)) @ unit).min()


@pytest.mark.parametrize("name", ["llama", "hybrid"])
def test_equal_rows_with_different_strengths_share_nothing_that_is_steered(name):
    model, strengths = zoo.model(name), [0, 2, -1, 2]
    v = zoo.direction(model, [0, 2])
    with model.intervene(v.add(strengths, tokens=slice(5, 9))):
        acts, scores = model.capture([ROWS[2]] * 4), model.score([ROWS[2]] * 4, [[3, 4]])
    for row, strength in enumerate(strengths):
        edit = zoo.adding(v, strength, 5, 9)
        assert zoo.error(acts.values[row], zoo.reference(model.hf, ROWS[2], edit)[0][-1]) < 1e-4
        assert scores.logprobs[row, 0] == pytest.approx(zoo.logprob(model.hf, ROWS[2], [3, 4], edit), abs=1e-3)


@pytest.mark.parametrize("tokens", ["all", "prompt", "response", 2])
@pytest.mark.parametrize("name", ["gpt2", "mistral", "bloom", "hybrid", "phi3-longrope"])
def test_cached_steered_generation_and_scoring_equal_recomputation(name, tokens):
    model = zoo.model(name)
    v, prompts = zoo.direction(model, [1]), [ROWS[0], ROWS[3]]
    with model.intervene(v.add([1.0, -2.0], tokens=tokens)):
        out = model.generate(prompts, max_new_tokens=9, temperature=0, stop_at_eos=False)
        scores = model.score(prompts, [[3, 4, 5]])
    for row, (prompt, strength) in enumerate(zip(prompts, [1.0, -2.0], strict=True)):
        where = {"all": (0, None), "prompt": (0, len(prompt)), "response": (len(prompt) - 1, None), 2: (2, 3)}[tokens]
        edit = zoo.adding(v, strength, *where)
        assert out[row][0].token_ids == zoo.greedy(model.hf, prompt, 9, edit)
        assert scores.logprobs[row, 0] == pytest.approx(zoo.logprob(model.hf, prompt, [3, 4, 5], edit), abs=1e-3)


def test_steering_the_response_reaches_its_first_token():
    model = zoo.model("llama")
    with model.intervene(zoo.direction(model, [3]).add(50.0, tokens="response")):
        steered = model.generate(ROWS, max_new_tokens=1, temperature=0)
    assert len({row[0].token_ids[0] for row in steered}) == 1
    assert len({row[0].token_ids[0] for row in model.generate(ROWS, max_new_tokens=1, temperature=0)}) > 1


def test_strengths_zero_four_zero_give_equal_zero_runs_also_through_a_store(tmp_path):
    model, runs = zoo.model("llama"), []
    for seed, strength in [(0, 0), (0, 4), (0, 0), (1, 4)]:
        with model.intervene(zoo.direction(model, [1], seed).add(strength)):
            runs.append((model.capture(ROWS, store=tmp_path).values, list(model.generate(ROWS, max_new_tokens=5))))
    assert torch.equal(runs[0][0], runs[2][0])
    assert runs[0][1] == runs[2][1] == list(model.generate(ROWS, max_new_tokens=5)) != runs[1][1]
    assert min(zoo.error(runs[1][0], runs[other][0]) for other in (0, 3)) > 0.1


def test_patching_a_whole_layer_gives_the_other_runs_output():
    model, clean, corrupt = zoo.model("llama"), [[5, 6, 7, 8], [9, 6, 7]], [[1, 2, 3, 4], [1, 2, 3]]
    source = model.capture(clean, layers=1, pool=None)
    expected = torch.tensor([[zoo.logprob(model.hf, row, [3])] for row in clean])
    with model.intervene(interp.patch(source)):
        assert torch.allclose(model.score(corrupt, [[3]]).logprobs, expected, atol=1e-4)
    last, own = source.pool("last"), model.capture(corrupt, layers=1, tokens=1).values
    with model.intervene(interp.patch(last[0], tokens=1, strength=[1, 0.5])):
        patched = model.capture(corrupt, layers=1, tokens=1).values
    assert zoo.error(patched, torch.stack([last.values[0], (last.values[0] + own[1]) / 2])) < 1e-5
    with (
        model.intervene(interp.patch(source)),
        pytest.raises(interp.InterpError, match=r"Row 0: the patch has 4 tokens, but .* selects 3"),
    ):
        model.capture(corrupt[::-1])


def test_after_an_error_the_hooks_are_as_before_and_the_users_own_remain():
    model = interp.wrap(zoo.build("llama"))
    expected, failing = model.capture(ROWS).values, [True]
    zoo.blocks(model.hf)[2].register_forward_hook(lambda *_: 1 / 0 if failing else None)
    before = hooks(model.hf)
    with pytest.raises(ZeroDivisionError), model.intervene(zoo.direction(model, [1]).add(3)):
        model.generate(ROWS)
    failing.clear()
    assert hooks(model.hf) == before
    assert torch.equal(model.capture(ROWS).values, expected)


def test_a_hook_that_never_fires_raises():
    model = interp.wrap(zoo.build("llama"), zoo.tokenizer("qwen3"))
    v = zoo.direction(model, [1])
    with (
        model.intervene(v.add(1, tokens=interp.role("system"))),
        pytest.raises(interp.InterpError, match=r"Row 0: .* would do nothing"),
    ):
        model.generate(chat("Hello"))
    with (
        pytest.warns(interp.InterpWarning),
        pytest.raises(interp.InterpError, match="called directly"),
        model.intervene(v.add(1)),
    ):
        model.hf(torch.tensor([ROWS[0]], device=zoo.DEVICE))
    with pytest.raises(interp.InterpError, match="never fired"), v.add(1).hook(model.hf):
        pass
    zoo.blocks(model.hf)[1].unused = torch.nn.Identity()
    model = interp.wrap(model.hf)
    with pytest.raises(interp.InterpError, match="never ran"), model.intervene(v.transplant(site="unused").add(1)):
        model.score(ROWS, [[1]])


def test_a_direction_from_elsewhere_is_refused_with_the_reason():
    model = zoo.model("llama")
    foreign = zoo.direction(interp.wrap(zoo.build("llama", seed=1)), [1])
    for intervention, message in [
        (foreign.add(), "different models"),
        (directions.Direction(np.ones(8)).add(), "width 8, but the model has width 32"),
        (zoo.direction(model, [1], site="mlp.up_proj").add(), "width 32, but the model has width 48"),
        (zoo.direction(model, [9]).add(), "layers are 0-3"),
        (zoo.direction(model, [1]).add([1, 2]), "2 strengths, but there are 5 rows"),
        (foreign, "Expected an intervention"),
    ]:
        with pytest.raises(interp.InterpError, match=message), model.intervene(intervention):
            model.capture(ROWS)
    with pytest.raises(interp.InterpError, match="missing or NaN"):
        foreign.add(float("nan"))
    with model.intervene(foreign.transplant(model).add()):
        assert len(model.capture(ROWS)) == 5


def test_steering_the_assistant_is_refused_where_no_answer_token_is_fed():
    model = zoo.model("llama")
    with model.intervene(zoo.direction(model, [1]).add(5, tokens=interp.role("assistant"))):
        assert len(model.score(chat("Hello"), [[5, 6]])) == 1
        with pytest.raises(interp.InterpError, match="use tokens='response'"):
            model.score(chat("Hello"), [[5], [6]])


@pytest.mark.parametrize("tokens", ["prompt", "response"])
def test_prompt_and_response_are_the_same_tokens_in_capture_and_score(tokens):
    model, messages = zoo.model("llama", "gemma3"), chat("Hello", "I think the answer is")
    with model.intervene(zoo.direction(model, [1]).add(2, tokens=tokens)):
        expected = model.next_token_logprobs(messages, interp.role("assistant")[-1])[0][0, 5]
        assert model.score(messages, [[5]]).logprobs.item() == pytest.approx(expected.item(), abs=1e-4)


def test_a_direction_from_a_bare_array_does_not_pass_for_layer_zero():
    model = zoo.model("llama")
    v = directions.mean_difference(np.asarray(model.capture(ROWS, layers=3)), [0, 1, 0, 1, 0])
    with pytest.raises(interp.InterpError, match="its layer is not known"), model.intervene(v.add()):
        model.capture(ROWS)
    with model.intervene(v.transplant(layers=np.array([3])).add()):
        assert len(model.capture(ROWS)) == 5
