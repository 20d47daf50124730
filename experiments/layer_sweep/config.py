"""The settings of `interp capture` and `interp sweep`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, TypedDict

from pydantic import Field, PositiveInt

import interp
from experiments.runs import Data, Seed, TableConfig
from interp import InterpError, checked

_ONE_LAYER = re.compile(r"-?\d{1,4}")
_LAYER_RANGE = re.compile(r"(?P<first>\d{1,4})-(?P<last>\d{1,4})")
_POSITION = re.compile(r"-?\d+")
_POSITION_RANGE = re.compile(r"(?P<start>-?\d+)?:(?P<stop>-?\d+)?")


class CaptureOptions(TypedDict):
    """Arguments of `Model.capture`."""

    layers: str | list[int]
    site: str
    tokens: interp.Tokens
    pool: str | None


@checked
@dataclass(frozen=True, kw_only=True)
class CaptureConfig(TableConfig):
    """What to read from which texts.

    Attributes:
        POOLINGS: What `pool` may be.
        data: A table. Without one, the built-in true/false statements.
        text: Its text column, if that has an unusual name.
        chat: Put each text in a user turn of the model's chat template.
        layers: `all`, or layers and ranges such as `0,4,10-20`.
        site: Where in each layer to read: any site that `model.capture` takes.
        tokens: `all`, `last`, `prompt`, `response`, `role:NAME`, `span:TEXT`, a position, or `START:STOP`.
        pool: `last`, `mean`, or `none` to keep every selected token.
        massive: `skip` or `keep` massive tokens in a mean, and rows in a sweep. By default a new run skips them.
    """

    data: Data | None = None
    text: str | None = None
    chat: bool = False
    layers: str = "all"
    site: str = "resid_post"
    tokens: str = "all"
    pool: str = "last"
    massive: Literal["skip", "keep"] | None = None

    POOLINGS: ClassVar[tuple[str, ...]] = ("last", "mean", "none")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not set(self.pool.split(",")) <= set(self.POOLINGS):
            raise InterpError(f"Unknown pooling {self.pool!r}. Choose among {', '.join(self.POOLINGS)}.")

    def capture_options(self) -> CaptureOptions:
        """The arguments of `Model.capture`. Any pooling but `last` or `mean` needs every token kept."""
        return CaptureOptions(
            layers=_parse_layers(self.layers),
            site=self.site,
            tokens=_parse_tokens(self.tokens),
            pool=self.pool if self.pool in ("last", "mean") else None,
        )


@checked
@dataclass(frozen=True, kw_only=True)
class Config(CaptureConfig):
    """A layer sweep.

    Attributes:
        label: The label column, if that has an unusual name.
        verbatim_labels: Take each label, and each value of the confound, as a class just as it is written.
        task: `classification`, `regression` or `auto`; see `probes.LinearProbe`.
        confound: A column with two values that the probe may be following instead of the label.
        pool: One pooling, or several to compare, such as `last,mean,attention,covariance`.
        group: A column whose equal values mark rows that are not independent. By default `group`, if there is one.
        records: The `records.jsonl` of an earlier run, in place of `data`. Unless a model is named, the activations
            beside it are used.
        seed: Seeds the folds, the shuffles and the resamples.
        folds: Of the cross-validation.
        shuffles: How many times the labels are shuffled, for that baseline.
        resamples: Of the bootstrap behind each interval.
    """

    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {"quick": {}, "paper": {"shuffles": 20, "resamples": 10_000}}

    POOLINGS: ClassVar[tuple[str, ...]] = ("last", "mean", "attention", "covariance", "multimax", "rolling")

    label: str | None = None
    verbatim_labels: bool = False
    task: str = "auto"
    confound: str | None = None
    group: str | None = None
    records: Data | None = None
    seed: Seed = 0
    folds: Annotated[int, Field(ge=3)] = 5
    shuffles: PositiveInt = 5
    resamples: Annotated[int, Field(ge=20)] = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.data is not None and self.records is not None:
            raise InterpError("Give a data file or --records, not both.")


def _parse_layers(text: str) -> str | list[int]:
    if text == "all":
        return text
    layers: list[int] = []
    for part in map(str.strip, text.split(",")):
        ends = _LAYER_RANGE.fullmatch(part)
        if _ONE_LAYER.fullmatch(part):
            layers.append(int(part))
        elif ends and int(ends["first"]) <= int(ends["last"]):
            layers.extend(range(int(ends["first"]), int(ends["last"]) + 1))
        else:
            raise InterpError(f"Cannot read the layers {text!r}. Write all, or layers and ranges such as 0,4,10-20.")
    return layers


def _parse_tokens(text: str) -> interp.Tokens:
    if text in ("all", "last", "prompt", "response"):
        return text
    kind, _, argument = text.partition(":")
    if kind == "role" and argument:
        return interp.role(argument)
    if kind == "span" and argument:
        return interp.span(argument)
    if _POSITION.fullmatch(text):
        return int(text)
    if ends := _POSITION_RANGE.fullmatch(text):
        start = int(ends["start"]) if ends["start"] else None
        stop = int(ends["stop"]) if ends["stop"] else None
        return slice(start, stop)
    raise InterpError(
        f"Cannot read the tokens {text!r}. Write all, last, prompt, response, role:NAME, span:TEXT, "
        "a position, or START:STOP."
    )
