"""Configs: frozen dataclasses, filled from a preset, then a file, then flags."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, TypeVar, get_args, get_type_hints

import interp
from interp import InterpError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The settings of the model that change results. Where it runs is not among them, so a run can move."""

    PRESETS: ClassVar[Mapping[str, Mapping[str, Any]]] = {"quick": {}}

    model: str | None = None
    revision: str | None = None
    dtype: str | None = None

    def load_model(self, **placement: Any) -> interp.Model:
        """`placement` holds further arguments of `interp.load`, such as `device`."""
        return interp.load(self.model or DEFAULT_MODEL, revision=self.revision, dtype=self.dtype, **placement)


Config = TypeVar("Config", bound=ModelConfig)


def make_config(kind: type[Config], *, preset: str | None = None, file: str | None = None, **flags: Any) -> Config:
    """Flags that are `None` were not given. `file` is JSON or TOML, or the `config.json` of an earlier run."""
    if preset is not None and preset not in kind.PRESETS:
        raise InterpError(f"Unknown preset {preset!r}. Use one of {', '.join(kind.PRESETS)}.")
    settings = {**kind.PRESETS[preset or "quick"], **(_read(Path(file)) if file else {})}
    settings |= {name: value for name, value in flags.items() if value is not None}
    known = [field.name for field in fields(kind)]
    if unknown := sorted(set(settings) - set(known)):
        raise InterpError(f"Unknown setting {unknown[0]!r}. The settings are {', '.join(known)}.")
    hints = get_type_hints(kind)
    for name, value in settings.items():
        types = get_args(hints[name]) or (hints[name],)
        if type(value) not in types and not (type(value) is int and float in types):
            raise InterpError(f"The setting {name!r} must be {types[0].__name__}, but is {value!r:.60}.")
    return kind(**settings)


def _read(file: Path) -> dict[str, Any]:
    try:
        text = file.read_text(encoding="utf-8-sig")
        settings = tomllib.loads(text) if file.suffix == ".toml" else json.loads(text)
    except (OSError, ValueError, RecursionError) as error:
        raise InterpError(f"Cannot read the config file {file}: {error}") from None
    settings = settings.get("config", settings) if isinstance(settings, dict) else settings
    if not isinstance(settings, dict):
        raise InterpError(f"The config file {file} must hold an object of settings.")
    return settings
