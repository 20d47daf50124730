"""Today's architectures, built tiny. `python -m benchmarks.models` does the same for all of them."""

import pytest
import torch

import directions
import interp
from benchmarks.models import tiny
from benchmarks.models.compare import ROWS, compare
from benchmarks.models.plain import plain_pass
from tests.zoo import error, transformers_before

MOST_USED = [
    *("llama", "llama4", "mistral", "gpt2", "gpt_oss", "phi3", "olmo3", "glm4_moe", "deepseek_v3", "deepseek_v4"),
    *("qwen2", "qwen3", "qwen3_moe", "qwen3_5", "qwen3_next", "gemma3", "gemma4"),
    *("nemotron_h", "lfm2", "granitemoehybrid"),
]


@pytest.mark.parametrize("kind", MOST_USED)
def test_the_most_used_types_are_exact_and_share_prefixes(kind):
    finding = compare(kind)
    assert finding.exact, finding
    if kind == "deepseek_v4" and transformers_before("5.23"):
        pytest.skip("this transformers cannot copy its cache to several rows, so it is exact without sharing")
    assert finding.shares_prefixes, finding
    assert finding.decoder != "no cache"


@pytest.mark.parametrize(("kind", "cause"), [("xlm", "not a causal model"), ("musicgen", "several tokens")])
def test_a_type_that_cannot_be_read_is_refused_with_the_cause(kind, cause):
    assert cause in compare(kind).refusal


def test_a_cache_that_applies_a_window_which_the_plain_pass_ignores_is_not_used():
    assert compare("moshi").exact


def test_windows_that_differ_by_layer_do_not_share_one_mask():
    hf = tiny.build("llama", sliding_window=14, per_layer_config={2: {"sliding_window": 20}})
    model = interp.wrap(hf)
    assert "different sizes" in model.engine_path(30)[1]
    expected = torch.cat([plain_pass(hf, row).layers for row in ROWS])
    assert error(model.capture(ROWS, pool=None).flat, expected) < 1e-4


def test_several_streams_are_one_wide_vector_also_for_a_bare_model():
    hf = tiny.build("deepseek_v4")
    model = interp.wrap(hf)
    acts = model.capture(ROWS[:4])
    assert acts.width == model.width == hf.config.hc_mult * hf.config.hidden_size
    direction = directions.mean_difference(acts, [0, 1, 0, 1]).at(1)
    expected = plain_pass(hf, ROWS[0], {1: 2 * direction.vectors[0]}).logprobs
    with direction.add(2.0).hook(hf):
        assert error(plain_pass(hf, ROWS[0]).logprobs, expected) < 1e-5
    assert error(plain_pass(hf, ROWS[0]).logprobs, expected) > 1e-3


def test_blocks_that_only_see_images_are_not_layers():
    model = interp.wrap(tiny.build("mllama"))
    assert model.capture(ROWS).layers == (0, 1, 3)
    with pytest.raises(interp.InterpError, match="no layer 2"):
        model.capture(ROWS, layers=2)
