import pytest
import torch

import interp
from tests import zoo
from tests.zoo import chat

OPTIONS = ["Yes", "I think no"]

pytestmark = pytest.mark.filterwarnings("ignore:In .* rows the options hold")


def fresh(name, template="gemma3", **options):
    return interp.wrap(zoo.build(name, max_position_embeddings=1024), zoo.tokenizer(template), **options)


def play(model, *, cached, probing, turns=3):
    """Three dialogues of different lengths. Returns what was said, and the side questions' scores."""
    talks, scores = [interp.Dialogue(chat("Hello" + " there" * n)) for n in range(3)], []
    given = (lambda talk: talk) if cached else list
    for turn in range(turns):
        talks = model.generate([given(talk) for talk in talks], max_new_tokens=5, seed=turn).dialogues
        if probing:
            branches = [talk.then("user", side) for talk in talks for side in ("Which?", "Which city is it in?")]
            scores.append(model.score([given(branch) for branch in branches], OPTIONS).logprobs)
        talks = [talk.then("user", f"Turn {turn}") for talk in talks]
    return [list(talk) for talk in talks], scores


@pytest.mark.parametrize(
    ("name", "template", "batch_tokens"),
    [
        ("llama", "qwen3", None),
        ("gemma3", "gemma3", 16),
        ("mistral", "mistral", None),
        ("gpt2", "glm4moe", 40),
        ("hybrid", "qwen3", None),
    ],
)
def test_cached_dialogues_equal_encoding_afresh_and_branches_change_nothing(name, template, batch_tokens):
    model = fresh(name, template, batch_tokens=batch_tokens)
    said, scores = play(model, cached=True, probing=True)
    plain_said, plain_scores = play(
        interp.wrap(model.hf, model.tokenizer, prefix_tree=False), cached=False, probing=True
    )
    assert said == plain_said == play(model, cached=True, probing=False)[0]
    assert torch.allclose(torch.cat(scores), torch.cat(plain_scores), atol=1e-3)


@pytest.mark.parametrize("name", ["llama", "gemma3", "mistral"])
def test_state_can_be_cut_at_every_position_and_branched_twice(name):
    model, bare = fresh(name), {"chat_template": "{% for m in messages %}{{ m.content }}{% endfor %}"}
    words = [
        "The",
        *" city of Paris is in France Yes No yes no user assistant system model".replace(" ", "| ").split("|")[1:],
    ]
    for cut in range(1, len(words)):
        root = interp.Dialogue()
        model.score([root.then("user", "".join(words))], OPTIONS, template=bare)
        branches = [root.then("user", "".join(words[:cut]) + end) for end in (" blue", " the same words")]
        before = model.usage.tokens_computed
        found = model.capture(branches, template=bare).values
        assert model.usage.tokens_computed - before <= 6
        expected = torch.stack([zoo.reference(model.hf, ids)[0][-1] for ids in model.encode(branches, template=bare)])
        assert zoo.error(found, expected) < 1e-4


def test_a_side_branch_pays_for_the_dialogue_that_goes_on():
    model, talk = fresh("llama"), interp.Dialogue(chat("Hello there " * 20, "Yes"))
    costs = []
    for _ in range(3):
        before = model.usage.tokens_computed
        model.score([talk.then("user", "Which?")], ["Yes"])
        costs.append(model.usage.tokens_computed - before)
        talk = talk.then("user", "how are you").then("assistant", "blue")
    assert costs[1] == costs[2] < costs[0] / 2
    talk.forget()
    assert talk.state is None


@pytest.mark.parametrize("change", ["weights", "data", "hook", "model", "steering"])
def test_stale_state_is_not_used(change):
    model, talk = fresh("llama"), interp.Dialogue(chat("Hello there, how are you today?"))
    before = model.score(talk, OPTIONS).logprobs
    if change == "weights":
        with torch.no_grad():
            zoo.blocks(model.hf)[0].mlp.up_proj.weight.mul_(2)
    if change == "data":
        zoo.blocks(model.hf)[0].mlp.up_proj.weight.data *= 2
    if change == "hook":
        zoo.blocks(model.hf)[0].register_forward_hook(lambda _, __, out: out + 1)
    model = interp.wrap(zoo.build("llama", seed=1), model.tokenizer) if change == "model" else model
    with model.intervene(zoo.direction(model, [0]).add(float(change == "steering"), tokens=interp.span("Hello"))):
        after = model.score(talk, OPTIONS).logprobs
        assert torch.allclose(after, model.score(list(talk), OPTIONS).logprobs, atol=1e-4)
    assert not torch.allclose(after, before, atol=1e-3)


def test_a_dialogue_cannot_be_changed_from_outside():
    messages = chat("Hello")
    talk = interp.Dialogue(messages)
    messages[0]["content"] = talk[0]["content"] = "changed"
    talk.then("assistant", "Yes")
    assert list(talk) == chat("Hello")
