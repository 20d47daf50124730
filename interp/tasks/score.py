"""Exact log-probabilities of options, with each prompt computed once."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from interp.display import as_html
from interp.engine.engine import Engine
from interp.engine.memory import in_halves
from interp.engine.rows import Row
from interp.errors import InterpError, InterpWarning, at_row, listing
from interp.progress import progress_bar
from interp.tasks.logits import Logits, require_numbers
from interp.text.encoding import Encoded, Encoder

_ROWS_AT_ONCE = 1024


@dataclass(frozen=True, repr=False, eq=False)
class Scores:
    """How likely the model is to go on with each option.

    NaN is an option that an endpoint did not reveal, or a place beyond a row's own options.

    Attributes:
        logprobs: The sum of the log-probabilities of the option's tokens, in nats.
        mass: The probability that the model goes on with any of the options. If it is low, the model wants to say
            something else, and `probs` compares things that it would not say.
        options: Each row's options.
        sampled: The rows that an endpoint had to estimate by sampling.
    """

    logprobs: Float[Tensor, "row option"]
    mass: Float[Tensor, " row"]
    options: list[list[Any]]
    sampled: tuple[int, ...] = ()

    @property
    def probs(self) -> Float[Tensor, "row option"]:
        """The probabilities, renormalised over the row's options."""
        absent = self.logprobs.isnan()
        return self.logprobs.masked_fill(absent, -torch.inf).softmax(-1).masked_fill(absent, torch.nan)

    @property
    def choices(self) -> list[Any]:
        """Each row's likeliest option, or `None` if all are missing."""
        best = self.logprobs.nan_to_num(-torch.inf).argmax(-1).tolist()
        lost = self.logprobs.isnan().all(-1).tolist()
        return [None if none else own[index] for own, index, none in zip(self.options, best, lost, strict=True)]

    @property
    def table(self) -> pd.DataFrame:
        """One line for each `row` and `option`, with its `logprob`, its renormalised `prob` and the row's `mass`."""
        rows = zip(self.options, self.logprobs.tolist(), self.probs.tolist(), self.mass.tolist(), strict=True)
        lines = [(row, *each, mass) for row, (*own, mass) in enumerate(rows) for each in zip(*own, strict=False)]
        return pd.DataFrame(lines, columns=["row", "option", "logprob", "prob", "mass"])

    def __len__(self) -> int:
        return len(self.options)

    def _repr_html_(self) -> str:
        return as_html(self, self.table)

    def __repr__(self) -> str:
        return f"Scores({len(self):,} rows, options {listing(self.options[0], 5)}, mean mass {self.mass.mean():.2f})"


def score(
    engine: Engine,
    encoder: Encoder,
    encoded: Sequence[Encoded],
    options: Any,
    *,
    end: str,
    warn_below: float,
    progress: bool,
) -> Scores:
    """See `Model.score`."""
    choices = options_per_row(options, len(encoded))
    tokens = option_tokens(encoder, encoded, choices, end)
    rows = engine.rows(encoded, continued=[max(map(len, each)) > 1 for each in tokens])
    logprobs = torch.full((len(rows), max(map(len, choices))), torch.nan, dtype=torch.float32)
    order = sorted(range(len(rows)), key=lambda index: rows[index].sort_key)
    with (
        engine.backend.session(),
        progress_bar(sum(len(t) for ts in tokens for t in ts), "Scoring", "token", enabled=progress) as bar,
    ):
        for start in range(0, len(order), _ROWS_AT_ONCE):
            pairs = [
                (row, option) for row in order[start : start + _ROWS_AT_ONCE] for option in range(len(tokens[row]))
            ]
            sequences = [(encoded[row], rows[row], tokens[row][option]) for row, option in pairs]
            totals = torch.cat(in_halves(engine, sequences, lambda part: _sum_logprobs(engine, part, bar)))
            require_numbers(totals, [row for row, _ in pairs])
            logprobs[tuple(torch.tensor(pairs).T)] = totals

    probabilities = logprobs.exp().nan_to_num(0)
    nested = [(row, a, b) for row, each in enumerate(tokens) for a, b in _nested(each)]
    for index, _, longer in nested:
        probabilities[index, longer] = 0  # already counted in the option that it extends
    scores = Scores(logprobs, probabilities.sum(-1), choices)
    warn_of_doubts(scores, nested, warn_below)
    return scores


def option_tokens(
    encoder: Encoder, encoded: Sequence[Encoded], choices: Sequence[Sequence[Any]], end: str
) -> list[list[tuple[int, ...]]]:
    """The tokens that spell each option after its row."""
    tokens = []
    for index, (row, each) in enumerate(zip(encoded, choices, strict=True)):
        with at_row(index):
            tokens.append([encoder.continuation(row, option, end) for option in each])
            encoder.require_fits(len(row.ids) + max(map(len, tokens[-1])), "with its longest option it has")
            if len(set(tokens[-1])) < len(each):
                raise InterpError(f"two of the options {listing(each)} are the same tokens.")
    return tokens


def _sum_logprobs(
    engine: Engine, sequences: Sequence[tuple[Encoded, Row, tuple[int, ...]]], bar: Any
) -> Float[Tensor, " sequence"]:
    """An option's last token is never fed to the model, so one-token options cost nothing beyond the prompt."""
    rows = [row.extended(option[:-1]) for _, row, option in sequences]
    positions = [len(row) - 1 + np.arange(len(option)) for _, row, option in sequences]
    engine.usage.tokens_given += sum(map(len, rows))
    dialogues = {id(e.dialogue): index for index, (e, _, _) in enumerate(sequences) if e.dialogue is not None}
    cached = bool(dialogues) and engine.tree_verdict(max(map(len, rows))).passed
    logits = Logits(
        engine, rows, positions, {index: len(sequences[index][1]) for index in dialogues.values() if cached}
    )

    targets = torch.tensor([token for _, _, option in sequences for token in option])
    owners = torch.repeat_interleave(torch.tensor([len(at) for at in positions]))
    totals = torch.zeros(len(rows), dtype=torch.float64)
    for here, which, values in logits:
        picked = values[which, targets[here].to(which.device)] - values.logsumexp(-1)[which]
        totals.index_add_(0, owners[here], picked.cpu().double())
        bar.update(len(here))
    for index, past in logits.pasts.items():
        sequences[index][0].remember(past)
    return totals.float()


def options_per_row(options: Any, rows: int) -> list[list[Any]]:
    """Options are strings, or lists of token ids."""

    def is_option(item: Any) -> bool:
        return isinstance(item, str) or (
            isinstance(item, list | tuple) and all(isinstance(t, int | np.integer) for t in item)
        )

    listed = options.tolist() if hasattr(options, "tolist") else options
    if isinstance(listed, list | tuple) and listed:
        if all(map(is_option, listed)):
            return [list(listed)] * rows
        if all(isinstance(each, list | tuple) and each and all(map(is_option, each)) for each in listed):
            if len(listed) != rows:
                raise InterpError(f"There are {len(listed)} lists of options for {rows} rows.")
            return [list(each) for each in listed]
    raise InterpError(f"Expected a list of options, or one such list for each row, but got {options!r:.80}.")


def _nested(options: Sequence[tuple[int, ...]]) -> list[tuple[int, int]]:
    if len(set(map(len, options))) == 1:
        return []
    return [(a, b) for a, b in permutations(range(len(options)), 2) if options[b][: len(options[a])] == options[a]]


def warn_of_doubts(scores: Scores, nested: Sequence[tuple[int, int, int]], warn_below: float) -> None:
    if nested:
        row, shorter, longer = nested[0]
        a, b = scores.options[row][shorter], scores.options[row][longer]
        message = f"The option {a!r} begins {b!r}, so its probability includes that one's. Close both with end=."
        warnings.warn(message, InterpWarning, stacklevel=4)
    if low := int((scores.mass < warn_below).sum()):
        warnings.warn(
            f"In {low} of {len(scores)} rows the options hold under {warn_below:g} of the probability (least: "
            f"{scores.mass.min():.2g}, row {int(scores.mass.argmin())}). Check their spelling and leading space, "
            "or add a prefill; model.continuations shows what the model would say.",
            InterpWarning,
            stacklevel=4,
        )
