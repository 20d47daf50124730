"""A config from a preset, then a file, then flags."""

import datetime
import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import interp
from experiments.runs.config import Config, ModelConfig
from experiments.runs.settings import annotations_of, as_stored, defaults_of, validated
from interp import InterpError, checked


@checked
def make_config(
    kind: type[Config], /, *, preset: str | None = None, file: str | os.PathLike[str] | None = None, **flags: Any
) -> Config:
    """A config as a command makes it. Each source overrides those before it.

    Args:
        kind: The config's class.
        preset: A name among its `PRESETS`.
        file: Settings in JSON or TOML, or the `config.json` of an earlier run.
        **flags: Settings. One that is `None` or `()` counts as not given.
    """
    if preset is not None and preset not in kind.PRESETS:
        raise InterpError(f"Unknown preset {preset!r}. Use one of {', '.join(kind.PRESETS)}.")
    settings = dict(kind.PRESETS.get(preset or "quick", {}))
    if file:
        settings |= _read(Path(file))
    settings |= {name: value for name, value in flags.items() if _is_given(value)}
    return config_from(kind, settings)


def config_from(kind: type[Config], settings: Mapping[str, Any]) -> Config:
    """Strictly, since `folds = "5"` or `chat = 1` in a file is more likely a slip than meant."""
    annotations = annotations_of(kind)
    typed = {}
    for name, value in settings.items():
        if name not in annotations:
            raise InterpError(f"Unknown setting {name!r}. The settings are {', '.join(annotations)}.")
        typed[name] = validated(name, value, annotations[name], strict=True)
    defaults = defaults_of(kind)
    for name in annotations:
        if name not in typed and name not in defaults:
            raise InterpError(f"The setting {name!r} has no default, so it must be given.")
    return kind(**typed)


def settings_of(config: ModelConfig) -> dict[str, Any]:
    """What `config_from` makes the config from again."""
    settings = {}
    for name, annotation in annotations_of(type(config)).items():
        settings[name] = as_stored(name, getattr(config, name))
        validated(name, settings[name], annotation, strict=True)  # or it would fail only once all is collected
    return settings


def _is_given(flag: object) -> bool:
    is_empty = isinstance(flag, tuple) and not flag
    return flag is not None and not is_empty


def _read(file: Path) -> dict[str, Any]:
    if file.suffix in (".yaml", ".yml"):
        raise InterpError(f"The config file {file} must be JSON or TOML, not YAML.")
    text = interp.read_text(file)
    try:
        content = tomllib.loads(text) if file.suffix == ".toml" else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InterpError(f"Cannot read the config file {file}: {error}") from None
    settings = content.get("config", content) if isinstance(content, dict) else content
    if not isinstance(settings, dict):
        raise InterpError(f"The config file {file} must hold an object of settings.")
    if type(settings.get("date")) is datetime.date:  # TOML has dates of its own
        settings["date"] = settings["date"].isoformat()
    return settings
