import pytest
import torch

import interp
from tests import zoo


@pytest.mark.parametrize("name", ["gpt2", "gemma2", "bloom", "hybrid"])
def test_values_and_gradients_equal_those_of_plain_passes(name):
    hf, prompts, options = zoo.build(name), zoo.awkward_rows()[:11], [[5], [6, 7, 8]]
    found = torch.stack(interp.wrap(hf).score_with_gradients(prompts, options))

    def plain(prompt, option):
        logprobs = hf(torch.tensor([prompt + option], device=hf.device)).logits[0, len(prompt) - 1 :].log_softmax(-1)
        return logprobs[range(len(option)), option].sum()

    expected = torch.stack([torch.stack([plain(prompt, option) for option in options]) for prompt in prompts])
    ours, theirs = (torch.autograd.grad(x.sum(), hf.get_input_embeddings().weight)[0] for x in (found, expected))
    assert torch.allclose(found, expected, atol=1e-3)
    assert zoo.error(ours.flatten(), theirs.flatten()) < 1e-3
