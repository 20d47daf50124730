import itertools
import math

import pytest
import torch

import interp
from tests import zoo
from tests.zoo import chat

ROWS = zoo.awkward_rows()[6:]
OPTIONS = [[11], [12, 13, 14], [12, 13, 15, 16], [17, 0]]

pytestmark = pytest.mark.filterwarnings("ignore:In .* rows the options hold")


@pytest.mark.parametrize("name", zoo.ALL)
def test_scores_equal_brute_force(name):
    model = interp.wrap(zoo.model(name).hf, batch_tokens=24)
    scores = model.score(ROWS, OPTIONS)
    expected = torch.tensor([[zoo.logprob(model.hf, row, option) for option in OPTIONS] for row in ROWS])
    assert torch.allclose(scores.logprobs, expected, atol=2e-4)
    assert torch.allclose(scores.mass, expected.exp().sum(1), rtol=1e-3)
    assert torch.allclose(scores.probs, expected.softmax(1), atol=1e-4)


def test_the_prompt_is_computed_once_and_the_head_only_where_needed():
    model, widths = interp.wrap(zoo.build("llama")), []
    model.engine_path()
    model.hf.lm_head.register_forward_hook(lambda _, __, logits: widths.append(logits.shape[1]))
    model.score([ROWS[2]], OPTIONS)
    assert (model.usage.tokens_computed, widths) == (len(ROWS[2]) + 4, [5])


def test_each_row_can_have_its_own_options():
    model = zoo.model("llama")
    scores = model.score(["The city", "Yes"], [[" of", " is", " in France"], [" No", " no"]])
    assert scores.logprobs[1, 1] == pytest.approx(model.score("Yes", [" no"]).logprobs.item(), abs=1e-4)
    assert scores.logprobs[1, 2].isnan()
    assert scores.probs.nansum(1).tolist() == pytest.approx([1, 1])
    assert scores.choices[1] in (" No", " no")


@pytest.mark.parametrize("template", ["qwen3", "gemma3"])
@pytest.mark.parametrize("option", ["Yes", " Yes", "I think 🙂"])
def test_an_option_is_scored_as_spelt(template, option):
    model = zoo.model("llama", template)
    (prompt,) = model.encode(chat("Hello"))
    text = model.tokenizer.apply_chat_template(chat("Hello"), tokenize=False, add_generation_prompt=True)
    tokens = model.tokenizer.encode(text + option, add_special_tokens=False)[len(prompt) :]
    assert model.score(chat("Hello"), [option]).logprobs[0, 0] == pytest.approx(
        zoo.logprob(model.hf, prompt, tokens), abs=1e-3
    )


def test_a_prefill_and_a_closing_assistant_turn_are_continued():
    model = zoo.model("llama", "llama3_1")
    text = model.tokenizer.apply_chat_template(chat("Hi"), tokenize=False, add_generation_prompt=True) + "the answer is"
    expected = model.score(text, [" blue"]).logprobs
    assert torch.allclose(model.score(chat("Hi"), [" blue"], prefill="the answer is").logprobs, expected)
    assert torch.allclose(model.score(chat("Hi", "the answer"), [" blue"], prefill=" is").logprobs, expected)


def test_one_against_ten_is_flagged_and_an_end_tells_them_apart(smol):
    prompt = "7, 8, 9, "
    with pytest.warns(interp.InterpWarning, match="'1' begins '10'"):
        loose = smol.score(prompt, ["1", "10"])
    assert loose.choices == ["1"]
    assert loose.mass[0] == pytest.approx(math.exp(loose.logprobs[0, 0]))
    assert smol.score(prompt, ["1", "10"], end=",").probs[0, 1] > 0.95


def test_low_mass_is_flagged(smol, recwarn):
    assert smol.score("The Eiffel Tower is in the city of", [" Paris", " Rome"]).mass > 0.5
    assert not recwarn
    with pytest.warns(interp.InterpWarning, match="leading space"):
        smol.score("The Eiffel Tower is in the city of", ["Paris", "Rome"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("Yes", "Expected a list of options"),
        ([], "Expected a list of options"),
        (["Yes", ""], "an option is empty"),
        (["Yes", "Yes"], "the same tokens"),
        ([["a"], ["b"], ["c"]], "3 lists of options for 2 rows"),
        ([[1] * 300], "Row 0: with its longest option"),
    ],
)
def test_bad_options_name_the_cause(options, message):
    with pytest.raises(interp.InterpError, match=message):
        zoo.model("llama").score(["a", "b"], options)


def test_next_token_logprobs_are_the_models():
    model = zoo.model("gemma2")
    for row, found in zip(ROWS, model.next_token_logprobs(ROWS, "all"), strict=True):
        assert torch.allclose(found, zoo.reference(model.hf, row)[1].log_softmax(-1), atol=2e-4)


@pytest.mark.parametrize("name", ["mistral", "hybrid"])
def test_the_likeliest_continuations_are_those_of_an_exhaustive_search(name):
    model, prompt = interp.wrap(zoo.build(name, vocab_size=4), zoo.tokenizer("qwen3")), [2, 3, 3, 2, 1, 2, 3]
    every = {}
    for length in (1, 2, 3):
        for tokens in itertools.product(range(4), repeat=length):
            if not {0, 3} & set(tokens[:-1]) and (tokens[-1] in (0, 3) or length == 3):
                key = (model.tokenizer.decode([t for t in tokens if t not in (0, 3)]), tokens[-1] in (0, 3))
                every[key] = every.get(key, 0) + math.exp(zoo.logprob(model.hf, prompt, tokens))
    assert sum(every.values()) == pytest.approx(1, abs=1e-4)
    (found,) = model.continuations([prompt], k=4, stop=model.tokenizer.decode([3]), max_new_tokens=3, beam=16)
    best = sorted(every, key=every.get, reverse=True)[:4]
    assert list(zip(found.texts, found.finished, strict=True)) == best
    assert found.mass == pytest.approx(sum(every[key] for key in best), abs=1e-4)
    assert found.certain


def test_real_continuations_and_a_beam_too_narrow_to_be_sure(smol):
    (found,) = smol.continuations(
        chat("What is the capital of France?"), k=3, stop=".", prefill="The capital of France is"
    )
    assert (found.texts[0], found.probs[0] > 0.8) == (" Paris", True)
    assert not smol.continuations("Once upon a time", k=2, beam=2, max_new_tokens=5)[0].certain
