"""What the toolkit needs to know of an architecture, read from the model rather than from a table of names."""

from dataclasses import dataclass
from typing import Any

from torch import nn

from interp.errors import InterpError, listing
from interp.point import Point
from interp.space import SITES, Layers, choose_layers


@dataclass(frozen=True)
class Anatomy:
    """The shape of a causal language model.

    Attributes:
        blocks: The module path of the list of transformer blocks.
        windows: For each kind of layer, how many tokens back it sees; `None` for all of them.
        masks_by_kind: Whether the model takes one attention mask for each kind of layer.
        rope_switch: With LongRoPE, the length past which every position of a row is encoded differently.
        slot_limit: The number of slots from which attention is scaled by slot rather than position, as in Llama 4.
        stream: Where blocks pass on several residual streams, as Gemma 3n's do, the one that they compute on.
        cached_values: About how many numbers a token takes in the key-value cache.
        modules: Every module path, in order of definition.
    """

    blocks: str
    depth: int
    width: int
    vocabulary: int
    context: int | None
    windows: dict[str, int | None]
    masks_by_kind: bool
    rope_switch: int | None
    slot_limit: int | None
    stream: int | None
    cached_values: int
    modules: tuple[str, ...]

    @classmethod
    def of(cls, model: nn.Module) -> "Anatomy":
        hf: Any = model
        if (
            not hasattr(hf, "get_output_embeddings")
            or hf.get_output_embeddings() is None
            or hf.config.is_encoder_decoder
        ):
            raise InterpError(
                f"{type(model).__name__} is not a causal language model. Load it with AutoModelForCausalLM."
            )
        config = hf.config.get_text_config(decoder=True)
        blocks = _find_blocks(model, config.num_hidden_layers)
        sizes = {
            "sliding_attention": getattr(config, "sliding_window", None) or None,
            "chunked_attention": getattr(config, "attention_chunk_size", None),
        }
        kinds = getattr(config, "layer_types", None) or [next((k for k in sizes if sizes[k]), "full_attention")]
        rope = getattr(config, "rope_parameters", None) or {}
        trained_length = rope.get("original_max_position_embeddings")
        context = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)
        if context and trained_length and rope.get("rope_type") == "yarn":
            context = max(context, int(trained_length * (rope.get("factor") or 1)))
        heads = getattr(config, "num_attention_heads", None) or 1
        head_width = getattr(config, "head_dim", None) or config.hidden_size // heads
        return cls(
            blocks=blocks,
            depth=config.num_hidden_layers,
            width=config.hidden_size,
            vocabulary=config.vocab_size,
            context=context,
            windows={kind: sizes.get(kind) for kind in kinds},
            masks_by_kind=len(set(kinds)) > 1,
            rope_switch=trained_length if rope.get("rope_type") == "longrope" else None,
            slot_limit=config.floor_scale if getattr(config, "attn_temperature_tuning", False) else None,
            stream=getattr(config, "altup_active_idx", None),
            cached_values=2
            * config.num_hidden_layers
            * (getattr(config, "num_key_value_heads", 0) or heads)
            * head_width,
            modules=tuple(name for name, _ in model.named_modules(remove_duplicate=False)),
        )

    @property
    def shortest_window(self) -> int | None:
        return min(filter(None, self.windows.values()), default=None)

    def locate(self, site: str, layers: Layers) -> tuple[str, tuple[int, ...]]:
        """The site's canonical name and its layers.

        A module inside a block is named from the block down, such as `mlp.down_proj`; its full path also fixes the
        layer. A module outside the blocks counts as the first layer or the last, whichever is nearer.
        """
        chosen = choose_layers(layers, range(self.depth), depth=self.depth)
        if site in SITES:
            return site, chosen
        lacking = [layer for layer in chosen if f"{self.blocks}.{layer}.{site}" not in self.modules]
        if not lacking:
            return site, chosen
        if not site or site not in self.modules or site == self.blocks:
            block = f"{self.blocks}.{lacking[0]}."
            inside = [name.removeprefix(block) for name in self.modules if name.startswith(block)]
            raise InterpError(
                f"There is no site {site!r} at layer {lacking[0]}. Use one of {listing(SITES)}, a full module path, "
                f"or a module of the block: {listing(inside, 20)}."
            )
        if site.startswith(f"{self.blocks}."):
            number, _, name = site.removeprefix(f"{self.blocks}.").partition(".")
            name, layer = name or "resid_post", int(number)
        else:
            name, layer = site, 0 if self.modules.index(site) < self.modules.index(self.blocks) else self.depth - 1
        if len(chosen) < self.depth and chosen != (layer,):
            raise InterpError(f"The site {site!r} is at layer {layer}, but the layers asked for are {listing(chosen)}.")
        return name, (layer,)

    def module_path(self, point: Point) -> str:
        """The module at a point that `locate` gave. For the residual stream that is the block itself."""
        block = f"{self.blocks}.{point.layer}"
        if point.site in SITES:
            return block
        return f"{block}.{point.site}" if f"{block}.{point.site}" in self.modules else point.site


def _find_blocks(model: Any, depth: int) -> str:
    """The list of `depth` modules that lies nearest the token embedding; a vision tower may be just as deep."""
    modules = dict(model.named_modules())
    embedding = next((name for name, module in modules.items() if module is model.get_input_embeddings()), "")
    lists = [name for name, module in modules.items() if isinstance(module, nn.ModuleList) and len(module) == depth]
    if not lists:
        raise InterpError(f"Cannot find the {depth} transformer blocks of {type(model).__name__}.")
    return max(lists, key=lambda name: (embedding.startswith(name.rpartition(".")[0]), -name.count(".")))
