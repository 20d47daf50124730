"""Attention patterns against transformers' eager weights, and the logit lens against plain passes."""

import copy
import re

import numpy as np
import pytest
import torch
import transformers
from matplotlib.figure import Figure
from torch.utils._python_dispatch import TorchDispatchMode

import interp
from benchmarks.models import tiny
from tests import zoo

ROWS = zoo.awkward_rows()[5:]
OTHERS = {
    "sinks": ("gemma3", {"kind": "gpt_oss", "num_local_experts": 4, "num_experts_per_tok": 2}),
    "soft cap": ("gemma2", {"attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 4}),
    "falcon": ("bloom", {"kind": "falcon"}),
    "falcon with alibi": ("bloom", {"kind": "falcon", "alibi": True}),
}


def built(name):
    if name not in OTHERS:
        return zoo.model(name)
    return interp.wrap(zoo.build(OTHERS[name][0], **OTHERS[name][1]))


def eager(hf):
    twin = copy.deepcopy(hf)
    twin.config._attn_implementation = "eager"
    return twin


def own_weights(hf, ids):
    with torch.no_grad():
        found = hf(torch.tensor([ids], device=hf.device), output_attentions=True, use_cache=False).attentions
    return torch.cat([each for each in found if each is not None]).float().cpu()


def state_of(hf):
    hooks = sum(len(module._forward_hooks) + len(module._forward_pre_hooks) for module in hf.modules())
    registry = set(vars(transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS))
    return hooks, registry, hf.config._attn_implementation, hf.config.get_text_config()._attn_implementation


class Largest(TorchDispatchMode):
    """The most values in any tensor made inside."""

    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


@pytest.mark.parametrize("name", [*(name for name in zoo.ALL if name != "mamba"), *OTHERS])
def test_patterns_equal_the_eager_weights_of_each_row_alone(name):
    model = built(name)
    twin, before = eager(model.hf), state_of(model.hf)
    found = model.attention(ROWS)
    assert state_of(model.hf) == before
    only_eager = ("bloom", "gpt-neo", "falcon") if zoo.transformers_before("5.25") else ("bloom", "gpt-neo")
    assert found.source == ("eager" if name.startswith(only_eager) else "computed")
    for row, patterns in zip(ROWS, found, strict=True):
        torch.testing.assert_close(patterns, own_weights(twin, row), atol=1e-4, rtol=0)
    assert ("sinks take a share" in repr(found)) == (name == "sinks")

    some = model.attention(ROWS, layers=[3, 1], heads=[2, 1], tokens=interp.position(slice(0, None, 3)))
    layers = [found.layers.index(3), found.layers.index(1)]
    for row, patterns in enumerate(some):
        torch.testing.assert_close(patterns, found[row][layers][:, [2, 1], ::3], atol=1e-4, rtol=0)


def test_sparse_attention_stays_sparse():
    hf = tiny.build("deepseek_v32", index_topk=4)
    found = interp.wrap(hf).attention([ROWS[3]])[0]
    assert (found > 0).sum(-1).max() == 4
    torch.testing.assert_close(found, own_weights(eager(hf), ROWS[3]), atol=1e-4, rtol=0)


def test_a_layer_that_compresses_its_keys_is_refused():
    first_to_compress = 1 if zoo.transformers_before("5.26") else 0
    with pytest.raises(interp.InterpError, match=rf"Layer {first_to_compress} .* may compress its keys"):
        interp.wrap(tiny.build("deepseek_v4")).attention([ROWS[3]])


@pytest.mark.parametrize("name", ["gemma3", "bloom"])
def test_patterns_follow_interventions_in_small_passes(name):
    model = interp.wrap(zoo.build(name), batch_tokens=7)
    twin, steering = eager(model.hf), zoo.direction(model, [1]).add(3.0)
    with model.intervene(steering):
        found = model.attention(ROWS)
    with steering.hook(twin):
        expected = [own_weights(twin, row) for row in ROWS]
    torch.testing.assert_close(list(found), expected, atol=1e-4, rtol=0)
    assert (found[0] - model.attention(ROWS)[0]).abs().max() > 0.05


def test_a_kernel_that_returns_no_weights_and_takes_no_mask_is_read():
    def flash(module, query, key, value, mask, **options):
        assert mask is None
        assert module.config._attn_implementation == "like_flash"
        return transformers.AttentionInterface()["sdpa"](module, query, key, value, None, **options)

    transformers.AttentionInterface.register("like_flash", flash)
    hf = zoo.build("convolution")
    twin = eager(hf)
    hf.config._attn_implementation = "like_flash"
    found = interp.wrap(hf).attention(ROWS)
    assert (found.source, hf.config._attn_implementation) == ("computed", "like_flash")
    torch.testing.assert_close(found[0], own_weights(twin, ROWS[0]), atol=1e-4, rtol=0)


def test_attention_that_is_not_the_usual_formula_fails_the_check_and_gives_its_own_weights(monkeypatch):
    code = transformers.models.llama.modeling_llama
    stock = code.eager_attention_forward
    monkeypatch.setattr(code, "eager_attention_forward", lambda m, q, *rest, **more: stock(m, 1.1 * q, *rest, **more))
    hf = zoo.build("llama-eager")
    found = interp.wrap(hf).attention(ROWS)
    assert found.source == "eager"
    torch.testing.assert_close(found[0], own_weights(hf, ROWS[0]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["llama", "llama-eager"])
def test_half_precision_passes_the_check(name):
    found = interp.wrap(zoo.build(name).bfloat16()).attention(ROWS, layers=0)
    assert found.source == "computed"
    torch.testing.assert_close(found[0], zoo.model(name).attention(ROWS, layers=0)[0], atol=0.03, rtol=0)


@pytest.mark.parametrize("name", ["mistral", "convolution"])
def test_a_long_row_costs_what_was_asked_for_and_stops_at_the_deepest_layer(name):
    length = 2000
    model = interp.wrap(zoo.build(name, max_position_embeddings=length), batch_tokens=256)
    row = np.random.default_rng(0).integers(2, 400, length).tolist()
    with Largest() as in_a_plain_pass, torch.no_grad():
        model.hf(torch.tensor([row], device=zoo.DEVICE))
    if in_a_plain_pass.size > length**2:  # more than a mask
        pytest.skip("with these versions the model's own kernel builds every head's whole pattern")

    model.attention([row[:300]], layers=1)
    later = []
    with zoo.blocks(model.hf)[2].register_forward_pre_hook(lambda *_: later.append(1)), Largest() as largest:
        found = model.attention([row], layers=1, tokens="last")
    assert found[0].shape == (1, 4, 1, length)
    assert largest.size < length**2 / 4
    assert not later


def test_patterns_in_pieces_equal_whole_ones(monkeypatch):
    whole = zoo.model("gemma3").attention(ROWS[:2])
    monkeypatch.setattr("interp.views.weights._VALUES_AT_ONCE", 100)
    torch.testing.assert_close(list(zoo.model("gemma3").attention(ROWS[:2])), list(whole))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("mamba", {}, "has no attention patterns"),
        ("convolution", {"layers": [0]}, "Layer 0 does not attend. The layers that do are 1, 3"),
        ("llama", {"heads": [4]}, "no head 4. The heads are 0-3"),
        ("llama", {"heads": [1, 1]}, "each once"),
    ],
)
def test_what_has_no_pattern_is_refused(name, arguments, message):
    with pytest.raises(interp.InterpError, match=message):
        zoo.model(name).attention(ROWS, **arguments)


def test_what_cannot_fit_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr("interp.views.attention.available_memory", lambda: 10**9)
    row = [5] * 30_000
    with pytest.raises(interp.InterpError, match=r"57\.6 GB.*\[4, 4, 30000, 30000\]"):
        interp.wrap(zoo.build("llama", max_position_embeddings=30_000)).attention([row])
    with pytest.raises(interp.InterpError, match=r"Row 1: .*eager.*43\.2 GB"):
        interp.wrap(zoo.build("bloom", max_position_embeddings=30_000)).attention([[5], row], tokens="last")


def test_an_error_inside_a_block_leaves_the_model_as_it_was():
    model = zoo.model("llama")
    model.attention(ROWS)
    before = state_of(model.hf)
    with model.intervene(interp.edit(lambda x, at: 1 // 0, [1], site="attn_out")), pytest.raises(ZeroDivisionError):
        model.attention(ROWS)
    assert state_of(model.hf) == before


def plain_lens(hf, row, layer, edit=None):
    """A plain pass in which the last block's output is replaced by an earlier one's."""
    streams = zoo.reference(hf, row, edit)[0]
    return zoo.reference(hf, row, lambda at, x: streams[:, layer] if at == zoo.DEPTH - 1 else x)[1].log_softmax(-1)


@pytest.mark.parametrize("name", ["gpt2", "llama", "gemma2", "opt", "multimodal", "phi3-longrope", "bloom", "mamba"])
def test_the_lens_equals_plain_passes_under_interventions(name):
    model, rows = zoo.model(name), ROWS[2:]
    direction = zoo.direction(model, [1, 3])
    with model.intervene(direction.at("all").add(2.0)):
        lens = model.logit_lens(rows, layers=[3, 1], k=3)
    for number, row in enumerate(rows):
        expected = torch.stack([plain_lens(model.hf, row, layer, zoo.adding(direction, 2.0)) for layer in (3, 1)])
        torch.testing.assert_close(lens.top_logprobs[number], expected.topk(3).values, atol=1e-3, rtol=0)
        torch.testing.assert_close(
            lens.top_logprobs[number], expected.gather(2, lens.top_ids[number]), atol=1e-3, rtol=0
        )
        following = expected[:, range(len(row) - 1), row[1:]]
        torch.testing.assert_close(lens.target_logprobs[number][:, :-1], following, atol=1e-3, rtol=0)
        ranks = 1 + (expected[:, :-1] > following[..., None]).sum(-1)
        assert ((lens.target_ranks[number][:, :-1] - ranks).abs() <= 1).all()
        assert lens.target_logprobs[number][:, -1].isnan().all()


def test_the_last_layer_is_the_models_own_prediction_with_an_edit_in_its_tail():
    model = zoo.model("llama")
    targets = list(range(10, 10 + len(ROWS)))
    with model.intervene(interp.edit(lambda x, at: x * (1 + 0.1 * at.row[:, None]), [3], site="model.norm")):
        lens = model.logit_lens(ROWS, layers=-1, tokens="last", targets=targets)
        real = torch.cat(model.next_token_logprobs(ROWS))
    expected = real[range(len(ROWS)), targets]
    torch.testing.assert_close(torch.cat(lens.target_logprobs).flatten(), expected, atol=1e-4, rtol=0)
    assert lens.table["target_rank"].tolist() == (1 + (real > expected[:, None]).sum(1)).tolist()


def test_the_head_runs_in_bounded_pieces(monkeypatch):
    model = zoo.model("llama")
    whole = model.logit_lens(ROWS[:1])
    monkeypatch.setattr("interp.views.lens._LOGITS_AT_ONCE", 10 * zoo.VOCABULARY)
    sizes = []
    with model.hf.lm_head.register_forward_hook(lambda _, __, logits: sizes.append(logits.numel())):
        pieces = model.logit_lens(ROWS[:1])
    assert max(sizes) == 10 * zoo.VOCABULARY
    torch.testing.assert_close(pieces.top_logprobs, whole.top_logprobs, atol=1e-4, rtol=0)


def test_a_model_whose_logits_need_more_than_the_last_layer_has_no_lens():
    hf, seen = zoo.build("llama"), []
    hf.model.embed_tokens.register_forward_hook(lambda _, __, embedded: seen.append(embedded))
    hf.model.norm.register_forward_hook(lambda _, __, normed: normed + seen[-1])
    with pytest.raises(interp.InterpError, match="has no logit lens"):
        interp.wrap(hf).logit_lens(ROWS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"targets": ["a"]}, "2 rows, but 1 targets"),
        ({"targets": ["a", " zqzq"]}, "Row 1: the target ' zqzq' is the tokens"),
        ({"targets": zoo.VOCABULARY}, "Row 0"),
        ({"k": 1000}, "vocabulary has 512"),
    ],
)
def test_bad_targets_are_refused(arguments, message):
    with pytest.raises(interp.InterpError, match=message):
        zoo.model("llama").logit_lens(["a b", "c"], **arguments)


def test_the_table_has_a_line_for_each_layer_and_token():
    model = zoo.model("llama")
    lens = model.logit_lens(["The city of Paris", "Hello there"], layers=[2, 0], k=2)
    line = lens.table.query("layer == 0 and row == 1 and position == 1").iloc[0]
    assert len(lens.table) == 2 * sum(map(len, lens.positions))
    assert (line["token"], line["target"]) == ("Hello", " there")
    assert line["top_2"] == model.tokenizer.decode(lens.top_ids[1][1, 1, 1]) == lens.top_tokens(1)[1][1][1]
    assert line["target_logprob"] == lens.target_logprobs[1][1, 1]
    assert lens.table["target_rank"].isna().sum() == 4


def test_displays_are_bounded_and_text_stays_text():
    model = zoo.model("llama")
    text = "a b " * 40 + "<think>$x^$<think>"
    for result in (model.attention(text), model.logit_lens(text)):
        html = result._repr_html_()
        assert "&lt;think&gt;" in html
        assert set(re.findall(r"<(\w+)", html)) == {"div", "pre", "table", "caption", "tr", "th", "td", "p", "i"}
        assert len(html) < 300_000
    patterns = model.attention("Hello there", layers=[2], heads=[3, 1])
    ax = patterns.plot(head=1, ax=Figure().subplots())
    assert ax.get_title() == "Attention of layer 2, head 1"
    assert [tick.get_text() for tick in ax.get_xticklabels()] == patterns.tokens(0)
    np.testing.assert_array_equal(ax.images[0].get_array(), patterns[0][0, 1])
    with pytest.raises(interp.InterpError, match="Choose a `head`"):
        patterns.plot()
    lens = model.logit_lens("Hello there")
    ax = lens.plot(show="target", ax=Figure().subplots())
    assert ax.texts[0].get_text() == str(int(lens.target_ranks[0][0, 0]))
