"""Turn strings, chats and token ids into rows of tokens."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from interp.errors import InterpError, at_row
from interp.text.chats import Message, Template, Turn, as_chat, content_of
from interp.text.pieces import align, decode, token_pieces

Inputs = Any
"""One input or a sequence of them. An input is a string, a chat (a list of messages) or a list of token ids."""


@dataclass(frozen=True, slots=True)
class Encoded:
    """One input as the model sees it."""

    ids: Int[np.ndarray, " token"]
    text: str
    template: Template
    messages: Sequence[Message] | None = None

    @property
    def words(self) -> str:
        """What the user wrote, without the template around it."""
        return self.text if self.messages is None else "\n".join(map(content_of, self.messages))

    def turns(self) -> list[Turn]:
        if self.messages is None:
            raise InterpError("only a chat has roles. Pass a list of messages, or select with interp.span(...).")
        return self.template.turns(self.messages, self.text)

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

    def require_fits(self, length: int, what: str = "it has") -> None:
        if self.context is not None and length > self.context:
            raise InterpError(
                f"{what} {length:,} tokens, but the model's context holds {self.context:,}. "
                "Shorten it; nothing is truncated for you."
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
            if template.has_markers(messages):
                return Encoded(np.array(template.ids_with_markers_as_text(messages)), text, template, messages)
            return Encoded(self._tokenize(text, add_special=False), text, template, messages)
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
        ids = self.tokenizer(text, add_special_tokens=add_special, truncation=False, verbose=False)["input_ids"]
        if not ids:
            raise InterpError(f"the tokenizer makes no tokens of {text!r:.80}.")
        if max(ids) >= self.vocabulary:
            raise InterpError(f"the tokenizer gives id {max(ids)}, which this model lacks. Is it the model's own?")
        return np.array(ids, dtype=np.int64)

    def _require_tokenizer(self) -> None:
        if self.tokenizer is None:
            raise InterpError("this model was wrapped without a tokenizer, so it takes token ids only.")


def as_rows(inputs: Inputs) -> list[Any]:
    """The rows of `inputs`. A lone string, chat or list of ids is one row."""
    if isinstance(inputs, str):
        return [inputs]
    if isinstance(inputs, Mapping | set | bytes) or hasattr(inputs, "columns") or not isinstance(inputs, Iterable):
        raise InterpError(
            f"Expected a list of strings, chats or token ids, but got a {type(inputs).__name__}. "
            "From a table, pass one column."
        )
    rows = inputs.tolist() if hasattr(inputs, "tolist") else list(inputs)
    if not rows:
        raise InterpError("There are no inputs.")
    return [rows] if all(isinstance(row, Mapping | Integral) for row in rows) else rows
