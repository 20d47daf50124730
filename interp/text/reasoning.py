"""Switch a model's reasoning on or off, and tell it from the answer. Reasoning is what lies in `<think>` tags."""

from collections.abc import Sequence

from interp.errors import InterpError
from interp.text.chats import END_THINK, THINK, Message, Template

_SWITCHES = ("enable_thinking", "thinking")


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
    if not opened and not text.lstrip().startswith(THINK):
        return None, text
    reasoning, _, answer = (text if opened else text.lstrip().removeprefix(THINK)).partition(END_THINK)
    return reasoning.strip(), answer.lstrip()
