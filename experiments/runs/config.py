"""Configs: frozen dataclasses that hold all that decides a run's results."""

import copy
import datetime
import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, NotRequired, Self, TypedDict, TypeVar

from pydantic import Field, PositiveInt

import interp
from experiments.runs.settings import PYDANTIC, Incidental, Mark, Seed, annotations_of, settings_with, validated
from interp import InterpError, checked
from interp.kit import WrongArgument

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_DATE = interp.DEFAULT_DATE.isoformat()

_ENDPOINT = re.compile(r"(?P<name>.+?)@(?P<url>https?://.*?)(?:#(?P<key_variable>[A-Z_][A-Z0-9_]*))?")

Speaker = interp.Model | interp.Endpoint
"""Whatever can `generate` and `score`."""


@checked
@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The settings of the model that change results. Where it runs is not among them, so a run can move.

    Each setting, those of a subclass too, is checked against its annotation, which may have pydantic's limits.

    Attributes:
        PRESETS: Settings by a name for `--preset`. `quick` is the default.
        model: A Hugging Face name or a folder. By default, SmolLM2-135M-Instruct.
        revision: A branch, tag or commit of the model.
        dtype: `float32`, `bfloat16` or `float16`. By default it depends on the device.
        date: The day that a local model's chat template takes for today, such as `2025-03-31`.
    """

    __pydantic_config__ = PYDANTIC

    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {"quick": {}}

    model: str | None = None
    revision: str | None = None
    dtype: str | None = None
    date: str = DEFAULT_DATE

    def __post_init__(self) -> None:
        for name, annotation in annotations_of(type(self)).items():
            object.__setattr__(self, name, validated(name, getattr(self, name), annotation))
        for role in settings_with(Mark.ROLE, type(self)):
            if not isinstance(getattr(self, role), str | None):
                raise InterpError(f"The role {role!r} must name one model. Give each model a setting of its own.")
        for model in (self.model, studied_locally(self), *self.roles.values()):
            split_endpoint(model)  # refuses an address with a secret in it, before that can be written

    @property
    def roles(self) -> dict[str, str | None]:
        """The model that each `Role` setting names."""
        return {role: getattr(self, role) for role in settings_with(Mark.ROLE, type(self))}

    @property
    def day(self) -> datetime.date:
        """The setting `date`, as a date."""
        try:
            return datetime.date.fromisoformat(self.date)
        except ValueError:
            raise InterpError(f"The setting 'date' must be written as in '2025-03-31', but is {self.date!r}.") from None

    def load_model(self, **placement: Any) -> interp.Model:
        """Load the local model. `placement` holds further arguments of `interp.load`, such as `device`."""
        if split_endpoint(self.model):
            raise InterpError(interp.Endpoint.NO_ACTIVATIONS)
        day = self.day  # a wrong one fails before the model loads
        model = interp.load(self.model or DEFAULT_MODEL, revision=self.revision, dtype=self.dtype, **placement)
        model.date = day
        return model

    def played_by(self, model: Speaker | None) -> Self:
        """These settings, naming a model that is already loaded, if one is given; with its date, if they set none."""
        if model is None:
            return self
        if isinstance(model, interp.Endpoint):
            return replace(self, model=f"{model.name}@{model.url}")
        if model.date and self.date == DEFAULT_DATE:
            return replace(self, model=model.name, date=model.date.isoformat())
        return replace(self, model=model.name)

    def settled(self, begun: Mapping[str, Any] | None) -> Self:
        """These settings, with those that were left open decided. Override it when a default changes.

        Args:
            begun: The settings of the run that is being resumed, or `None` for a new run.
        """
        return self

    def require_within(self, **limits: tuple[float, float]) -> None:
        """Each named setting must lie from its first limit to its second."""
        for name, (low, high) in limits.items():
            validated(name, getattr(self, name), Annotated[float, Field(ge=low, le=high)])

    def require_among(self, **allowed: Sequence[str]) -> None:
        """Each named setting must be one of these; or, if it is a tuple, one or more different ones."""
        for name, choices in allowed.items():
            value = getattr(self, name)
            chosen = value if isinstance(value, tuple) else (value,)
            has_repeats = len(set(chosen)) < len(chosen)
            if not chosen or has_repeats or not set(chosen) <= set(choices):
                raise InterpError(f"The setting {name!r} must be among {', '.join(choices)}, but is {value!r}.")


@checked
@dataclass(frozen=True, kw_only=True)
class TableConfig(ModelConfig):
    """The settings of a command that reads the user's tables. They hold for each of its text files.

    Attributes:
        encoding: Such as `cp1250`. By default it is detected.
        delimiter: One character, `tab`, or `none` for a single column. By default it is detected.
    """

    encoding: Incidental = None
    delimiter: Incidental = None


@checked
@dataclass(frozen=True, kw_only=True)
class ExperimentConfig(TableConfig):
    """The base of an experiment's config. Here `model`, like any `Role`, can be an endpoint, written `NAME@URL`.

    Attributes:
        reader: The local model whose activations are read, if `model` is an endpoint.
        seed: Seeds all that is drawn at random.
        resamples: Of the bootstrap behind each interval.
        batch: Items of work between two saves.
        prompts: Replacements for the fields of the experiment's `Wording`.
        organism: In place of `model`, a tiny one that is trained so that the right verdict is known.
        planted: What is true of the organism. It is filled in for the report.
    """

    reader: str | None = None
    seed: Seed = 0
    resamples: Annotated[int, Field(ge=20)] = 1000
    batch: PositiveInt = 16
    prompts: dict[str, str] = field(default_factory=dict)
    organism: str | None = None
    planted: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reader and not split_endpoint(self.model):
            raise InterpError("--reader is for a --model on an endpoint. A local model reads its own activations.")


Config = TypeVar("Config", bound=ModelConfig)


def require_well_formed(kind: type) -> None:
    """Refuse a config's class that Python accepts, but whose settings would not do what they seem to."""
    if not issubclass(kind, ModelConfig) or "__dataclass_fields__" not in vars(kind):
        raise WrongArgument(
            f"{kind.__name__} must extend runs.ExperimentConfig, "
            "and be decorated with @dataclass(frozen=True, kw_only=True)."
        )
    for name in annotations_of(kind):
        if name in vars(ModelConfig) and name not in annotations_of(ModelConfig):
            raise InterpError(f"The setting {name!r} would hide runs.ModelConfig.{name}. Rename it.")
        if name in vars(kind) and name not in inspect.get_annotations(kind):
            raise InterpError(
                f"{kind.__name__}.{name} has no annotation, so its value would be ignored. Write `{name}: TYPE = ...`."
            )


class Address(TypedDict):
    """Arguments of `interp.Endpoint`."""

    name: str
    url: str
    key_variable: NotRequired[str]


@checked
def split_endpoint(name: str | None) -> Address | None:
    """The arguments of `interp.Endpoint` in `NAME@URL`, or `None` for a local model.

    `NAME@URL#VARIABLE` also names the environment variable that holds the key.
    """
    match = _ENDPOINT.fullmatch(name or "")
    if match is None:
        return None
    interp.Endpoint.require_plain(match["url"])
    address = Address(name=match["name"], url=match["url"])
    if match["key_variable"]:
        address["key_variable"] = match["key_variable"]
    return address


def studied_locally(config: ModelConfig) -> str | None:
    """The name of the model whose activations are read."""
    reader = config.reader if isinstance(config, ExperimentConfig) else None
    return reader or config.model


def on_its_date(model: Speaker | None, config: ModelConfig) -> Speaker | None:
    """A model that is already loaded, on the config's date. The user's own object keeps its date."""
    day = config.day
    if not isinstance(model, interp.Model) or model.date == day:
        return model
    twin = copy.copy(model)
    twin.date = day
    return twin
