"""Collect on Ray. Every worker runs the whole collection on one folder, and they divide its batches by file locks."""

import os
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

import interp
from experiments.runs.cluster import Allotment, allot, connected
from experiments.runs.config import ModelConfig
from interp import InterpError

_RESTARTS = 3
_GRACE_SECONDS = 60


def collect_on_ray(
    collect: Callable[..., None],
    config: ModelConfig,
    out: Path,
    placement: Mapping[str, Any],
    workers: int | None,
    address: str | None,
) -> None:
    """Return once any worker has found the collection whole. One that dies is started again, up to three times."""
    if workers is not None and workers < 1:
        raise InterpError(f"There must be at least 1 worker, but {workers} were asked for.")
    if ":" in str(placement.get("device", "")):
        raise InterpError(
            "Ray gives each worker its GPUs. Choose among them with CUDA_VISIBLE_DEVICES, not the device."
        )
    with connected(address) as ray:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        allotment = allot(nodes, workers, on_cpu=placement.get("device") == "cpu")
        if allotment.gpus > 1 and "device_map" not in placement:
            placement = {name: value for name, value in placement.items() if name != "device"}
            placement["device_map"] = "auto"
        # Any retries of Ray's own would go on for ever where it ends a worker for lack of memory.
        task = ray.remote(num_cpus=allotment.cpus, num_gpus=allotment.gpus, max_retries=0)(_work)
        token = out.absolute() / ".locks" / f"visible-{uuid.uuid4().hex}"
        interp.write_atomically(token, "")
        start = partial(task.remote, collect, config, token, Path.cwd(), allotment, placement)
        crew = _Crew(ray, start, allotment.workers)
        try:
            crew.await_success()
            crew.await_the_rest()
        finally:
            crew.cancel_the_rest()
            token.unlink(missing_ok=True)


class _Crew:
    """The workers of one collection, with those that were started in place of the dead."""

    def __init__(self, ray: ModuleType, start: Callable[[], object], workers: int) -> None:
        self._ray = ray
        self._start = start
        self._restarts_left = {start(): _RESTARTS for _ in range(workers)}

    def await_success(self) -> None:
        """Wait until one worker has found the collection whole."""
        running = list(self._restarts_left)
        while running:
            (ended,), running = self._ray.wait(running)
            try:
                problem = self._ray.get(ended)
            except self._ray.exceptions.RayTaskError:
                raise
            except self._ray.exceptions.RayError:  # it died, and the others take over its batches
                if self._restarts_left[ended]:
                    successor = self._start()
                    self._restarts_left[successor] = self._restarts_left[ended] - 1
                    running.append(successor)
                continue
            if problem is None:
                return
            if not (running and interp.is_out_of_memory(problem)):  # the others may fit, the more so without this one
                raise problem
        raise InterpError(
            "Every worker died, probably for lack of memory. Use fewer workers; the same command then resumes."
        )

    def await_the_rest(self) -> None:
        self._still_running_after(_GRACE_SECONDS)

    def cancel_the_rest(self) -> None:
        for worker in self._still_running_after(seconds=0):  # to cancel a task that has just ended can crash Ray
            self._ray.cancel(worker, force=True)

    def _still_running_after(self, seconds: float) -> list[object]:
        workers = list(self._restarts_left)
        _, running = self._ray.wait(workers, num_returns=len(workers), timeout=seconds)
        return running


def _work(
    collect: Callable[..., None],
    config: ModelConfig,
    token: Path,
    cwd: Path,
    allotment: Allotment,
    placement: Mapping[str, Any],
) -> Exception | None:
    """Errors of the input are returned, since Ray would wrap a raised one in a traceback."""
    out = token.parents[1]
    if not token.exists():
        return InterpError(f"A worker cannot see {out}. The run folder must be on a file system that all nodes share.")
    with suppress(OSError):  # without it, only a relative path fails, and says so
        os.chdir(cwd)
    torch.set_num_threads(max(1, int(allotment.cpus)))
    try:
        collect(config, out, **placement)
    except (InterpError, OSError, RuntimeError, MemoryError) as error:
        if not isinstance(error, InterpError | OSError) and not interp.is_out_of_memory(error):
            raise
        return error
    return None
