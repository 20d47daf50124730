"""Select and pool inside the hook, so that a pass leaves behind only what was asked for."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.backends.base import Transform
from interp.backends.operations import gather, sum_bags
from interp.engine.runner import Step
from interp.errors import InterpError
from interp.point import Point


class Reader:
    """Collects the values of some nodes, at some points, over the passes of one job.

    Item `items[i]` gets node `nodes[i]`, or with `mean` the average of all the nodes listed for it.
    """

    def __init__(
        self,
        sites: Mapping[str, Sequence[int]],
        nodes: Int[np.ndarray, " wanted"],
        items: Int[np.ndarray, " wanted"],
        *,
        mean: bool = False,
    ) -> None:
        self._sites, self._nodes, self._items, self._mean = sites, nodes, items, mean
        self._sizes = torch.from_numpy(np.bincount(items))
        self._values: dict[str, Tensor] = {}
        self._targets = self._sources = torch.empty(0, dtype=torch.int64)

    def reads(self, step: Step) -> dict[Point, Transform]:
        """What to do at each point during this step. Hand the results to `keep`."""
        here = step.computes(self._nodes)
        slots = step.slots(self._nodes[here])
        if self._mean:
            targets, bags = np.unique(self._items[here], return_index=True)
            self._targets = torch.from_numpy(targets)
            read = partial(sum_bags, slots.to(step.ids.device), torch.from_numpy(bags).to(step.ids.device))
        else:  # a node that many rows share leaves the device once
            slots, self._sources = slots.unique(return_inverse=True)
            self._targets = torch.from_numpy(self._items[here])
            read = partial(gather, slots.to(step.ids.device))
        return {Point(site, layer): read for site, layers in self._sites.items() for layer in layers}

    def keep(self, results: Mapping[Point, Float[Tensor, "_ _"]]) -> None:
        for site, layers in self._sites.items():
            for column, layer in enumerate(layers):
                result = results[Point(site, layer)].cpu()
                if site not in self._values:
                    self._values[site] = result.new_zeros(len(layers), len(self._sizes), result.shape[1])
                values = self._values[site][column]
                if result.shape[1] != values.shape[1]:
                    raise InterpError(f"The site {site!r} has another width at layer {layer}. Capture it separately.")
                if self._mean:
                    values.index_add_(0, self._targets, result / self._sizes[self._targets, None])
                else:
                    values.index_copy_(0, self._targets, result.index_select(0, self._sources).to(values.dtype))

    def values(self, site: str) -> Float[Tensor, "layer item d"]:
        """Means are float32; single tokens keep the model's dtype, which loses nothing."""
        return self._values[site]
