"""How the command speaks: a short message and a non-zero exit for bad input, never a traceback."""

import gc
import os
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import click

_INTERRUPTED = 130


class Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[__name__] = shlex.join(["interp", *_without_shard(args)])
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        if not sys.stderr.isatty():
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        with warnings.catch_warnings(), _fewer_collections():
            warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
            try:
                return super().invoke(ctx)
            except (click.exceptions.Exit, click.Abort, BrokenPipeError):
                raise
            except KeyboardInterrupt:
                click.echo("\nStopped. Finished work is kept, and the same command resumes.", err=True)
                raise click.exceptions.Exit(_INTERRUPTED) from None
            except (ValueError, OSError, RuntimeError, MemoryError) as error:
                from interp import Unfinished

                if isinstance(error, Unfinished):
                    return click.echo(error)
                if message := _explain(error):
                    raise click.ClickException(message) from error
                raise


def typed_command() -> str:
    """The command line, as it can be pasted into a shell to do the whole run."""
    return click.get_current_context().meta[__name__]


def keep_to_usable_cores() -> None:
    """PyTorch and BLAS start a thread for each of the machine's cores, even if a container grants the time of two."""
    import torch
    from threadpoolctl import threadpool_limits

    from interp import usable_cores

    cores = usable_cores()
    if torch.get_num_threads() > cores and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(cores)
        threadpool_limits(cores)


def _without_shard(args: list[str]) -> list[str]:
    kept = []
    for previous, word in pairwise(["", *args]):
        if "--shard" not in (previous, word.partition("=")[0]):
            kept.append(word)
    return kept


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """Importing torch and transformers makes a million lasting objects. Searching them for garbage costs seconds."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _explain(error: BaseException) -> str | None:
    """`None` for a fault of the toolkit's own, whose traceback is what a bug report needs."""
    from interp import InterpError, is_out_of_memory

    if is_out_of_memory(error):
        return "Out of memory. Use --device-map auto, or a smaller dtype or model. Finished work is kept."
    return str(error) if isinstance(error, InterpError | OSError) else None
