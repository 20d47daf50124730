"""Sixteen dialogues of ten utterances from cached state, beside batched `generate` that encodes each turn afresh."""

from functools import partial

import torch

import interp
from benchmarks.harness import DEVICE, MODEL, describe_machine, print_row, race
from experiments.persona import Config
from experiments.persona.collecting.dialogues import Conversation, converse
from experiments.persona.population import load_topics, make_agents

CONFIG = Config(turns=5, temperature=0.0, max_new_tokens=32)  # greedy, so that both write the same words
DIALOGUES = 16


def from_state(model, pairs):
    conversations = [Conversation(number, pair) for number, pair in enumerate(pairs)]
    converse(model, conversations, CONFIG)
    return [[utterance["text"] for utterance in each.utterances] for each in conversations]


def afresh(model, pairs):
    said = [[] for _ in pairs]
    for turn in range(2 * CONFIG.turns):
        side, chats = turn % 2, []
        for pair, own in zip(pairs, said, strict=True):
            opening = "\n\n".join([CONFIG.wording.opening.format(claim=pair[side].topic.claim), *own[:side]])
            turns = [
                {"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate([opening, *own[side:]])
            ]
            chats.append([{"role": "system", "content": pair[side].persona}, *turns])
        batch = model.tokenizer.pad({"input_ids": model.encode(chats)}, padding_side="left", return_tensors="pt").to(
            DEVICE
        )
        ids = model.hf.generate(**batch, do_sample=False, max_new_tokens=CONFIG.max_new_tokens)
        for own, text in zip(
            said,
            model.tokenizer.batch_decode(ids[:, batch["input_ids"].shape[1] :], skip_special_tokens=True),
            strict=True,
        ):
            own.append(text.strip())
    return said


def main():
    describe_machine()
    torch.set_grad_enabled(False)
    model, agents = interp.load(MODEL, device=DEVICE), make_agents(load_topics(CONFIG), CONFIG)
    pairs = [(agents[5 * n + n % 5], agents[5 * (n ^ 1) + (n + 2) % 5]) for n in range(DIALOGUES)]
    model.engine_path()
    seconds, said = race({"interp": partial(from_state, model, pairs), "peer": partial(afresh, model, pairs)})
    same = sum(a == b for a, b in zip(*said.values(), strict=True))
    print_row("interp", "generate", "dialogues equal word for word")
    print_row(
        f"{seconds['interp']:.1f} s",
        f"{seconds['peer']:.1f} s ({seconds['peer'] / seconds['interp']:.1f}x)",
        f"{same} of {DIALOGUES}",
    )


if __name__ == "__main__":
    main()
