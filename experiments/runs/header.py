"""`config.json`: what a run is, and whether another call is the same run."""

import hashlib
import json
import platform
import warnings
from collections.abc import Mapping, Sequence, Set
from dataclasses import asdict, is_dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

import interp
from experiments.runs import checksums
from experiments.runs.config import ModelConfig
from experiments.runs.config_files import settings_of
from interp import InterpError, InterpWarning

FORMAT = "interp-toolkit/run"
VERSION = 2

Header = dict[str, Any]
"""The fields that docs/formats.md lists, and any that an experiment notes."""

_LIBRARIES = ("interp-toolkit", "torch", "transformers", "scikit-learn", "numpy")
_REQUIRED_FIELDS = {"version": int, "experiment": str, "config": dict, "inputs_sha256": str}


def new_header(experiment: str, config: ModelConfig, inputs: object) -> Header:
    versions = {"python": platform.python_version()} | {library: version(library) for library in _LIBRARIES}
    return {
        "format": FORMAT,
        "version": VERSION,
        "experiment": experiment,
        "config": settings_of(config),
        "inputs_sha256": hashlib.sha256(json.dumps(inputs, default=_content_of).encode()).hexdigest(),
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


def changed_settings(begun: Header, asked: Header, free: Sequence[str] = ()) -> list[str]:
    """In words. A setting that did not exist when the run was begun has not changed."""
    changes = []
    for name, value in asked["config"].items():
        before = begun["config"].get(name, value)
        if name not in free and before != value:
            changes.append(f"{name} was {before!r} and is now {value!r}")
    return changes


def _is_a_header(content: Any) -> bool:
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        return False
    has_its_fields = all(type(content.get(name)) is kind for name, kind in _REQUIRED_FIELDS.items())
    return has_its_fields and isinstance(content.get("checksums", {}), dict)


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
    if getattr(value, "ndim", 0):
        return value.tolist()
    if hasattr(value, "column_names"):  # a Hugging Face data set
        return value[:]
    return str(value)
