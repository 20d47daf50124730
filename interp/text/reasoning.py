"""Switch a model's reasoning on or off, and tell it from the answer."""

from collections.abc import Sequence

from interp.errors import InterpError
from interp.text.chats import END_THINK, THINK, Message, Template

_SWITCHES = ("enable_thinking", "thinking")
_FINAL_CHANNEL = "<|channel|>final<|message|>"
_BLOCKS = {
    THINK: END_THINK,
    "[THINK]": "[/THINK]",  # Mistral
    "<|channel>thought": "<channel|>",  # Gemma 4
    "<|channel|>analysis<|message|>": f"<|end|><|start|>assistant{_FINAL_CHANNEL}",  # gpt-oss
}


def with_reasoning(template: Template, messages: Sequence[Message], on: bool) -> tuple[Template, str]:
    """The template with reasoning switched, and any text that must follow its generation prompt."""
    chosen, other = (template.with_options(dict.fromkeys(_SWITCHES, value)) for value in (on, not on))
    text = chosen.render(messages)
    if is_reasoning(text):
        return chosen, "" if on else f"\n{END_THINK}\n\n"  # a template that always opens the block, as R1's does
    if on and text == other.render(messages):
        raise InterpError("the model's chat template has no switch for reasoning. Leave `reasoning` out.")
    return chosen, ""


def is_reasoning(prompt: str, prefill: str = "") -> bool:
    """Whether the model's next token falls inside a reasoning block. A user's own mention of the tag opens none."""
    start = prompt[: len(prompt) - len(prefill)]
    own = (THINK if start.rstrip().endswith(THINK) else "") + prefill
    return own.rfind(THINK) > own.rfind(END_THINK)


def split_reasoning(text: str, opened: bool) -> tuple[str | None, str]:
    """The reasoning, if any, and the answer. Reasoning that never ended leaves the answer empty."""
    text = THINK + text if opened else text
    for start, end in _BLOCKS.items():
        if text.lstrip().startswith(start):
            reasoning, _, answer = text.lstrip().removeprefix(start).partition(end)
            return reasoning.strip(), answer.lstrip()
    return None, text.removeprefix(_FINAL_CHANNEL)
