"""Turn generated tokens into text, and tell when they are finished."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from interp.errors import InterpError
from interp.text.encoding import Encoded
from interp.text.pieces import decode
from interp.text.reasoning import is_reasoning, split_reasoning


@dataclass(frozen=True)
class Ending:
    """The rules that end one prompt's continuations. Stop strings apply to the answer, not to reasoning."""

    prompt: Encoded
    eos: Collection[int]
    stop: Sequence[str]

    def reason(self, tokens: Sequence[int]) -> str | None:
        """`"eos"`, `"stop"`, or `None` if the model should go on."""
        if tokens[-1] in self.eos:
            return "eos"
        if not self.stop:
            return None
        # A token is at least a byte, so a stop string that has just been completed lies within this many.
        recent = [int(self.prompt.ids[-1]), *tokens[-max(len(text.encode()) for text in self.stop) - 1 :]]
        if not any(text in decode(self.prompt.template.tokenizer, recent) for text in self.stop):
            return None
        return "stop" if any(text in self._split(tokens)[1] for text in self.stop) else None

    def read(self, tokens: Sequence[int]) -> tuple[str | None, str]:
        """The reasoning and the answer, without the end marker or the stop string."""
        reasoning, answer = self._split(tokens[:-1] if tokens[-1] in self.eos else tokens)
        return reasoning, answer[: min((answer.index(text) for text in self.stop if text in answer), default=None)]

    def _split(self, tokens: Sequence[int]) -> tuple[str | None, str]:
        tokenizer = self.prompt.template.tokenizer
        if tokenizer is None:
            return None, ""
        before = self.prompt.ids[-4:].tolist()  # SentencePiece drops the leading space of whatever it decodes first
        whole, start = decode(tokenizer, [*before, *tokens]), decode(tokenizer, before)
        text = whole.removeprefix(start) if whole.startswith(start) else decode(tokenizer, tokens)
        return split_reasoning(text, is_reasoning(self.prompt.text, self.prompt.prefill))


def endings(
    hf: Any, prompts: Sequence[Encoded], stop: str | Sequence[str] | None, *, stop_at_eos: bool = True
) -> list[Ending]:
    """End tokens are those of the model's generation config, and in a chat the tokenizer's too."""
    strings = [stop] if isinstance(stop, str) else list(stop or ())
    tokenizer = prompts[0].template.tokenizer
    if not all(isinstance(text, str) and text for text in strings) or (strings and tokenizer is None):
        raise InterpError(f"Stop strings must be text that is not empty, and need a tokenizer; got {stop!r:.80}.")
    configured = getattr(getattr(hf, "generation_config", None), "eos_token_id", None)
    own: set[Any] = set(configured if isinstance(configured, list) else [configured]) - {None}
    both: set[Any] = (own | {getattr(tokenizer, "eos_token_id", None)}) - {None}
    return [Ending(p, (own if own and p.messages is None else both) if stop_at_eos else (), strings) for p in prompts]
