import shutil
import threading

import peft
import pytest
import torch

import interp
from interp.storage.fingerprint import fold
from interp.tasks import capture
from tests import zoo

ROWS = zoo.awkward_rows()


def passes(model, *args, **kwargs):
    """How often the model really ran during a capture, trials included."""
    calls, forward = [], model.hf.forward
    model.hf.forward = lambda *a, **k: calls.append(1) or forward(*a, **k)
    try:
        model.capture(*args, **kwargs)
    finally:
        del model.hf.forward
    return len(calls)


@pytest.fixture
def model():
    return interp.wrap(zoo.build("llama"), zoo.tokenizer("qwen3"))


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(capture, "_LARGEST_CHUNK_BYTES", 2000)


@pytest.mark.parametrize("pool", ["last", "mean", None])
def test_a_store_gives_the_same_values_and_then_runs_nothing(model, tmp_path, pool, small_shards):
    expected = model.capture(ROWS, pool=pool, site="mlp_out")
    assert torch.equal(model.capture(ROWS, pool=pool, site="mlp_out", store=tmp_path).flat, expected.flat)
    fresh = interp.wrap(zoo.build("llama"))
    assert passes(fresh, ROWS[::-1], layers=[2, 0], pool=pool, site="mlp_out", store=tmp_path) == 0
    again = fresh.capture(ROWS[::-1], layers=[2, 0], pool=pool, site="mlp_out", store=tmp_path)
    assert torch.equal(again.flat, expected[::-1].layer([2, 0]).flat)


@pytest.mark.parametrize("change", [{"site": "resid_pre"}, {"pool": "mean"}, {"tokens": 0}, {"layers": "all"}])
def test_another_request_misses(model, tmp_path, change):
    model.capture(ROWS, layers=[0, 1], store=tmp_path)
    request = {"layers": [0, 1], **change}
    assert (
        zoo.error(model.capture(ROWS[:8], store=tmp_path, **request).values, model.capture(ROWS[:8], **request).values)
        < 1e-4
    )


@pytest.mark.parametrize(
    "edit",
    [
        lambda hf: zoo.blocks(hf)[1].mlp.up_proj.weight.data[3, 5].add_(1e-3),
        lambda hf: hf.to(torch.bfloat16),
        lambda hf: setattr(hf.config, "rms_norm_eps", 0.1),
    ],
)
def test_an_edited_model_misses(model, tmp_path, edit):
    model.capture(ROWS, store=tmp_path)
    edit(model.hf)
    assert passes(model, ROWS, store=tmp_path) > 0


def test_new_weights_at_the_same_path_miss_and_a_moved_model_hits(tiny_folder, tmp_path):
    folder, store = shutil.copytree(tiny_folder, tmp_path / "model"), tmp_path / "store"
    interp.load(tiny_folder).capture(ROWS, store=store)
    assert passes(interp.load(folder), ROWS, store=store) == 0
    zoo.build("llama", seed=1).save_pretrained(folder)
    assert passes(interp.load(folder), ROWS, store=store) > 0


def test_switching_an_adapter_misses(tmp_path):
    adapted = peft.get_peft_model(zoo.build("llama"), peft.LoraConfig(init_lora_weights=False))
    model = interp.wrap(adapted)
    on = model.capture(ROWS, store=tmp_path).values
    with adapted.disable_adapter():
        off = model.capture(ROWS, store=tmp_path).values
    assert zoo.error(off, zoo.model("llama").capture(ROWS).values) < 1e-4 < zoo.error(on, off)
    assert passes(model, ROWS, store=tmp_path) == 0


def test_another_template_misses(model, tmp_path):
    chat = [[{"role": "user", "content": "Hello"}]]
    model.capture(chat, store=tmp_path)
    assert passes(model, chat, store=tmp_path, template={"enable_thinking": False}) > 0


def test_hooks_that_only_watch_may_use_a_store(model, tmp_path):
    zoo.blocks(model.hf)[0].register_forward_hook(lambda *_: None)
    model.capture(ROWS, store=tmp_path)
    with pytest.warns(interp.InterpWarning, match="hooks of your own"):
        assert passes(model, ROWS, store=tmp_path) == 0


@pytest.mark.parametrize("ours", [True, False])
def test_hooks_that_steer_cannot_poison_a_store(model, tmp_path, ours):
    block, steering = zoo.blocks(model.hf)[1], zoo.direction(model, [1]).add(4.0)
    with steering.hook(model.hf) if ours else block.register_forward_hook(lambda _, __, out: out + 1):
        steered = model.capture(ROWS).values
        with pytest.raises(interp.InterpError, match="Hooks on the model change"):
            model.capture(ROWS, store=tmp_path)
        assert torch.equal(model.capture(ROWS).values, steered)
    assert zoo.error(model.capture(ROWS, store=tmp_path).values, zoo.model("llama").capture(ROWS).values) < 1e-5


def test_a_stopped_capture_resumes_where_it_was(model, tmp_path, small_shards, monkeypatch):
    expected = model.capture(ROWS).values
    whole = passes(model, ROWS)
    add = capture.Shelf.add

    def add_then_stop(*args):
        add(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(capture.Shelf, "add", add_then_stop)
        model.capture(ROWS, store=tmp_path)
    assert 0 < passes(model, ROWS, store=tmp_path) < whole
    assert zoo.error(model.capture(ROWS, store=tmp_path).values, expected) < 1e-5


def test_two_writers_share_a_store(tmp_path, small_shards):
    models = [interp.wrap(zoo.build("llama")) for _ in range(2)]
    parts = [ROWS[:12], ROWS[4:]]
    threads = [
        threading.Thread(target=m.capture, args=(p,), kwargs={"store": tmp_path})
        for m, p in zip(models, parts, strict=True)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert passes(models[0], ROWS, store=tmp_path) == 0
    assert zoo.error(models[0].capture(ROWS, store=tmp_path).values, models[0].capture(ROWS).values) < 1e-4


def test_values_beyond_float16_round_trip(model, tmp_path):
    model.hf.get_input_embeddings().weight.data[:, 0] = 1e5
    assert model.capture(ROWS, store=tmp_path).values[:, :, 0].min() > 9.9e4
    with pytest.raises(interp.InterpError, match=r"not finite.*float16"):
        interp.wrap(model.hf.half()).capture(ROWS, store=tmp_path)


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:-2000] + b"\x01" * 8 + b[-1992:]]
)
def test_a_damaged_shard_is_named_and_never_read(model, tmp_path, damage):
    model.capture(ROWS, store=tmp_path)
    (shard,) = tmp_path.glob("*/*.safetensors")
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(interp.InterpError, match=f"{shard.name} is damaged.*Delete that file"):
        _ = model.capture(ROWS, store=tmp_path).values


def test_the_on_device_checksum_sees_signs_swaps_and_the_last_byte():
    weights = torch.randn(301, 77).bfloat16()
    last = weights.clone()
    last[-1, -1] += 1
    assert torch.equal(fold(weights), fold(weights.clone()))
    assert not any(torch.equal(fold(weights), fold(other)) for other in (-weights, weights.flip(1), last))
