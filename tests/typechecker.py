"""Checks of the source's annotations at run time: types by beartype, and shapes by jaxtyping.

To check every call is slow, and most calls are in loops whose later turns are like their first.
"""

import inspect
import sys
from collections import Counter
from functools import cache, wraps
from typing import Annotated, Self, get_args, get_origin

import jaxtyping
from beartype import BeartypeConf, FrozenDict, beartype

CHECKED_CALLS = 10  # of each function, in each test
CHECKED_DEFINITIONS = 20  # of a function inside another, whose check has to be compiled each time

_with_shapes = jaxtyping.jaxtyped
_calls = Counter()
_definitions = Counter()


def count_calls_afresh():
    _calls.clear()


def check(target):
    """beartype, except for types whose own reader refuses bad input. Tests must get that InterpError, as users do."""
    hints = getattr(target, "__annotations__", {}).values()
    return _beartype_ignoring(*_left_to_their_readers(hints))(target)


def _left_to_their_readers(hints):
    """`Layers`, and each `Annotated[kind, ANYTHING]`, such as `Inputs` and `Labels`, wherever they lie in the hints."""
    # This runs while `interp` is being imported, so these may not be defined yet.
    anything = getattr(sys.modules.get("interp.arguments"), "ANYTHING", None)
    layers = getattr(sys.modules.get("interp.space"), "Layers", None)
    for hint in hints:
        parts = hint if isinstance(hint, list) else get_args(hint)  # a Callable's arguments are a list
        if get_origin(hint) is Annotated and (parts[1] is anything or hint == layers):
            yield hint
        else:
            yield from _left_to_their_readers(parts)


@cache
def _beartype_ignoring(*aliases):
    # jaxtyping checks methods one at a time, where beartype cannot know what Self is.
    overrides = FrozenDict(dict.fromkeys([Self, *aliases], object))
    return beartype(conf=BeartypeConf(is_pep484_tower=True, hint_overrides=overrides))


def install(packages):
    """jaxtyping's import hook decorates everything with `jaxtyping.jaxtyped`, which it looks up by name."""
    jaxtyping.jaxtyped = _shapes_where_needed
    jaxtyping.install_import_hook(packages, f"{__name__}.check")


def _shapes_where_needed(*, typechecker):
    """Keeping track of shapes costs many times a check of types, and most functions have no array."""

    def decorate(target):
        if inspect.isclass(target) and hasattr(target.__init__, "__wrapped__"):
            return target  # as by `interp.checked`, which must see the arguments first
        if not inspect.isfunction(target):
            return _with_shapes(target, typechecker=typechecker)
        if "<locals>" in target.__qualname__:
            _definitions[target.__code__] += 1
            if _definitions[target.__code__] > CHECKED_DEFINITIONS:
                return target
        if any(map(_may_have_shape, target.__annotations__.values())):
            return _checked_at_first(target, _with_shapes(target, typechecker=typechecker))
        return _checked_at_first(target, typechecker(target))

    return decorate


def _checked_at_first(plain, checked):
    if inspect.isgeneratorfunction(checked) or inspect.iscoroutinefunction(checked):
        return checked  # decorators such as `torch.no_grad` must see what it is
    name = f"{plain.__module__}.{plain.__qualname__}"

    @wraps(checked)
    def call(*arguments, **options):
        _calls[name] += 1
        function = checked if _calls[name] <= CHECKED_CALLS else plain
        return function(*arguments, **options)

    return call


def _may_have_shape(annotation):
    spelled = repr(annotation)
    is_forward_reference = "'" in spelled and not inspect.isclass(annotation)
    return "jaxtyping." in spelled or is_forward_reference
