"""From an experiment's count of its work to a plan."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from experiments.runs.config import Config, split_endpoint
from experiments.runs.plans.plan import Plan, Work
from experiments.runs.plans.shapes import Shape, Shapes
from experiments.runs.settings import Mark, settings_with

_CHARACTERS_A_TOKEN = 4


def tokens_in(*texts: object) -> int:
    """About how many tokens some texts or chats have, with no tokenizer."""
    return sum(math.ceil(len(str(text)) / _CHARACTERS_A_TOKEN) for text in texts)


def make_plan(count: Callable[[Config, Shapes], Sequence[Work]], config: Config, shapes: Shapes) -> Plan:
    with warnings.catch_warnings(action="ignore"):  # the run reads the same files again, and warns then
        counted = count(config, shapes)
    stages = [_assigned(work, shapes.name(work.model)) for work in counted if work.rows]
    local_models = {}
    for work in stages:
        shape = shapes(work.model)
        if shape is not None:
            local_models[str(work.model)] = shape
    scratch = getattr(config, "scratch", None)
    names_a_folder = "scratch" in settings_with(Mark.INCIDENTAL, type(config))
    scratch_folder = Path(scratch) if scratch and names_a_folder else None
    return Plan(stages, local_models, scratch_folder, _note_on_unknown_models(stages, local_models))


def _assigned(work: Work, model: str) -> Work:
    requests = work.requests if split_endpoint(model) else 0
    return replace(work, model=model, requests=requests)


def _note_on_unknown_models(stages: Sequence[Work], known: Mapping[str, Shape]) -> str:
    used = dict.fromkeys(str(work.model) for work in stages if work.read or work.written)
    unknown = [name for name in used if name not in known and not split_endpoint(name)]
    if not unknown:
        return ""
    return (
        f"That is too low: the config of {' and '.join(unknown)} could not be read, so its hours and activations are "
        "left out. Check the name, and your access to it."
    )
