"""The types of a config's settings. pydantic checks each value against its annotation."""

import datetime
import json
import os
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import MISSING, asdict, fields, is_dataclass
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Protocol, get_args, get_origin, get_type_hints, runtime_checkable

import numpy as np
import pandas as pd
import pydantic

import interp
from interp import InterpError

PYDANTIC = pydantic.ConfigDict(arbitrary_types_allowed=True, use_attribute_docstrings=True, extra="forbid")


class Mark(Enum):
    """What a setting's annotation can tell the run about it."""

    TABLE = auto()
    ROLE = auto()
    INCIDENTAL = auto()


@runtime_checkable
class _Dataset(Protocol):
    @property
    def column_names(self) -> object: ...


_AS_A_FLAG = pydantic.WithJsonSchema({"type": "string"})

Data = Annotated[str | Path | pd.DataFrame | interp.Table | _Dataset, Mark.TABLE, _AS_A_FLAG]
"""A setting that names a table. In Python it also takes a pandas frame or a Hugging Face data set, which is then
kept in the run folder. The file may move between two calls."""

Role = Annotated[str | None, Mark.ROLE]
"""A setting that names a model: a Hugging Face name, a folder or `NAME@URL`. `None` is the model under study."""

Incidental = Annotated[str | None, Mark.INCIDENTAL]
"""A setting that changes no result, such as a scratch folder. It may differ when a run resumes."""

Seed = Annotated[int, pydantic.Field(ge=0, le=2**32 - 1)]
"""A setting that seeds NumPy, PyTorch and scikit-learn alike."""


def annotations_of(kind: type) -> dict[str, Any]:
    """The annotation of each of a config's settings."""
    hints = get_type_hints(kind, include_extras=True)
    return {setting.name: hints[setting.name] for setting in fields(kind)}


def settings_with(mark: Mark, kind: type) -> list[str]:
    """The names of a config's settings that bear the mark."""
    return [name for name, annotation in annotations_of(kind).items() if _bears(annotation, mark)]


def defaults_of(kind: type) -> dict[str, Any]:
    """The default of each of a config's settings that has one."""
    defaults = {}
    for setting in fields(kind):
        if setting.default is not MISSING:
            defaults[setting.name] = setting.default
        elif setting.default_factory is not MISSING:
            defaults[setting.name] = setting.default_factory()
    return defaults


def as_stored(name: str, value: object) -> Any:
    """A setting's value as `config.json` holds it."""
    try:
        return json.loads(_as_json(value))
    except (TypeError, ValueError) as error:
        raise InterpError(f"The setting {name!r} cannot be kept in config.json: {error}.") from None


def validated(name: str, value: object, annotation: Any, *, strict: bool = False) -> Any:
    """The value as its annotation's type. With `strict`, text is no number, and a number is no truth value."""
    if _is_a_tuple(annotation):
        is_several = isinstance(value, Sequence) and not isinstance(value, str)
        value = tuple(value) if is_several else (value,)  # type: ignore[arg-type]
    elif isinstance(value, list) and any(map(_is_a_tuple, get_args(annotation))):
        value = tuple(value)  # JSON has no tuples
    try:
        return _converted(value, annotation, strict=strict)
    except pydantic.ValidationError as error:
        demand = error.errors()[0]["msg"].replace("a valid ", "")
        demand = demand.replace("Input should be", "must be") if demand.startswith("Input") else f"is wrong ({demand})"
        raise InterpError(f"The setting {name!r} {demand}, but is {value!r:.60}.") from None


def _converted(value: object, annotation: Any, *, strict: bool) -> Any:
    adapter = _adapter(annotation)
    try:
        return adapter.validate_python((value,), strict=strict)[0]
    except pydantic.ValidationError:
        if strict:  # a flag or a file can give a path, an Enum or a dataclass only in its JSON form
            with suppress(TypeError):
                return adapter.validate_json(json.dumps([value], default=_as_plain), strict=True)[0]
        raise


@cache
def _adapter(annotation: Any) -> pydantic.TypeAdapter:
    """For the value in a tuple of one, since pydantic takes no options for a bare dataclass."""
    return pydantic.TypeAdapter(tuple[annotation], config=PYDANTIC)


def _as_json(value: object) -> str:
    return json.dumps(value, allow_nan=False, default=_as_plain)


def _as_plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, Set):
        return sorted(value, key=_as_json)  # a set's own order differs between processes
    if isinstance(value, pydantic.BaseModel):
        return dict(value)
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"a {type(value).__name__} is not JSON")


def _bears(annotation: object, mark: Mark) -> bool:
    return annotation is mark or any(_bears(part, mark) for part in get_args(annotation))


def _is_a_tuple(annotation: object) -> bool:
    if get_origin(annotation) is Annotated:
        return _is_a_tuple(get_args(annotation)[0])
    return get_origin(annotation) is tuple
