"""An exported control vector in real llama.cpp, served on loopback."""

import json
import urllib.request

import numpy as np
import torch

import interp
from tests import llama_cpp, zoo

PROMPT = [1, 300, 41, 77, 260, 305, 99]

pytestmark = llama_cpp.needed


def served_logprobs(model_path, *flags):
    body = json.dumps({"prompt": PROMPT, "n_predict": 1, "n_probs": zoo.VOCABULARY, "grammar": 'root ::= "a"'}).encode()
    with llama_cpp.serving(model_path, *flags) as address:
        request = urllib.request.Request(f"{address}/completion", body, {"Content-Type": "application/json"})
        with llama_cpp.DIRECT.open(request, timeout=30) as response:
            top = json.load(response)["completion_probabilities"][0]["top_logprobs"]
    return torch.tensor([entry["logprob"] for entry in sorted(top, key=lambda entry: entry["id"])])


def test_llama_cpp_shifts_logprobs_as_we_do_and_a_neighbouring_layer_fits_worse(tmp_path):
    model = interp.wrap(zoo.build("llama"))
    v = zoo.direction(model, [2])
    llama_cpp.write_llama(model.hf, tmp_path / "model.gguf")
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
