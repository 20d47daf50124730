"""Three ways to feed a batch one token at a time. All give the same logits; they differ in what they need."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.engine.cache import Lanes
from interp.engine.engine import Engine
from interp.engine.masks import attention_mask
from interp.engine.rows import Past, Row
from interp.engine.runner import Step
from interp.tasks.logits import Logits
from interp.tasks.reading import Reader

Sites = Mapping[str, Sequence[int]]


class Decoder(ABC):
    """A batch of lanes. It starts with one for each prompt; `keep` repeats and drops them.

    Attributes:
        logits: Of each lane's next token.
        pasts: The state of each prompt, where the decoder can hand it out.
    """

    logits: Float[Tensor, "lane vocabulary"]

    def __init__(self, engine: Engine, prompts: Sequence[Row], room: int) -> None:
        self._engine, self._prompts, self._room = engine, prompts, room
        self._owners = np.arange(len(prompts))
        self._tokens = np.empty((len(prompts), 0), dtype=np.int64)
        self.pasts: dict[int, Past] = {}
        self.logits = self._prefill()

    def keep(self, lanes: Int[np.ndarray, " lane"]) -> None:
        """Make lane `i` what lane `lanes[i]` was."""
        self._owners, self._tokens, self.logits = self._owners[lanes], self._tokens[lanes], self.logits[lanes]

    def feed(self, tokens: Int[np.ndarray, " lane"], sites: Sites) -> dict[str, Float[Tensor, "layer lane d"]]:
        """Append a token to each lane, and return its activations at `sites`."""
        self._tokens = np.column_stack([self._tokens, tokens])
        self.logits, reader = self._advance(sites)
        return {site: reader.values(site) for site in sites}

    def past(self, lane: int) -> Past | None:
        """The state of a lane, for a dialogue to go on from."""
        return None

    @abstractmethod
    def _prefill(self) -> Float[Tensor, "lane vocabulary"]: ...

    @abstractmethod
    def _advance(self, sites: Sites) -> tuple[Float[Tensor, "lane vocabulary"], Reader]: ...

    def _run_last_tokens(self, options: dict[str, Any], sites: Sites) -> tuple[Any, Reader]:
        lanes = np.arange(len(self._owners))
        ids = torch.from_numpy(self._tokens[:, -1:].copy()).to(self._engine.backend.device)
        doses = np.stack([self._prompts[owner].doses[-1] for owner in self._owners.tolist()])
        step, reader = Step(ids, doses, options, node_slots=lanes), Reader(sites, lanes, lanes)
        output = self._engine.run(step, reader.reads(step), torch.from_numpy(lanes))
        reader.keep(output.reads)
        return output, reader


class TreeDecoder(Decoder):
    """Prompts are prefilled on the prefix tree, and each lane's keys and values grow in place."""

    _cache: Lanes | None = None

    def keep(self, lanes: Int[np.ndarray, " lane"]) -> None:
        super().keep(lanes)
        if self._cache is not None:
            self._cache.keep(lanes)

    def past(self, lane: int) -> Past | None:
        prompt = self.pasts[int(self._owners[lane])]
        if self._cache is None:
            return prompt
        slots = np.r_[: len(prompt.names), self._longest : self._cache.get_seq_length()]
        names = self._prompts[self._owners[lane]].extended(self._tokens[lane].tolist()).names
        return Past(names, self._cache.take(lane, slots), prompt.weights)

    def _prefill(self) -> Float[Tensor, "lane vocabulary"]:
        ends = [np.array([len(prompt) - 1]) for prompt in self._prompts]
        logits = Logits(self._engine, self._prompts, ends, dict(enumerate(map(len, self._prompts))))
        parts = [(here, values[which]) for here, which, values in logits]
        self.pasts = logits.pasts
        return torch.cat([values for _, values in parts])[np.concatenate([here for here, _ in parts]).argsort()]

    def _advance(self, sites: Sites) -> tuple[Float[Tensor, "lane vocabulary"], Reader]:
        backend = self._engine.backend
        lengths = [len(self._prompts[owner]) for owner in self._owners.tolist()]
        if self._cache is None:  # made only now, once `keep` has said how many lanes each prompt has
            self._cache = Lanes([self.pasts[owner].states for owner in self._owners.tolist()], lengths, self._room)
            self._longest = max(lengths)
        slot = torch.arange(self._cache.get_seq_length() + 1, device=backend.device)
        length = torch.tensor(lengths, device=backend.device)[:, None]
        generated = slot >= self._longest
        depth = torch.where(generated, slot - self._longest + length, slot)
        mask = attention_mask((generated | (slot < length))[:, None], depth, backend.anatomy, backend.dtype)
        options = {
            "position_ids": depth[:, -1:],
            "attention_mask": mask,
            backend.cache_name: self._cache,
            "use_cache": True,
        }
        output, reader = self._run_last_tokens(options, sites)
        self._cache.advance(1)
        return output.logits.float(), reader


class StockDecoder(Decoder):
    """The model's own cache, with prompts padded on the left, for recurrent layers and ALiBi."""

    _cache: Any
    _mask: Int[Tensor, "lane slot"]

    def keep(self, lanes: Int[np.ndarray, " lane"]) -> None:
        super().keep(lanes)
        self._cache.reorder_cache(torch.from_numpy(lanes).to(self._mask.device))
        self._mask = self._mask[lanes]

    def _prefill(self) -> Float[Tensor, "lane vocabulary"]:
        backend = self._engine.backend
        self._attends = any("Attention" in type(module).__name__ for module in backend.hf.modules())
        width = max(map(len, self._prompts))
        places = [np.arange(len(prompt) - width, len(prompt)) for prompt in self._prompts]
        ids = np.stack([prompt.ids[at.clip(0)] for prompt, at in zip(self._prompts, places, strict=True)])
        doses = np.concatenate([prompt.doses[at.clip(0)] for prompt, at in zip(self._prompts, places, strict=True)])
        self._mask = torch.from_numpy(np.stack(places) >= 0).long().to(backend.device)
        step = Step(torch.from_numpy(ids).to(backend.device), doses, self._options(width))
        output = self._engine.run(step, logits_at=torch.arange(1, len(ids) + 1) * width - 1)
        assert output.logits is not None
        self._cache = output.cache
        return output.logits.float()

    def _advance(self, sites: Sites) -> tuple[Float[Tensor, "lane vocabulary"], Reader]:
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        options = self._options(1) if self._attends else {"use_cache": True}  # if not, the padding is behind it
        output, reader = self._run_last_tokens(options | {self._engine.backend.cache_name: self._cache}, sites)
        self._cache = output.cache
        return output.logits.float(), reader

    def _options(self, new: int) -> dict[str, Any]:
        positions = {"position_ids": (self._mask.cumsum(1) - 1).clamp_min(0)[:, -new:]}
        return {
            "attention_mask": self._mask,
            "use_cache": True,
            **(positions if "position_ids" in self._engine.backend.accepts else {}),
        }


class UncachedDecoder(Decoder):
    """Computes every lane whole for each token. Slow, and exact for any model."""

    def _prefill(self) -> Float[Tensor, "lane vocabulary"]:
        return self._advance({})[0]

    def _advance(self, sites: Sites) -> tuple[Float[Tensor, "lane vocabulary"], Reader]:
        rows = [
            self._prompts[owner].extended(new)
            for owner, new in zip(self._owners.tolist(), self._tokens.tolist(), strict=True)
        ]
        job = self._engine.prepare(rows)
        ends = job.last_nodes
        reader = Reader(sites, ends, np.arange(len(rows)))
        logits: dict[int, Tensor] = {}
        for step in job.steps:
            here = step.computes(ends)
            slots = step.slots(ends[here])
            output = self._engine.run(step, reader.reads(step), slots if len(here) else slots.new_zeros(1))
            assert output.logits is not None
            reader.keep(output.reads)
            logits |= dict(zip(here.tolist(), output.logits, strict=False))
        return torch.stack([logits[lane] for lane in range(len(rows))]).float(), reader
