"""Leave out massive tokens and rows, and say which."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from jaxtyping import Bool

import interp
import probes
from experiments.layer_sweep.capturing import Reading
from experiments.layer_sweep.config import Config
from experiments.layer_sweep.inputs import as_words
from experiments.runs.display import MASSIVE_KEPT, excerpt
from interp import InterpError

_ROWS_NAMED = 3


@dataclass(frozen=True)
class LeftOut:
    """What was left out as massive.

    Attributes:
        tokens: How many tokens.
        rows: Which rows, counted from 0.
        account: The same in words.
    """

    tokens: int
    rows: list[int]
    account: str

    def as_summary(self) -> dict[str, object]:
        """What `summary.json` holds of it."""
        return {"tokens": self.tokens, "rows": self.rows}


@dataclass(frozen=True)
class Screened:
    """The rows to sweep.

    Attributes:
        acts: Their activations.
        records: All the run's records, those of the rows left out too.
        kept: Which of the records they are.
        left_out: What is not among them.
    """

    acts: interp.Activations
    records: interp.Table
    kept: Bool[np.ndarray, " record"]
    left_out: LeftOut

    def column(self, name: str) -> list[Any]:
        """Their cells in one column of the records."""
        return list(compress(self.records.column(name), self.kept))

    @property
    def texts(self) -> list[str]:
        """Their texts. Activations that were made from arrays do not know them, but the records do."""
        return list(self.acts.texts or map(as_words, self.column("text")))

    @property
    def groups(self) -> list[str] | None:
        """Their groups, if the table had any."""
        if "group" not in self.records.columns:
            return None
        return list(compress(self.records.groups("group"), self.kept))


def screen(acts: interp.Activations, records: interp.Table, config: Config, reading: Reading | None) -> Screened:
    """Drop massive tokens, pool the rest if one fixed pooling is asked for, and drop massive rows."""
    skips = config.massive == "skip"
    massive_tokens = None if reading is None else reading.get("massive_tokens")
    if acts.ragged and skips and config.pool != "last":
        all_tokens = acts.counts.sum()
        acts = interp.without_massive_tokens(acts)
        massive_tokens = int(all_tokens - acts.counts.sum())
    if acts.ragged and config.pool in ("last", "mean"):
        acts = acts.pool(config.pool)

    kept = interp.ordinary_rows(acts) if skips else np.ones(len(acts), dtype=bool)
    massive_rows = np.flatnonzero(~kept).tolist()

    sentences = []
    if massive_tokens is not None:
        sentences.append(tokens_account(massive_tokens))
    elif skips and reading is not None and reading["pool"] == "mean":
        sentences.append("The means were captured with every token. To leave out massive ones, name a --model.")
    sentences.append(_rows_account(records, massive_rows) if skips else MASSIVE_KEPT)
    left_out = LeftOut(massive_tokens or 0, massive_rows, " ".join(sentences))

    if not massive_rows:
        return Screened(acts, records, kept, left_out)
    screened = Screened(acts[kept], records, kept, left_out)
    _require_enough(screened, config)
    return screened


def tokens_account(count: int) -> str:
    """A sentence on the massive tokens that were left out."""
    if not count:
        return "No token is massive."
    return (
        f"Left out {count:,} massive tokens, each over 8 times as long as its row's median; --massive keep keeps them."
    )


def _rows_account(records: interp.Table, massive_rows: list[int]) -> str:
    if not massive_rows:
        return "No row is massive."
    places = records.column("place")
    texts = records.column("text")
    named = [f"{places[row]} ({excerpt(str(texts[row]), 45)!r})" for row in massive_rows[:_ROWS_NAMED]]
    if len(massive_rows) > _ROWS_NAMED:
        named.append("and the others that summary.json lists")
    return (
        f"Left out {len(massive_rows):,} of {len(records):,} rows as massive, "
        f"over 8 times as long as the median row's vector: {', '.join(named)}. --massive keep keeps them."
    )


def _require_enough(rows: Screened, config: Config) -> None:
    """The whole table could be probed, but what is left of it may not."""
    labels = rows.column("label")
    try:
        probes.check_labels(labels, rows.groups, texts=rows.acts.texts, folds=config.folds, task=config.task)
    except InterpError as error:
        raise InterpError(f"{rows.left_out.account} Too few are left: {error.problem}") from None
    if config.confound and len(set(rows.column("confound"))) == 1:
        raise InterpError(
            f"{rows.left_out.account} The confound {config.confound!r} is the same in every row that is left, "
            "so there is nothing to audit."
        )
