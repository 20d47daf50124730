"""Turn strings, chats and token ids into rows of tokens."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from interp.errors import InterpError, at_row, listing
from interp.tables.table import TEXT_COLUMNS
from interp.text.chats import Message, Template, Turn, as_chat, content_of
from interp.text.dialogue import Dialogue
from interp.text.pieces import align, decode, token_pieces
from interp.text.reasoning import with_reasoning

_CONTEXT_TOKENS = 8
_CHARACTERS_PER_TOKEN = 32  # several times what any language averages

Inputs = Any
"""One input or a sequence of them. An input is a string, a chat (a list of messages) or a list of token ids."""


@dataclass(frozen=True, slots=True)
class Encoded:
    """One input as the model sees it."""

    ids: Int[np.ndarray, " token"]
    text: str
    template: Template
    messages: Sequence[Message] | None = None
    prefill: str = ""
    """The end of `text`, if that is the start of the assistant's answer."""
    dialogue: Dialogue | None = None

    def remember(self, state: Any) -> None:
        if self.dialogue is not None:
            self.dialogue.remember(state)

    @property
    def words(self) -> str:
        """What the user wrote, without the template around it."""
        return self.text if self.messages is None else "\n".join(map(content_of, self.messages))

    def turns(self) -> list[Turn]:
        if self.messages is None:
            raise InterpError("only a chat has roles. Pass a list of messages, or select with interp.span(...).")
        start = len(self.text) - len(self.prefill)
        turns = self.template.turns(self.messages, self.text[:start])
        return [*turns, Turn("assistant", start, len(self.text))] if self.prefill else turns

    def covering(self, spans: Iterable[tuple[int, int]]) -> Bool[np.ndarray, " token"]:
        """The tokens that overlap any of these character spans of `text`."""
        starts, stops = self._offsets().T
        mask = np.zeros(len(self.ids), dtype=bool)
        for start, stop in spans:
            mask |= (starts < stop) & (stops > start) & (start < stop)
        return mask

    def _offsets(self) -> Int[np.ndarray, "token 2"]:
        tokenizer = self.template.tokenizer
        if tokenizer.is_fast:
            for add in (False, True):
                again = tokenizer(self.text, add_special_tokens=add, return_offsets_mapping=True, verbose=False)
                if again["input_ids"] == self.ids.tolist():
                    return np.array(again["offset_mapping"])
        return align(token_pieces(tokenizer, self.ids), self.text)


@dataclass(frozen=True)
class Encoder:
    """Encodes inputs for one model, refusing what it could not read whole."""

    tokenizer: Any
    vocabulary: int
    context: int | None

    def encode(self, inputs: Inputs, template: Mapping[str, Any] | None = None) -> list[Encoded]:
        """Encode every row. `template` holds options for the chat template."""
        chat_template = Template(self.tokenizer, template or {})
        rows = []
        for index, item in enumerate(as_rows(inputs)):
            with at_row(index):
                row = self._encode(item, chat_template)
                self.require_fits(len(row.ids))
            rows.append(row)
        return rows

    def encode_prompts(
        self,
        inputs: Inputs,
        template: Mapping[str, Any] | None,
        prefill: str | Sequence[str] | None,
        reasoning: bool | None,
    ) -> list[Encoded]:
        """Encode rows for the model to go on from. A chat's closing assistant turn is continued, like a prefill."""
        items, shared = as_rows(inputs), Template(self.tokenizer, template or {})
        rows = []
        for index, (item, text) in enumerate(zip(items, prefills_per_row(prefill, len(items)), strict=True)):
            with at_row(index):
                rows.append(self._prompt(self._encode(item, shared), text, reasoning))
                self.require_fits(len(rows[-1].ids))
        return rows

    def continuation(self, row: Encoded, option: str | Sequence[int], end: str = "") -> tuple[int, ...]:
        """The tokens that spell `option` after the row.

        Tokenised alone, a text may gain a leading space that it would not have in place. So it is tokenised after
        the row's last tokens, unless it would merge with them.
        """
        if len(option) == 0:
            raise InterpError("an option is empty.")
        if not isinstance(option, str):
            ids = tuple(self._encode(list(option), row.template).ids.tolist())
            return ids + self.continuation(row, end) if end else ids
        self._require_tokenizer()
        for before in (decode(self.tokenizer, row.ids[-_CONTEXT_TOKENS:].tolist()), "\n"):
            alone = self.tokenizer.encode(before, add_special_tokens=False)
            joined = self._tokenize(before + option + end, add_special=False).tolist()
            if joined[: len(alone)] == alone and len(joined) > len(alone):
                return tuple(joined[len(alone) :])
        return tuple(self._tokenize(option + end, add_special=False).tolist())

    def require_fits(self, length: int, what: str = "it has") -> None:
        if self.context is not None and length > self.context:
            raise InterpError(
                f"{what} {length:,} tokens, but the model's context holds {self.context:,}. "
                "Shorten it; nothing is truncated for you."
            )

    def _prompt(self, row: Encoded, prefill: str, reasoning: bool | None) -> Encoded:
        if row.messages is None:
            if reasoning is not None:
                raise InterpError("only a chat's template can switch reasoning. Pass a list of messages.")
            if not prefill:
                return row
            if self._encode(row.text, row.template).ids.tolist() == row.ids.tolist():
                return replace(self._encode(row.text + prefill, row.template), prefill=prefill)
            return self._extended(row, prefill)
        messages, template = row.messages, row.template
        if messages[-1]["role"] == "assistant":
            messages, prefill = messages[:-1], content_of(messages[-1]) + prefill
            if not messages:
                raise InterpError("a chat needs a message before the assistant's.")
        if reasoning is not None:
            template, closing = with_reasoning(template, messages, reasoning)
            prefill = closing + prefill
        if messages is not row.messages or template is not row.template:
            row = replace(self._encode(messages, template), dialogue=row.dialogue)
        if not prefill:
            return row
        text = row.text + prefill
        if template.has_markers(messages):
            return self._extended(row, prefill)
        return replace(row, ids=self._tokenize(text, add_special=False), text=text, prefill=prefill)

    def _extended(self, row: Encoded, prefill: str) -> Encoded:
        """For a row whose ids are not simply those of its text."""
        return replace(
            row, ids=np.r_[row.ids, self.continuation(row, prefill)], text=row.text + prefill, prefill=prefill
        )

    def _encode(self, item: Any, template: Template) -> Encoded:
        item = item.tolist() if hasattr(item, "tolist") else item
        if not isinstance(item, Sequence) or isinstance(item, bytes):
            raise InterpError(f"expected a string, a chat or a list of token ids, but got {item!r:.80}.")
        if len(item) == 0:
            raise InterpError("the input is empty.")
        if isinstance(item, str):
            bos = self.tokenizer and self.tokenizer.bos_token
            return Encoded(self._tokenize(item, add_special=not (bos and item.startswith(bos))), item, template)
        if isinstance(item[0], Mapping):
            self._require_tokenizer()
            messages = as_chat(item)
            text = template.render(messages)
            marked = template.has_markers(messages)
            ids = (
                np.array(template.ids_with_markers_as_text(messages))
                if marked
                else self._tokenize(text, add_special=False)
            )
            return Encoded(ids, text, template, messages, dialogue=item if isinstance(item, Dialogue) else None)
        for token in item:
            if not isinstance(token, Integral) or not 0 <= int(token) < self.vocabulary:
                raise InterpError(f"{token!r:.80} is not a token id of this model (0 to {self.vocabulary - 1}).")
        return Encoded(np.array(item, dtype=np.int64), decode(self.tokenizer, item) if self.tokenizer else "", template)

    def _tokenize(self, text: str, *, add_special: bool) -> Int[np.ndarray, " token"]:
        self._require_tokenizer()
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InterpError(f"the text is not valid Unicode at character {error.start}.") from None
        self._refuse_early(text)
        ids = self.tokenizer(text, add_special_tokens=add_special, truncation=False, verbose=False)["input_ids"]
        if not ids:
            raise InterpError(f"the tokenizer makes no tokens of {text!r:.80}.")
        if max(ids) >= self.vocabulary:
            raise InterpError(f"the tokenizer gives id {max(ids)}, which this model lacks. Is it the model's own?")
        return np.array(ids, dtype=np.int64)

    def _refuse_early(self, text: str) -> None:
        """If a huge text's start is too long already, spare the minutes that tokenising all of it takes."""
        if self.context is not None and len(text) > (start := _CHARACTERS_PER_TOKEN * self.context):
            length = len(self.tokenizer(text[:start], add_special_tokens=False, verbose=False)["input_ids"])
            if length > 2 * self.context:
                self.require_fits(length, f"it has {len(text):,} characters, and the first {start:,} are")

    def _require_tokenizer(self) -> None:
        if self.tokenizer is None:
            raise InterpError("this model was wrapped without a tokenizer, so it takes token ids only.")


def prefills_per_row(prefill: str | Sequence[str] | None, rows: int) -> list[str]:
    prefills = [prefill or ""] * rows if isinstance(prefill, str | None) else list(prefill)
    if len(prefills) != rows or not all(isinstance(text, str) for text in prefills):
        raise InterpError(f"The prefill must be one text, or one for each of the {rows} rows.")
    return prefills


def _text_column(source: Any) -> list[Any]:
    from interp.tables.reader import read_table  # pandas is slow to import

    table = read_table(source)
    try:
        name = table.find(None, TEXT_COLUMNS)
    except InterpError:
        raise InterpError(f"Cannot tell the text column among {listing(table.columns)}. Pass that column.") from None
    return table.texts(name)


def as_rows(inputs: Inputs) -> list[Any]:
    """The rows of `inputs`. A lone string, chat or list of ids is one row. A table gives its text column."""
    if isinstance(inputs, str | Dialogue):
        return [inputs]
    if hasattr(inputs, "columns") or hasattr(inputs, "column_names"):
        return _text_column(inputs)
    if isinstance(inputs, Mapping | set | bytes) or not isinstance(inputs, Iterable):
        raise InterpError(f"Expected a list of strings, chats or token ids, but got a {type(inputs).__name__}.")
    rows = inputs.tolist() if hasattr(inputs, "tolist") else list(inputs)
    if not rows:
        raise InterpError("There are no inputs.")
    return [rows] if all(isinstance(row, Mapping | Integral) for row in rows) else rows
