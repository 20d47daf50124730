"""`config.json`: what a run is, and whether another call is the same run."""

import json
import platform
import re
import warnings
from collections.abc import Mapping, Sequence, Set
from dataclasses import asdict, is_dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import torch

import interp
from directions import Direction
from experiments.runs import checksums, massive
from experiments.runs.config import ModelConfig
from experiments.runs.config_files import settings_of
from experiments.runs.settings import annotations_of, defaults_of
from interp import InterpError, InterpWarning

FORMAT = "interp-toolkit/run"
VERSION = 2

Header = dict[str, Any]
"""The fields that docs/formats.md lists, and any that an experiment notes."""

_LIBRARIES = ("interp-toolkit", "torch", "transformers", "scikit-learn", "numpy")
_MEMORY_ADDRESS = re.compile(r"<.* at 0x[0-9a-f]+", re.IGNORECASE)
_REQUIRED_FIELDS = {"version": int, "experiment": str, "config": dict, "inputs_sha256": str}


def new_header(experiment: str, config: ModelConfig, inputs: object) -> Header:
    versions = {"python": platform.python_version()} | {library: version(library) for library in _LIBRARIES}
    return {
        "format": FORMAT,
        "version": VERSION,
        "experiment": experiment,
        "config": settings_of(config),
        "inputs_sha256": _checksum_of(inputs),
        "versions": versions,
        "collected": False,
    }


def read_header(file: Path) -> Header:
    content = file.read_bytes()
    try:
        header = json.loads(content)
    except (ValueError, RecursionError) as error:
        if FORMAT.encode() not in content:
            raise InterpError(f"{file} is damaged, or is not a run's config. Choose another folder.") from None
        remedy = "Delete all in the folder except store/, and run again."
        raise InterpError(f"{file} is damaged ({error}). {remedy}") from None
    if not _is_a_header(header):
        raise InterpError(f"{file} is not the config of an interp-toolkit run. Choose another folder.")
    if header["version"] > VERSION:
        raise InterpError(f"{file} has format version {header['version']}. Upgrade interp-toolkit to open it.")
    should_be_sealed = header["version"] > 1 or "sha256" in header
    if should_be_sealed and not checksums.is_sealed(header):
        message = f"{file} does not match its checksum: it was edited, or is damaged. Check its settings."
        warnings.warn(message, InterpWarning, stacklevel=1)
    return header


def changed_settings(begun: Header, config: ModelConfig, free: Sequence[str] = ()) -> list[str]:
    """In words."""
    earlier = _settings_as_begun(begun, config)
    changes = []
    for name, value in settings_of(config).items():
        if name in free:
            continue
        if name not in earlier:
            changes.append(f"{name} did not exist and is now {value!r}")
        elif earlier[name] != value and not _names_the_dtype_in_use(name, value, begun):
            changes.append(f"{name} was {earlier[name]!r} and is now {value!r}")
    return changes


def _settings_as_begun(begun: Header, config: ModelConfig) -> dict[str, Any]:
    """A setting that the config has gained since counts as having been left at its default."""
    stored = begun["config"]
    is_of_first_release = "date" not in stored
    if is_of_first_release:  # its presets have gained settings, and a command with one must still resume
        return settings_of(config) | stored
    gained = annotations_of(type(config)).keys() - stored.keys()
    defaults = {name: value for name, value in defaults_of(type(config)).items() if name in gained}
    if not defaults:
        return stored
    at_defaults = settings_of(massive.settled(replace(config, **defaults), stored).settled(stored))
    return stored | {name: at_defaults[name] for name in defaults}


def _names_the_dtype_in_use(name: str, value: object, begun: Header) -> bool:
    """The default dtype depends on the device, so a run that moves may have to name the one that it began with."""
    return name == "dtype" and value is not None and value == begun.get("model", {}).get("dtype")


def _is_a_header(content: Any) -> bool:
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        return False
    has_its_fields = all(type(content.get(name)) is kind for name, kind in _REQUIRED_FIELDS.items())
    return has_its_fields and isinstance(content.get("checksums", {}), dict)


def _checksum_of(inputs: object) -> str:
    try:
        return checksums.of_text(json.dumps(inputs, default=_content_of))
    except TypeError as error:
        raise InterpError(f"The inputs of `run.collecting` could not be compared when it resumes: {error}.") from None


def _content_of(value: Any) -> Any:
    """All of a table or an array, whose printed form leaves most out and would hide a change."""
    if isinstance(value, interp.Table):
        return [value.columns, value.rows]
    if isinstance(value, pd.DataFrame):
        return value.to_dict("split")
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if isinstance(value, Set):
        return sorted(map(str, value))
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Direction):
        return [value.layers, value.site, value.vectors]
    if isinstance(value, Path) and value.is_file():
        return checksums.of_file(value)
    if isinstance(value, torch.Tensor) or getattr(value, "ndim", 0) > 0:
        return value.tolist()
    if hasattr(value, "column_names"):  # a Hugging Face data set
        return value[:]
    if _MEMORY_ADDRESS.match(str(value)):
        raise TypeError(f"the content of their {type(value).__name__} is not known")
    return str(value)
