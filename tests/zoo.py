"""Tiny random-weight models of many architectures, tokenizers with real chat templates, and the plain reference."""

import copy
import os
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers
from packaging.version import Version

import directions
import interp

DEVICE = os.environ.get("INTERP_TEST_DEVICE", "cpu")
VOCABULARY, WIDTH, DEPTH, WINDOW, CONTEXT = 512, 32, 4, 6, 256

_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "num_hidden_layers": DEPTH,
    "num_attention_heads": 4,
    "max_position_embeddings": CONTEXT,
    "initializer_range": 0.2,  # at the default 0.02 a toy is nearly linear, and passes tests that it should fail
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 0,
}
_ROTARY = {**_COMMON, "intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
_ALTERNATING = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"] * 2}
_LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "rope_theta": 1e4}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": DEPTH, "num_attention_heads": 2}
_LINEAR = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4}

CONFIGS = {
    "gpt2": ("gpt2", _COMMON),
    "llama": ("llama", _ROTARY),
    "llama-eager": ("llama", {**_ROTARY, "attn_implementation": "eager"}),
    "qwen3": ("qwen3", _ROTARY),
    "gemma2": ("gemma2", {**_ROTARY, **_ALTERNATING, "final_logit_softcapping": 3.0, "attn_implementation": "eager"}),
    "gemma3": ("gemma3_text", {**_ROTARY, **_ALTERNATING}),
    "mistral": ("mistral", {**_ROTARY, "sliding_window": WINDOW}),
    "mistral-wide-window": ("mistral", {**_ROTARY, "sliding_window": 16}),
    "olmo2": ("olmo2", _ROTARY),
    "neox": ("gpt_neox", {**_COMMON, "intermediate_size": 48}),
    "opt": ("opt", {**_COMMON, "ffn_dim": 48, "word_embed_proj_dim": WIDTH, "init_std": 0.2}),
    "mixtral": ("mixtral", {**_ROTARY, "num_local_experts": 4}),
    "phi3-longrope": ("phi3", {**_ROTARY, "original_max_position_embeddings": 16, "rope_parameters": _LONGROPE}),
    "multimodal": (
        "gemma3",
        {
            "text_config": {**_ROTARY, **_ALTERNATING},
            "vision_config": {**_VISION, "image_size": 8, "patch_size": 4},
            "mm_tokens_per_image": 4,
            "initializer_range": 0.2,
        },
    ),
    "bloom": ("bloom", _COMMON),
    "gpt-neo": (
        "gpt_neo",
        {**_COMMON, "num_layers": DEPTH, "attention_types": [[["global", "local"], 2]], "window_size": 20},
    ),
    "hybrid": ("qwen3_5_text", {**_ROTARY, **_LINEAR, "layer_types": ["linear_attention", "full_attention"] * 2}),
    "convolution": ("lfm2", {**_ROTARY, "layer_types": ["conv", "full_attention"] * 2}),
    "mamba": ("mamba", {**_COMMON, "state_size": 4}),
}
ALL = list(CONFIGS)
FORKED = ["bloom", "gpt-neo", "hybrid", "convolution", "mamba"]


def transformers_before(version):
    return Version(transformers.__version__) < Version(version)


def build(name, seed=0, kind=None, **changes):
    kind, options = kind or CONFIGS[name][0], CONFIGS[name][1]
    options = copy.deepcopy({**options, **changes})
    attention = options.pop("attn_implementation", None)
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, **options)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval().to(DEVICE)


@cache
def model(name, template="qwen3"):
    """Shared between tests, which must not change it."""
    return interp.wrap(build(name), tokenizer(template))


def blocks(hf):
    decoder = next(
        m for m in (hf.get_decoder(), hf.base_model, *hf.children()) if hasattr(m, "layers") or hasattr(m, "h")
    )
    return decoder.layers if hasattr(decoder, "layers") else decoder.h


def reference(hf, ids, edit=None):
    """One unpadded, uncached pass of the stock model: every block's output as [token, layer, d], and the logits.

    `edit(layer, hidden)` may change a block's output, given as [token, d].
    """
    outputs = []

    def record(module, args, output):
        hidden = (output[0] if isinstance(output, tuple) else output)[0]
        outputs.append(edit(len(outputs), hidden.cpu().clone()).to(hidden.device) if edit else hidden.clone())
        return (outputs[-1][None], *output[1:]) if isinstance(output, tuple) else outputs[-1][None]

    hooks = [block.register_forward_hook(record) for block in blocks(hf)]
    try:
        with torch.no_grad():
            logits = hf(torch.tensor([list(ids)], device=hf.device), use_cache=False).logits[0]
    finally:
        for hook in hooks:
            hook.remove()
    return torch.stack(outputs, dim=1).cpu(), logits.cpu()


def error(found, expected):
    """The worst relative error of any one vector."""
    assert found.shape == expected.shape
    return float(((found - expected).norm(dim=-1) / expected.norm(dim=-1).clamp_min(1e-12)).max())


def awkward_rows(seed=0):
    """Shared prefixes past the window, duplicates, prefixes of other rows, one-token rows, and pad or EOS inside."""
    rng = np.random.default_rng(seed)
    stem = rng.integers(2, 400, 26).tolist()
    rows = [stem[: rng.integers(8, 26)] + rng.integers(2, 400, rng.integers(1, 6)).tolist() for _ in range(8)]
    return [*rows, stem, stem[:9], stem[:9], stem[:1], [7], [0], [5, 0, 0, 9, 0], rows[0]]


_CORPUS = [
    "The city of Paris is in France. Yes No yes no 1 10 2 user assistant system model",
    "Hello there, how are you today? I think the answer is blue.\n\nSay the same words again.",
]


def template(name):
    folder = Path(find_spec("trl").origin).parent / "chat_templates"
    return (folder / f"{name}.jinja").read_text(encoding="utf-8")


@cache
def tokenizer(template_name):
    """A small BPE whose added tokens are the template's markers: SentencePiece-like for Mistral and Gemma."""
    source = template(template_name)
    core = tokenizers.Tokenizer(tokenizers.models.BPE(byte_fallback=True))
    if template_name.startswith(("mistral", "gemma")):
        core.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
        steps = tokenizers.decoders
        core.decoder = steps.Sequence(
            [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1)]
        )
        alphabet, fallback = [], [f"<0x{byte:02X}>" for byte in range(256)]
    else:
        core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        core.decoder = tokenizers.decoders.ByteLevel()
        alphabet, fallback = tokenizers.pre_tokenizers.ByteLevel.alphabet(), []
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=400, initial_alphabet=alphabet, special_tokens=["</s>", "<s>", *fallback], show_progress=False
    )
    core.train_from_iterator(_CORPUS, trainer)
    learned = core.model  # a fresh tokenizer keeps the byte tokens in the vocabulary without treating them as special
    plain = tokenizers.Tokenizer(learned)
    plain.pre_tokenizer, plain.decoder = core.pre_tokenizer, core.decoder
    plain.post_processor = tokenizers.processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    result = transformers.PreTrainedTokenizerFast(tokenizer_object=plain, bos_token="<s>", eos_token="</s>")
    markers = re.findall(r"<[|\uff5c][^<>]+[|\uff5c]>|<(?:start|end)_of_turn>|\[/?INST\]|\[gMASK\]|<sop>", source)
    result.add_tokens(sorted(set(markers)), special_tokens=True)
    result.add_tokens(["<think>", "</think>"])
    result.add_tokens([f"<unused{n}>" for n in range(VOCABULARY - len(result))])
    result.chat_template = source
    return result


def direction(model, layers, seed=0, site="resid_post"):
    vectors = np.random.default_rng(seed).normal(size=(len(layers), model.width))
    return directions.Direction(vectors, layers, model.space.at(site))


def adding(direction, strength, start=0, stop=None):
    """An `edit` for `reference` that adds a direction at some positions."""

    def edit(layer, hidden):
        if layer in direction.layers:
            hidden[start:stop] += strength * direction.at(layer).vectors[0]
        return hidden

    return edit


def logprob(hf, prompt, option, edit=None):
    """Brute force: the log-probability of `option` after `prompt`."""
    logprobs = reference(hf, [*prompt, *option], edit)[1].log_softmax(-1)
    return sum(float(logprobs[len(prompt) - 1 + n, token]) for n, token in enumerate(option))


def greedy(hf, prompt, count, edit=None):
    """Brute force: recompute everything for each token."""
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(reference(hf, ids, edit)[1][-1].argmax()))
    return ids[len(prompt) :]


def script(monkeypatch, tokens):
    """Make a single sample draw these tokens. On a GPU the host runs ahead, and a replay would not call this."""

    def draw(logits, *_, **__):
        return torch.tensor([next(tokens)], device=logits.device), logits.new_zeros(1)

    monkeypatch.setattr("interp.generation.step.draw", draw)
    monkeypatch.setattr("interp.generation.recording.recorders.RECORDERS", {})


def chat(*contents, system=None):
    turns = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(contents)]
    return [{"role": "system", "content": system}, *turns] if system else turns
