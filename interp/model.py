"""The model that users hold."""

from collections.abc import Mapping, Sequence
from typing import Any, overload

import torch

from interp.activations import Activations
from interp.backends.base import Backend
from interp.engine.engine import Engine, Usage
from interp.engine.rows import Row
from interp.errors import InterpError
from interp.space import Layers, Space
from interp.storage.fingerprint import signature
from interp.storage.tensorfile import PathLike
from interp.tasks.capture import capture
from interp.text.encoding import Encoder, Inputs
from interp.text.selectors import Tokens, select


class Model:
    """A causal language model to read activations from. Make one with `interp.load` or `interp.wrap`.

    Layer N is the output of zero-based block N, before any final norm.

    Attributes:
        hf: The Hugging Face model, which is left as it was found between calls.
        tokenizer: Its tokenizer.
        name: The name or folder that it came from.
        revision: The commit on the Hugging Face Hub, where `interp.load` took it from there.
    """

    def __init__(self, backend: Backend, tokenizer: Any, *, batch_tokens: int | None, prefix_tree: bool) -> None:
        self.hf = backend.hf
        self.tokenizer = tokenizer
        self.name: str = self.hf.config.name_or_path or type(self.hf).__name__
        self.revision: str | None = None
        self._backend = backend
        self._engine = Engine(backend, batch_tokens=batch_tokens, prefix_tree=prefix_tree)
        self._encoder = Encoder(tokenizer, backend.anatomy.vocabulary, backend.anatomy.context)
        self._signature = signature(self.hf)

    @property
    def depth(self) -> int:
        """The number of layers."""
        return self._backend.anatomy.depth

    @property
    def width(self) -> int:
        """The size of the residual stream."""
        return self._backend.anatomy.width

    @property
    def context(self) -> int | None:
        """The most tokens that a row may have, if the model has a limit."""
        return self._backend.anatomy.context

    @property
    def device(self) -> torch.device:
        return self._backend.device

    @property
    def dtype(self) -> torch.dtype:
        return self._backend.dtype

    @property
    def space(self) -> Space:
        """The coordinates of its residual stream."""
        return Space(self.name, "resid_post", self._signature, self.hf.config.model_type, self._backend.frame)

    @property
    def usage(self) -> Usage:
        """Forward passes and tokens so far."""
        return self._engine.usage

    def path(self, length: int = 0) -> tuple[str, str]:
        """`"prefix tree"` or `"padded batches"`, for rows of up to `length` tokens, and the reason."""
        with self._backend.session():
            verdict = self._engine.tree_verdict(length)
        return "prefix tree" if verdict.passed else "padded batches", verdict.reason

    def encode(self, inputs: Inputs, *, template: Mapping[str, Any] | None = None) -> list[list[int]]:
        """The token ids that the model would see for each input."""
        return [row.ids.tolist() for row in self._encoder.encode(inputs, template)]

    @overload
    def capture(
        self, inputs: Inputs, layers: Layers = ..., site: str = ..., *args: Any, **kwargs: Any
    ) -> Activations: ...

    @overload
    def capture(
        self, inputs: Inputs, layers: Layers = ..., *, site: Sequence[str], **kwargs: Any
    ) -> dict[str, Activations]: ...

    def capture(  # type: ignore[misc]
        self,
        inputs: Inputs,
        layers: Layers = "all",
        site: str | Sequence[str] = "resid_post",
        tokens: Tokens = "all",
        pool: str | None = "last",
        store: PathLike | None = None,
        *,
        template: Mapping[str, Any] | None = None,
        progress: bool = True,
    ) -> Activations | dict[str, Activations]:
        """Read activations. Each row's values equal those of a plain forward pass over that row alone.

        Args:
            inputs: Strings (no template is applied), chats or lists of token ids. A chat that does not end with the
                assistant's turn gets the template's generation prompt.
            layers: `"all"`, a layer, a slice or a list. The pass stops after the deepest.
            site: `resid_pre`, `attn_out`, `mlp_out`, `resid_post` or a module path. A list of sites is read in one
                pass, and gives a dict.
            tokens: `"all"`, positions, a selector such as `interp.role("assistant")`, or one selector for each row.
            pool: The `"last"` selected token, their `"mean"`, or `None` to keep each of them.
            store: A folder. Rows that it holds are not computed again, and values stay on disk until used.
            template: Options for the chat template, such as `{"add_generation_prompt": False}`.
            progress: Show a bar on long work.
        """
        names = [site] if isinstance(site, str) else list(site)
        located = [self._backend.anatomy.locate(name, layers) for name in names]
        if not located or len(dict(located)) < len(located):
            raise InterpError(f"Name each site once, and choose its layers with `layers`; got {names}.")
        encoded = self._encoder.encode(inputs, template)
        rows = [Row.plain(row.ids) for row in encoded]
        selected = select(tokens, encoded)
        found = capture(
            self._engine, encoded, rows, selected, dict(located), self.space, pool=pool, store=store, progress=progress
        )
        by_name = dict(zip(names, found.values(), strict=True))
        return by_name[site] if isinstance(site, str) else by_name

    def __repr__(self) -> str:
        dtype = str(self.dtype).removeprefix("torch.")
        return f"Model({self.name}, {self.depth} layers, width {self.width}, {dtype} on {self.device})"
