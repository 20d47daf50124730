"""How the command speaks: a short message and a non-zero exit for bad input, never a traceback."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if not sys.stderr.isatty():
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        with warnings.catch_warnings(), _fewer_collections():
            warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
            try:
                return super().invoke(ctx)
            except (click.exceptions.Exit, click.Abort, BrokenPipeError):
                raise
            except (ValueError, OSError, RuntimeError, MemoryError) as error:
                if message := _explain(error):
                    raise click.ClickException(message) from error
                raise


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """Importing torch and transformers makes a million lasting objects. Searching them for garbage costs seconds."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _explain(error: BaseException) -> str | None:
    """`None` for a fault of the toolkit's own, whose traceback is what a bug report needs."""
    import torch

    from interp import InterpError

    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return "Out of memory. Lower --batch-tokens or use --device-map auto; the same command then resumes."
    return str(error) if isinstance(error, InterpError | OSError) else None
