"""How the command speaks: a short message and a non-zero exit for bad input, never a traceback."""

import os
import sys
import warnings
from typing import Any

import click


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if not sys.stderr.isatty():
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
            try:
                return super().invoke(ctx)
            except (click.exceptions.Exit, click.Abort, BrokenPipeError):
                raise
            except (ValueError, OSError, RuntimeError, MemoryError) as error:
                if message := _explain(error):
                    raise click.ClickException(message) from error
                raise


def _explain(error: BaseException) -> str | None:
    """`None` for a fault of the toolkit's own, whose traceback is what a bug report needs."""
    import torch

    from interp import InterpError

    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return "Out of memory. Lower --batch-tokens or use --device-map auto; the same command then resumes."
    return str(error) if isinstance(error, InterpError | OSError) else None
