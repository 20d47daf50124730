"""The setting `massive`: whether a run leaves out the few tokens and rows that would decide its results."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from experiments.runs.config import Config
from experiments.runs.settings import annotations_of
from interp import InterpError

MASSIVE_FACT = "Massive activations"
"""The name of a report's fact that says what was left out. A result prints it too."""

MASSIVE_KEPT = "Massive tokens and rows are kept. A new run leaves them out, unless it is given --massive keep."
"""That fact, in a run that leaves nothing out."""


def settled(config: Config, begun: Mapping[str, Any] | None) -> Config:
    """The config with `massive` decided, if it has that setting: as the run was begun, and in a new one `skip`."""
    if annotations_of(type(config)).get("massive") != Literal["skip", "keep"] | None:
        return config
    asked = config.massive  # type: ignore[attr-defined]
    if begun is not None and "massive" not in begun and asked == "skip":
        raise InterpError("It keeps massive activations.")
    default = "skip" if begun is None else begun.get("massive") or "keep"
    return replace(config, massive=asked or default)  # type: ignore[call-arg]
