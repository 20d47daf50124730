"""Whose code a model runs.

What a library's code does follows from its name and its settings. What a user's does can hang on any variable, and
change between two calls under the same name, so no key can stand for it.
"""

import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from types import FunctionType
from typing import Any

from torch import nn

_KERNELS = {"apex", "causal_conv1d", "fla", "flash_attn", "kernels", "mamba_ssm"}
_LIBRARIES = {
    *("torch", "transformers", "transformers_modules", "accelerate", "peft", "timm", "transformer_lens", "nnsight"),
    *("bitsandbytes", "torchao", "compressed_tensors", "gptqmodel", "awq", "optimum", "hqq", "liger_kernel"),
    *_KERNELS,
}
_FRAMEWORKS = {"torch", "transformers"}
_STANDARD = sys.stdlib_module_names - {"unittest"}  # a mock runs what it was given

# These stand in for a module's `forward` only to move tensors, or to choose a kernel.
_PLUMBING = ("accelerate.hooks", "interp.backends.kernels")
_NEVER_IN_A_PASS = {
    *("__init__", "__repr__", "extra_repr", "_init_weights", "reset_parameters"),
    "kernel_condition",  # `kernels` gives it to every class that it could replace; a replacement shows in `forward`
}


def name_of(code: object) -> str:
    """The name of a function or a class, without its module, since libraries move things."""
    return getattr(code, "__qualname__", None) or type(code).__qualname__


def is_from_a_library(code: object) -> bool:
    """Whether a class, or a function with all that it wraps, is of a library whose models are known."""
    packages = map(_package, _wrappings(code))
    return all(package in _LIBRARIES or package in _STANDARD for package in packages)


def library_class(module: nn.Module) -> type:
    """A module's class; for a user's subclass, its first parent from a library."""
    return next(kind for kind in type(module).__mro__ if _package(kind) in _LIBRARIES)


def replaced_forward(module: nn.Module) -> Any:
    """What has been put in place of this one module's `forward`, if anything."""
    forward = vars(module).get("forward")
    if type(forward).__module__.startswith("nnsight."):  # its tracer keeps what it found there, unbound
        traced = vars(module)["__nnsight__"].original
        forward = vars(module).get("_old_forward") if traced is type(module).forward else traced
    elif isinstance(forward, partial) and getattr(forward.func, "__module__", None) in _PLUMBING:
        forward = vars(module).get("_old_forward")  # which Accelerate's stand-in calls
    return None if is_own_method(module, "forward", forward) else forward


def is_own_method(module: nn.Module, name: str, value: object) -> bool:
    """Whether an attribute is just the class's own method, bound. Undoing a patch tends to leave that on the module."""
    if not inspect.ismethod(value):
        return False
    return value.__self__ is module and value.__func__ is getattr(type(module), name, None)


def foreign_methods(kind: type, only: str | None = None) -> Iterator[str]:
    """The methods of a class of modules that a user wrote, or that were patched into it."""
    below_module = kind.__mro__[: kind.__mro__.index(nn.Module)]
    for parent in below_module:
        for name, member in list(vars(parent).items()):
            if name in _NEVER_IN_A_PASS or only not in (None, name):
                continue
            function = getattr(member, "fget", None) or getattr(member, "__func__", member)
            if _is_function(function) and not _belongs_in(parent, name, function):
                yield f"{parent.__name__}.{name}"


def foreign_functions(module_name: str) -> Iterator[str]:
    """The functions in a library's Python module that have been replaced."""
    defined = _defined_in(module_name)
    for name, value in list(vars(sys.modules[module_name]).items()):
        if not _is_function(value):
            continue
        wrappings = list(_wrappings(value))
        is_from_elsewhere = module_name not in map(_module, wrappings)
        moved_in = name in defined and is_from_elsewhere and not _is_a_kernel(wrappings[-1])
        if moved_in or not all(map(_is_installed, wrappings)):
            yield f"{module_name.rpartition('.')[2]}.{name}"


@cache
def source_of(module_name: str) -> str:
    """A Python module's text, or none if it has no file."""
    with suppress(OSError, TypeError, KeyError):
        return inspect.getsource(sys.modules[module_name])
    return ""


@cache
def _defined_in(module_name: str) -> frozenset[str]:
    return frozenset(re.findall(r"^def (\w+)", source_of(module_name), re.MULTILINE))


def _is_function(value: object) -> bool:
    return callable(value) and not isinstance(value, type)


def _is_a_kernel(function: object) -> bool:
    return _package(function) in _KERNELS or _module(function).startswith("transformers.integrations")


def _belongs_in(kind: type, name: str, function: object) -> bool:
    """Whether a method is library code that was written for this class."""
    innermost = list(_wrappings(function))[-1]
    written_for = name_of(innermost).rpartition(".")[0]
    if name == "forward" and written_for not in (parent.__qualname__ for parent in kind.__mro__):
        return False
    at_home = _package(innermost) in (_package(kind), *_FRAMEWORKS)
    return (at_home and is_from_a_library(function)) or _is_standard(function)


def _wrappings(code: object) -> Iterator[object]:
    """A function, and those under its decorators."""
    while code is not None:
        code = code.func if isinstance(code, partial) else getattr(code, "__func__", code)
        yield code
        code = vars(code).get("__wrapped__") if isinstance(code, FunctionType) else None


def _module(code: object) -> str:
    """The name of the Python module that defines it. `functools.wraps` copies `__module__`, but not the globals."""
    if isinstance(code, FunctionType):
        return code.__globals__.get("__name__") or ""
    owner = code if inspect.isroutine(code) or isinstance(code, type) else type(code)
    return getattr(owner, "__module__", None) or ""


def _package(code: object) -> str:
    return _module(code).partition(".")[0]


def _is_standard(code: object) -> bool:
    """Whether it is from Python's standard library, as what `typing.Generic` and `abc.ABC` add to a class is."""
    return all(isinstance(part, FunctionType) and _package(part) in _STANDARD for part in _wrappings(code))


def _is_installed(code: object) -> bool:
    file = getattr(sys.modules.get(_module(code)), "__file__", None) or ""
    return is_from_a_library(code) or "site-packages" in file or "dist-packages" in file
