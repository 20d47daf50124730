"""One place in a forward pass, and what other tools call it."""

from typing import NamedTuple

from interp.errors import InterpError

_HOOK_POINTS = {
    "resid_pre": "hook_in",
    "attn_out": "hook_attn_out",
    "mlp_out": "hook_mlp_out",
    "resid_post": "hook_out",
}


class Point(NamedTuple):
    """A site at a layer. Layer N is the output of zero-based block N, before any final norm."""

    site: str
    layer: int

    @property
    def transformer_lens(self) -> str:
        """The hook's name. TransformerLens's own hook points, such as `mlp.hook_post`, are sites too."""
        name = _HOOK_POINTS.get(self.site, self.site if "hook_" in self.site else f"{self.site}.hook_out")
        return f"blocks.{self.layer}.{name}"

    @property
    def hidden_states(self) -> int:
        """The index in transformers' `hidden_states`, whose last entry has also been through the final norm."""
        if self.site not in ("resid_pre", "resid_post"):
            raise InterpError(f"transformers' hidden_states hold the residual stream only, not {self.site}.")
        return self.layer + (self.site == "resid_post")

    @property
    def control_vector(self) -> str:
        """The tensor's name in a llama.cpp control vector."""
        if self.site != "resid_post":
            raise InterpError(f"A control vector is added to resid_post, but this direction is of {self.site}.")
        if self.layer == 0:
            raise InterpError("llama.cpp cannot steer layer 0. Export direction.at(slice(1, None)), or a later layer.")
        return f"direction.{self.layer}"
