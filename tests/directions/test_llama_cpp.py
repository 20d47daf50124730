"""An exported control vector in real llama.cpp, served on loopback."""

import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request

import gguf
import numpy as np
import pytest
import torch
from einops import rearrange

import interp
from tests import zoo

SERVER = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")
PROMPT = [1, 300, 41, 77, 260, 305, 99]

pytestmark = pytest.mark.skipif(not SERVER, reason="llama.cpp is absent: put llama-server on PATH or set LLAMA_SERVER")


def write_llama(hf, path):
    config, writer = hf.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("llama")
    spelt = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer.add_token_list(spelt + [f"t{n}" for n in range(len(spelt), config.vocab_size)])
    writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * (config.vocab_size - len(spelt)))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in hf.state_dict().items():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbouring pairs, transformers the two halves
            weight = rearrange(weight, "(head half pair) d -> (head pair half) d", half=2, pair=config.head_dim // 2)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.cpu().contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def served_logprobs(model_path, *flags):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    exact = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off", "--threads", "1"]
    command = [SERVER, "--model", model_path, "--host", "127.0.0.1", "--port", str(port), *exact, *flags]
    body = json.dumps({"prompt": PROMPT, "n_predict": 1, "n_probs": zoo.VOCABULARY, "grammar": 'root ::= "a"'}).encode()
    request = urllib.request.Request(f"http://127.0.0.1:{port}/completion", body, {"Content-Type": "application/json"})
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    log = model_path.with_suffix(".log")
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            for _ in range(150):
                try:
                    with direct.open(request, timeout=30) as response:
                        top = json.load(response)["completion_probabilities"][0]["top_logprobs"]
                    return torch.tensor([entry["logprob"] for entry in sorted(top, key=lambda entry: entry["id"])])
                except OSError:
                    assert server.poll() is None, log.read_text()
                    time.sleep(0.2)
        finally:
            server.kill()
    pytest.fail(f"llama-server did not answer:\n{log.read_text()}")


def test_llama_cpp_shifts_logprobs_as_we_do_and_a_neighbouring_layer_fits_worse(tmp_path):
    model = interp.wrap(zoo.build("llama"))
    v = zoo.direction(model, [2])
    write_llama(model.hf, tmp_path / "model.gguf")
    v.save_gguf(tmp_path / "v.gguf")
    plain = served_logprobs(tmp_path / "model.gguf")
    shift = served_logprobs(tmp_path / "model.gguf", "--control-vector", tmp_path / "v.gguf") - plain

    ours = model.next_token_logprobs(PROMPT)[0][0]
    assert np.allclose(plain, ours, atol=1e-2)
    misfit = {}
    for layer in (1, 2, 3):
        with model.intervene(v.transplant(layers=[layer]).add(1.0)):
            misfit[layer] = zoo.error(model.next_token_logprobs(PROMPT)[0][0] - ours, shift)
    assert misfit[2] < 0.01 < 0.1 < min(misfit[1], misfit[3])
