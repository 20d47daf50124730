"""Render chats with the model's own template, and find each message in the result."""

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from interp.errors import InterpError, first_line

Message = Mapping[str, Any]

THINK, END_THINK = "<think>", "</think>"

# Private-use characters that bracket a numbered message; no template treats them specially.
_OPEN, _CLOSE, _END_NUMBER = "\U000f0a01", "\U000f0a02", "\U000f0a03"
_MARK = re.compile(f"([{_OPEN}{_CLOSE}])(\\d+){_END_NUMBER}")


@dataclass(frozen=True)
class Turn:
    """Where one message's content lies in the rendered chat, in characters."""

    role: str
    start: int
    stop: int


class Template:
    """A tokenizer's chat template, with the options that the user gave it."""

    def __init__(self, tokenizer: Any, options: Mapping[str, Any]) -> None:
        self.tokenizer = tokenizer
        self.options = options

    def with_options(self, options: Mapping[str, Any]) -> "Template":
        changed = copy.copy(self)
        changed.options = {**self.options, **options}
        return changed

    def render(self, messages: Sequence[Message]) -> str:
        """The chat as text. Unless it ends with the assistant's turn, the template opens one."""
        return self._apply(messages, tokenize=False)

    def has_markers(self, messages: Sequence[Message]) -> bool:
        """Whether a message spells one of the template's control tokens, other than the assistant's reasoning tags."""
        for message in messages:
            content = content_of(message)
            if message["role"] == "assistant":
                content = content.replace(THINK, "").replace(END_THINK, "")
            if self.markers.search(content):
                return True
        return False

    def ids_with_markers_as_text(self, messages: Sequence[Message]) -> list[int]:
        """The chat's token ids, such that no message can end its own turn or forge another."""
        return self._apply(messages, tokenize=True, return_dict=False, sanitize_control_tokens=True)

    def turns(self, messages: Sequence[Message], text: str) -> list[Turn]:
        """Locate the messages in `text`, their rendering.

        Searching for a message's words would fail when two turns say the same. Instead the chat is rendered again
        with marks around each content, and the result is trusted only if it is `text` once the marks are removed.
        """
        marked = self.render([_with_marks(message, number) for number, message in enumerate(messages)])
        if _MARK.sub("", marked) != text:
            raise InterpError(
                "the chat template rewrites the messages, so their roles cannot be located. "
                "Select tokens with interp.span(...) instead."
            )
        spans: dict[int, list[int]] = {}
        removed = 0
        for mark in _MARK.finditer(marked):
            spans.setdefault(int(mark[2]), []).append(mark.start() - removed)
            removed += len(mark[0])
        turns = []
        for number, edges in sorted(spans.items()):
            role, start, stop = messages[number]["role"], edges[0], edges[-1]
            before = text[:start].rstrip()
            if role == "assistant" and END_THINK in text[start:stop] and before.endswith(THINK):
                start = len(before) - len(THINK)
            turns.append(Turn(role, start, stop))
        return turns

    def _apply(self, messages: Sequence[Message], **how: Any) -> Any:
        if not (self.tokenizer.chat_template or self.options.get("chat_template")):
            raise InterpError("this is a chat, but the tokenizer has no chat template. Pass a string instead.")
        options = {"add_generation_prompt": messages[-1]["role"] != "assistant", **self.options, **how}
        try:
            return self.tokenizer.apply_chat_template([dict(message) for message in messages], **options)
        except (TemplateError, ValueError, TypeError) as error:
            roles = ", ".join(message["role"] for message in messages)
            raise InterpError(f"the model's chat template refuses this chat ({roles}): {first_line(error)}") from None

    @cached_property
    def markers(self) -> re.Pattern[str]:
        """Matches any of the template's control tokens."""
        source = str(self.options.get("chat_template") or self.tokenizer.chat_template)
        tokens = self.tokenizer.added_tokens_decoder.values()
        markers = [t.content for t in tokens if t.special or (t.content in source and not t.content.isspace())]
        return re.compile("|".join(map(re.escape, markers)) or "(?!)")


def as_chat(messages: Sequence[Any]) -> list[Message]:
    """Check that every message has a role and text. Content given as a list of text parts is joined."""
    chat: list[Message] = []
    for number, message in enumerate(messages):
        if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
            raise InterpError(f"message {number} must be a mapping with 'role' and 'content', but is {message!r:.80}.")
        content = message.get("content")
        if isinstance(content, list) and all(isinstance(part, Mapping) and "text" in part for part in content):
            message = {**message, "content": "".join(part["text"] for part in content)}
        elif not isinstance(content, str) and not message.get("tool_calls"):
            raise InterpError(f"the content of message {number} must be text, but is {content!r:.80}.")
        chat.append(message)
    return chat


def content_of(message: Message) -> str:
    """A message's text; a bare tool call has none."""
    return message.get("content") or ""


def _with_marks(message: Message, number: int) -> Message:
    """Marks go inside whitespace and reasoning tags, so that a template trims and splits as it would without them."""

    def bracket(text: str) -> str:
        core = text.strip()
        return (
            text.replace(core, f"{_OPEN}{number}{_END_NUMBER}{core}{_CLOSE}{number}{_END_NUMBER}", 1) if core else text
        )

    content = content_of(message)
    if not content:
        return message
    parts = re.split(f"({THINK}|{END_THINK})", content) if message["role"] == "assistant" else [content]
    return {**message, "content": "".join(part if index % 2 else bracket(part) for index, part in enumerate(parts))}
