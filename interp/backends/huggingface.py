"""The default back end: plain PyTorch hooks on the stock Hugging Face model."""

from contextlib import ExitStack, suppress
from functools import cached_property, partial

from interp.anatomy import Point
from interp.backends.base import Backend, Finished, Output, Pass, Taps
from interp.backends.hooks import hook
from interp.backends.sublayers import find_sublayers
from interp.errors import InterpError


class HuggingFace(Backend):
    name = "huggingface"

    def run(self, request: Pass) -> Output:
        taps = Taps(request)
        modules = {point: self.hf.get_submodule(self.module_path(point)) for point in taps.points}
        with ExitStack() as hooks, suppress(Finished):
            for point, module in modules.items():
                hooks.enter_context(hook(module, partial(taps.visit, point), before=point.site == "resid_pre"))
            if request.logits_at is not None:
                hooks.enter_context(hook(self.hf.get_output_embeddings(), taps.narrow, before=True))
            result = self.hf(input_ids=request.ids, **{"use_cache": False, "return_dict": True, **request.options})
            if request.logits_at is not None:
                taps.output.logits = result.logits[0]
                taps.output.cache = result.get("past_key_values", result.get("cache_params"))
        return taps.finish()

    def module_path(self, point: Point) -> str:
        """The module whose output is the point; for `resid_pre`, whose input is."""
        path = self.anatomy.module_path(point)
        if point.site not in ("attn_out", "mlp_out"):
            return path
        pair = self._sublayers[point.layer]
        if pair is None:
            raise InterpError(
                f"Layer {point.layer} of this architecture has no two modules with resid_pre + attn_out + mlp_out = "
                f"resid_post, so {point.site} is not defined. Use resid_pre, resid_post or a module path."
            )
        return f"{path}.{pair[point.site == 'mlp_out']}"

    @cached_property
    def _sublayers(self) -> list[tuple[str, str] | None]:
        with self.session():
            return find_sublayers(self.hf, self.anatomy, self.device)
