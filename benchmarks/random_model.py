"""Write a model of Llama 3 8B's shape with random weights, for timing a GPU without a gated download.

python -m benchmarks.random_model FOLDER
"""

import sys

import torch
import transformers

from benchmarks.harness import DEVICE, MODEL

SHAPE = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_key_value_heads": 8}


def main(folder: str) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=8192, **SHAPE)
    torch.manual_seed(0)
    with torch.device(DEVICE):
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    main(sys.argv[1])
