"""A stored or remembered result is served only to the computation that gave it, and is served to that."""

import warnings
from contextlib import ExitStack
from functools import wraps
from types import FunctionType
from unittest.mock import Mock

import numpy as np
import peft
import pytest
import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.cohere import modeling_cohere
from transformers.models.llama import modeling_llama

import interp
from interp.identity.first_release import first_release_keys
from interp.identity.key import Identity
from interp.identity.precision import reduced_precision
from interp.identity.watch import Watch
from tests import zoo

ROWS = zoo.awkward_rows()[:3]


class Scaled(torch.nn.Module):
    factor = 3.0

    def forward(self, x):
        return self.factor * x


def block(hf):
    return zoo.blocks(hf)[1]


def triple(function):
    return wraps(function)(lambda *args, **kwargs: 3 * function(*args, **kwargs))


def blunt(module, query, *args, **kwargs):
    return sdpa_attention_forward(module, query / 9, *args, **kwargs)


# A key can tell these from the stock model, and from each other.
KNOWN = {
    "swapped activation": lambda hf, _: setattr(block(hf).mlp, "act_fn", torch.nn.LeakyReLU(0.5)),
    "its setting": lambda hf, _: setattr(block(hf).mlp, "act_fn", torch.nn.LeakyReLU(0.9)),
    "edited buffer": lambda hf, _: hf.model.rotary_emb.inv_freq.div_(4),
    "edited attribute": lambda hf, _: setattr(block(hf).self_attn, "scaling", 0.01),
    "edited epsilon": lambda hf, _: setattr(block(hf).input_layernorm, "variance_epsilon", 9.0),
    "repeated layer": lambda hf, _: setattr(block(hf), "mlp", zoo.blocks(hf)[0].mlp),
}
UNKNOWN = {
    "replaced forward": lambda hf, _: setattr(block(hf).mlp, "forward", torch.zeros_like),
    "own module": lambda hf, _: setattr(block(hf).mlp, "act_fn", Scaled()),
    "patched class": lambda hf, patch: patch(modeling_llama.LlamaMLP, "forward", triple(type(block(hf).mlp).forward)),
    "another class's forward": lambda hf, patch: patch(
        modeling_llama.LlamaRMSNorm, "forward", torch.nn.Identity.forward
    ),
    "another model's function": lambda hf, patch: patch(modeling_llama, "rotate_half", modeling_cohere.rotate_half),
    "mocked function": lambda hf, patch: patch(modeling_llama, "rotate_half", Mock(side_effect=torch.neg)),
    "attention function": lambda hf, patch: patch(ALL_ATTENTION_FUNCTIONS, "_local_mapping", {"sdpa": blunt}),
    "patched function": lambda hf, patch: patch(modeling_llama, "rotate_half", triple(modeling_llama.rotate_half)),
}


def last_tokens(hf):
    return torch.stack([zoo.reference(hf, row)[0][-1] for row in ROWS]).float()


def passes(model, store):
    before = model.usage.passes
    assert zoo.error(model.capture(ROWS, store=store).values, last_tokens(model.hf)) < 1e-4
    return model.usage.passes - before


@pytest.fixture
def talk():
    return interp.Dialogue().then("user", "Hello there, how are you today? Say the same words again.")


def dialogue_error(model, talk):
    found = float(model.score([talk], [[7]], warn_below=0).logprobs)
    return abs(found - zoo.logprob(model.hf, model.encode([talk])[0], [7]))


def test_each_known_change_has_a_key_of_its_own_in_any_copy(tmp_path, talk):
    for change in [lambda *_: None, *KNOWN.values()]:
        first, second = (interp.wrap(zoo.build("llama"), zoo.tokenizer("qwen3")) for _ in range(2))
        dialogue_error(first, talk)
        change(first.hf, None)
        change(second.hf, None)
        assert dialogue_error(first, talk) < 1e-3
        assert passes(first, tmp_path) > 0
        assert passes(second, tmp_path) == 0


@pytest.mark.parametrize("change", UNKNOWN)
def test_unknown_code_is_shared_only_under_a_key(change, tmp_path, talk, monkeypatch):
    model = interp.wrap(zoo.build("llama"), zoo.tokenizer("qwen3"))
    passes(model, tmp_path)
    dialogue_error(model, talk)
    UNKNOWN[change](model.hf, monkeypatch.setattr)
    for factor in (3.0, -1.0):
        monkeypatch.setattr(Scaled, "factor", factor)
        with pytest.warns(interp.InterpWarning, match="cannot be identified"):
            assert passes(model, tmp_path) > 0
        assert dialogue_error(model, talk) < 1e-3
    assert passes(interp.wrap(model.hf, key="mine"), tmp_path) > 0
    assert passes(interp.wrap(model.hf, key="mine"), tmp_path) == 0
    assert passes(interp.wrap(model.hf, key="mine, changed"), tmp_path) > 0


def test_rows_from_under_autocast_are_kept_apart(tmp_path):
    model = interp.wrap(zoo.build("llama"))
    with torch.autocast(zoo.DEVICE, torch.bfloat16):
        rounded = model.capture(ROWS, store=tmp_path).values
        assert model.engine_path()[0] == "prefix tree"
    assert zoo.error(rounded, last_tokens(model.hf)) > 1e-3
    assert passes(model, tmp_path) > 0


def test_a_hook_that_passes_the_trial_cannot_poison_a_store_or_a_dialogue(tmp_path, talk):
    model, on = interp.wrap(zoo.build("llama"), zoo.tokenizer("qwen3")), [False]

    def on_one_token(module, args, output):
        if on[0]:
            output.data[args[0] == token] *= -1

    model.hf.get_input_embeddings().register_forward_hook(on_one_token)
    token = model.encode([talk])[0][-1]  # also found earlier in the dialogue
    for on[0] in (False, True, False):
        assert dialogue_error(model, talk) < 1e-3
    on[0] = True
    with pytest.raises(interp.InterpError, match="Hooks on the model change"):
        model.capture([[5, token, 6]], store=tmp_path)
    assert not list(tmp_path.rglob("*.safetensors"))


def test_global_hooks_and_a_whole_models_forward_count_as_hooks(tmp_path):
    model = interp.wrap(zoo.build("llama"))
    hook = torch.nn.modules.module.register_module_forward_hook(
        lambda module, _, output: 2 * output if module is block(model.hf) else None
    )
    with hook, pytest.raises(interp.InterpError, match="Hooks on the model change"):
        model.capture(ROWS, store=tmp_path)
    forward = model.hf.forward
    model.hf.forward = lambda input_ids, **options: forward(input_ids=input_ids // 2, **options)
    with pytest.warns(interp.InterpWarning, match="`forward` has been replaced"):
        model.capture(ROWS, store=tmp_path)
    del model.hf.forward
    assert passes(model, tmp_path) > 0


def test_a_hook_that_writes_to_the_weights_cannot_poison_a_store(tmp_path):
    model = interp.wrap(zoo.build("llama"))

    def mask(module, args):
        module.weight.data[:, 16:] = 0

    with block(model.hf).mlp.down_proj.register_forward_pre_hook(mask), pytest.raises(interp.InterpError):
        model.capture(ROWS, store=tmp_path)
    assert passes(model, tmp_path) > 0
    assert passes(interp.wrap(zoo.build("llama")), tmp_path) > 0


def test_an_edit_of_weights_that_are_mapped_from_their_file_ends_a_dialogues_state(tmp_path, talk):
    zoo.build("llama").save_pretrained(tmp_path)
    model = interp.wrap(transformers.AutoModelForCausalLM.from_pretrained(tmp_path), zoo.tokenizer("qwen3"))
    dialogue_error(model, talk)
    zoo.blocks(model.hf)[0].self_attn.o_proj.weight.data[:, 16:24] = 0
    assert dialogue_error(model, talk) < 1e-3


def test_an_edit_of_dynamic_rotary_frequencies_is_seen(tmp_path):
    model = interp.wrap(zoo.build("llama", rope_parameters={"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}))
    passes(model, tmp_path)
    model.hf.model.rotary_emb.inv_freq.zero_()
    assert passes(model, tmp_path) > 0


@pytest.mark.filterwarnings("ignore")
def test_packed_weights_are_in_the_key():
    keys = set()
    for scale in (1, 2):
        hf = zoo.build("llama").cpu()
        block(hf).mlp.down_proj.weight.data *= scale
        keys.add(interp.wrap(torch.ao.quantization.quantize_dynamic(hf, {torch.nn.Linear})).fingerprint())
    assert len(keys) == 2


@pytest.mark.parametrize("name", zoo.ALL)
def test_saving_loading_and_using_a_model_leave_its_key(name, tmp_path):
    hf = zoo.build(name)
    key = interp.wrap(hf).fingerprint()
    hf.save_pretrained(tmp_path)
    loaded = type(hf).from_pretrained(tmp_path, attn_implementation=hf.config._attn_implementation).to(zoo.DEVICE)
    loaded.generate(torch.tensor([ROWS[0]], device=zoo.DEVICE), max_new_tokens=1)
    loaded.train().config.use_cache = False
    loaded.config.pad_token_id = 3
    identity = Watch(loaded).identity()
    assert identity == Identity(key, unknown=(), known_to_first_release=True)


def test_a_later_transformers_leaves_the_key(monkeypatch):
    key = interp.wrap(zoo.build("llama")).fingerprint()
    to_dict, build_mlp = transformers.LlamaConfig.to_dict, modeling_llama.LlamaMLP.__init__

    def with_more_inside(self, config):
        build_mlp(self, config)
        self.fused = False

    more = {"transformers_version": "9.0", "attention_bias_mode": "none", "is_causal": True}
    monkeypatch.setattr(transformers.LlamaConfig, "to_dict", lambda config: to_dict(config) | more)
    monkeypatch.setattr(modeling_llama.LlamaMLP, "__init__", with_more_inside)
    assert interp.wrap(zoo.build("llama", a_trainers_note=3)).fingerprint() == key
    assert interp.wrap(zoo.build("llama", hidden_act="relu")).fingerprint() != key


def test_having_kernels_installed_leaves_the_key(monkeypatch):
    """That package puts a function of its own on each class that it could replace."""
    key = interp.wrap(zoo.build("llama")).fingerprint()
    of_kernels = staticmethod(FunctionType((lambda module: True).__code__, {"__name__": "kernels.layer"}))
    monkeypatch.setattr(modeling_llama.LlamaRMSNorm, "kernel_condition", of_kernels, raising=False)
    assert Watch(zoo.build("llama")).identity() == Identity(key, unknown=(), known_to_first_release=True)

    monkeypatch.setattr(modeling_llama.LlamaRMSNorm, "forward", of_kernels)
    assert Watch(zoo.build("llama")).identity().unknown


def with_lora(hf):
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    return peft.get_peft_model(hf, config)


@pytest.mark.parametrize("prepare", [with_lora, lambda hf: hf.bfloat16(), lambda hf: hf.resize_token_embeddings(520)])
def test_the_first_releases_key_serves_a_model_until_it_is_changed_by_hand(prepare):
    hf = zoo.build("llama")
    prepare(hf)
    hf.config.pad_token_id = 3
    model, keys = interp.wrap(hf), first_release_keys(hf)
    assert all(map(model.has_fingerprint, keys))
    KNOWN["swapped activation"](hf, None)
    assert first_release_keys(hf) == keys
    assert not any(map(model.has_fingerprint, keys))


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="an older PyTorch")
def test_pytorchs_newer_switch_for_tf32_is_read():
    gpu, products = torch.device("cuda"), torch.backends.cuda.matmul
    before = products.fp32_precision
    assert reduced_precision(gpu, torch.float32) == {}
    try:
        products.fp32_precision = "tf32"
        assert reduced_precision(gpu, torch.float32) == {"tf32": torch.float16}
        assert reduced_precision(gpu, torch.bfloat16) == {}
    finally:
        products.fp32_precision = before


class Researcher:
    """Changes a model, and what it runs under, one random step at a time. Many steps undo earlier ones."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.adapted = with_lora(zoo.build("llama"))
        self.model = interp.wrap(self.adapted, zoo.tokenizer("qwen3"))
        self.hf = self.model.hf
        self.direction = zoo.direction(self.model, [1])
        self.interventions = []
        self.autocast = False
        self.factor = 1.0

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def step(self):
        self.pick(self.edit_weight, self.edit_module, self.cast, self.switch_adapter, self.steer, self.steer)()

    def edit_weight(self):
        self.pick(block(self.hf).mlp.up_proj.weight, self.hf.model.rotary_emb.inv_freq).data.view(-1)[1] *= -1

    def edit_module(self):
        mlp = block(self.hf).mlp
        self.factor = self.pick(0.5, 2.0)
        mlp.act_fn = self.pick(torch.nn.SiLU(), torch.nn.LeakyReLU(self.factor))
        vars(mlp).pop("forward", None)
        if self.rng.random() < 0.3:
            mlp.forward = lambda x: self.factor * x

    def cast(self):
        self.hf.to(self.pick(torch.bfloat16, torch.float64)).to(self.pick(torch.float32, torch.float64))
        self.autocast = self.pick(False, False, True)

    def switch_adapter(self):
        layer = block(self.hf).mlp.down_proj
        self.pick(layer.enable_adapters, lambda on: layer.set_scale("default", 1 + on))(self.pick(True, False))

    def steer(self):
        size = self.pick(-2.0, 2.0)
        self.interventions = self.pick(
            [],
            [self.direction.add(size)],
            [self.direction.clamp(size), self.direction.ablate()],
            [self.direction.ablate(), self.direction.clamp(size)],
            [interp.edit(lambda x, at: size * x, [0])],
            [interp.edit(lambda x, at: size * x, [0], key=f"times {size}")],
            [interp.Intervention(lambda x, strength: size * strength * x, {0: ()}, self.model.space)],
        )

    def results(self, talk, store):
        with ExitStack() as under, warnings.catch_warnings(action="ignore", category=interp.InterpWarning):
            under.enter_context(self.model.intervene(*self.interventions))
            under.enter_context(torch.autocast(zoo.DEVICE, torch.bfloat16, enabled=self.autocast))
            scores = self.model.score([talk], [[7], [8], [9]], warn_below=0)
            return self.model.capture(ROWS, store=store).values, scores.logprobs


@pytest.mark.parametrize("seed", range(3))
def test_after_any_steps_stored_and_remembered_results_equal_fresh_ones(seed, tmp_path, talk):
    researcher = Researcher(seed)
    for _ in range(20):
        researcher.step()
        kept, fresh = researcher.results(talk, tmp_path), researcher.results(list(talk), None)
        assert zoo.error(kept[0], fresh[0]) < 1e-5
        assert zoo.error(kept[1], fresh[1]) < (0.05 if researcher.autocast else 1e-5)
