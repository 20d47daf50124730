"""The default back end: plain PyTorch hooks on the stock Hugging Face model."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cached_property, partial
from typing import Any

from torch import Tensor

from interp.anatomy import Point
from interp.backends.base import Backend, Finished, Output, Pass, Taps
from interp.backends.hooks import hook
from interp.backends.sublayers import find_sublayers
from interp.errors import InterpError


class HuggingFace(Backend):
    name = "huggingface"

    def run(self, request: Pass) -> Output:
        taps = Taps(request)
        for point in taps.points:
            self.module_path(point)  # this may run a pass of its own, which must not meet our hooks
        with ExitStack() as hooks, suppress(Finished):
            for point in taps.points:
                hooks.enter_context(self._hook(point, partial(taps.visit, point)))
            if request.logits_at is not None:
                hooks.enter_context(hook(self.hf.get_output_embeddings(), taps.narrow, before=True))
            logits, taps.output.cache = self._forward(request)
            taps.output.logits = None if request.logits_at is None else logits[0]
        return taps.finish()

    def module_path(self, point: Point) -> str:
        """The module whose output is the point; for `resid_pre`, whose input is."""
        path = self.anatomy.module_path(point)
        if point.site not in ("attn_out", "mlp_out"):
            return path
        if not self.has_weights:
            raise InterpError(f"Finding {point.site} takes the model's weights, which are remote. Name a module path.")
        pair = self._sublayers[point.layer]
        if pair is None:
            raise InterpError(
                f"Layer {point.layer} of this architecture has no two modules with resid_pre + attn_out + mlp_out = "
                f"resid_post, so {point.site} is not defined. Use resid_pre, resid_post or a module path."
            )
        return f"{path}.{pair[point.site == 'mlp_out']}"

    def _hook(self, point: Point, change: Callable[[Any], Tensor]) -> AbstractContextManager[Any]:
        return hook(self.hf.get_submodule(self.module_path(point)), change, before=point.site == "resid_pre")

    def _forward(self, request: Pass) -> tuple[Tensor, Any]:
        result = self.hf(input_ids=request.ids, **{"use_cache": False, "return_dict": True, **request.options})
        return result.logits, result.get("past_key_values", result.get("cache_params"))

    @cached_property
    def _sublayers(self) -> list[tuple[str, str] | None]:
        with self.session():
            return find_sublayers(self.hf, self.anatomy, self.device)
