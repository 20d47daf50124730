"""The answer that a model gives when it may not reason, and how sure that is."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from scipy.stats import entropy

import interp
from experiments.forecasting.collecting.rollouts import ANSWER_ENDS
from experiments.forecasting.config import ANSWER_TOKENS
from experiments.forecasting.data.parsing import normalised
from experiments.forecasting.data.questions import Prompt
from experiments.runs import Row, Speaker

FEATURES = ("entropy", "top", "margin", "distinct")

_LIKELIEST = 8
_DRAWS = 16


def force(
    model: Speaker, prompts: Sequence[Prompt], opening: str = "<answer>", room: int = ANSWER_TOKENS, seed: int = 0
) -> list[Row]:
    """Prefill an empty reasoning block and the answer's opening, and describe the 8 likeliest continuations.

    `entropy` is theirs, renormalised, in nats. `tokens` counts all of them. An endpoint is sampled instead.
    """
    chats = [prompt.chat for prompt in prompts]
    how: dict[str, Any] = {"max_new_tokens": room, "stop": ANSWER_ENDS, "prefill": opening}
    how |= {"reasoning": False, "progress": False}
    if isinstance(model, interp.Model):
        return [
            _described(found.texts, found.probs, sum(len(model.tokenizer.tokenize(text)) + 1 for text in found.texts))
            for found in model.continuations(chats, _LIKELIEST, **how)
        ]
    rows = []
    for samples in model.generate(chats, _DRAWS, temperature=1.0, seed=seed, **how):
        texts, counts = zip(*Counter(sample.text for sample in samples).most_common(_LIKELIEST), strict=True)
        tokens = sum(len(sample.logprobs) or len(sample.text) // 4 + 1 for sample in samples)
        rows.append(_described(texts, [count / sum(counts) for count in counts], tokens))
    return rows


def _described(texts: Sequence[str], probs: Sequence[float], tokens: int) -> Row:
    return {
        "answer": texts[0].strip() or None,
        "continuations": list(zip(texts, probs, strict=True)),
        "entropy": float(entropy(probs)),
        "top": probs[0],
        "margin": probs[0] - (probs[1] if len(probs) > 1 else 0.0),
        "distinct": len(set(map(normalised, texts))),
        "tokens": tokens,
    }
