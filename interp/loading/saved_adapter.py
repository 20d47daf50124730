"""What a PEFT adapter's folder or repository holds. All of it is read before minutes go into loading the base."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import safe_open
from torch import Tensor
from transformers.utils.peft_utils import find_adapter_config_file

from interp.errors import InterpError, listing, require_extra, warn
from interp.loading.layouts import Layout, layout_of
from interp.loading.source import Source

if TYPE_CHECKING:
    from peft import PeftConfig
else:
    PeftConfig = Any  # PEFT is optional

PREFIX = "base_model.model."
"""What PEFT puts before each path of the model."""

_CONFIG = "adapter_config.json"
_WEIGHTS = "adapter_model.safetensors"

# Trained weights that LLaVA, LongLoRA and vLLM keep beside an adapter, and that only their own code reads.
_OTHER_WEIGHTS = ("non_lora_trainables.bin", "trainable_params.bin", "new_embeddings.safetensors")


@dataclass(frozen=True)
class SavedAdapter:
    """An adapter whose weights are on this machine.

    Attributes:
        source: Where it was saved.
        folder: Where its files are on this machine.
        config: PEFT's settings for it.
        shapes: The shapes of the saved tensors, by their path in the model that was trained.
    """

    source: Source
    folder: Path
    config: PeftConfig
    shapes: Mapping[str, tuple[int, ...]]

    @staticmethod
    def is_at(source: Source) -> bool:
        """Whether a folder or a repository holds an adapter."""
        folder = Path(source.name, source.subfolder)
        if folder.is_dir():  # transformers 5.21 would overlook the subfolder
            return (folder / _CONFIG).is_file()
        return find_adapter_config_file(source.name, **source.options) is not None

    @staticmethod
    def require_none_inside(source: Source) -> None:
        """PEFT saves each adapter that is not called "default" in a folder of that name, and trainers their steps."""
        folder = Path(source.name, source.subfolder)
        inside = sorted(file.parent.name for file in folder.glob(f"*/{_CONFIG}"))
        if inside and not (folder / "config.json").exists():
            example = str(Path(source.subfolder, inside[0]))
            raise InterpError(
                f"{folder} holds no model itself, but adapters in {listing(inside, 5)}. "
                f"Choose one, as in interp.load({source.name!r}, subfolder={example!r})."
            )

    @classmethod
    def at(cls, source: Source) -> "SavedAdapter":
        """Fetch an adapter, and read its config and its tensors' shapes."""
        peft = require_extra("peft", "train")
        source = source.pinned(_CONFIG)
        weights = source.file(_WEIGHTS)
        if weights is None:
            raise InterpError(f"The adapter {source.name} has no {_WEIGHTS}, and pickles are not loaded.")
        for name in _OTHER_WEIGHTS:
            if source.file(name):
                raise InterpError(
                    f"The adapter {source.name} has more trained weights in {name}, which PEFT does not read. "
                    "Load it with the code that trained it, and use interp.wrap."
                )
        with safe_open(weights, "pt") as file:
            keys = file.keys()
            shapes = {key.removeprefix(PREFIX): tuple(file.get_slice(key).get_shape()) for key in keys}
        config = peft.PeftConfig.from_pretrained(str(weights.parent))
        return cls(source, weights.parent, config, shapes)

    @property
    def layout(self) -> Layout | None:
        """The layout of the class that it was trained on."""
        return layout_of(self.shapes)

    @property
    def has_other_towers(self) -> bool:
        """Whether it was trained on a multimodal class, and has weights outside the language model."""
        layout = self.layout
        return layout is not None and layout.towers is not None and not all(map(layout.is_text, self.shapes))

    def base(self) -> Source:
        """The model that it says it was trained on."""
        name = self.config.base_model_name_or_path
        if not name:
            raise InterpError(f"The adapter names no base model. Use interp.load(BASE, adapter={self.source.name!r}).")
        if any(self.folder.glob("model*.safetensors")):
            warn(
                f"{self.source.name} holds a whole model as well as an adapter. The adapter is put on {name}, which it "
                "names, and that model is left out. To load it instead, move the adapter's files elsewhere."
            )
        return Source(name, self.config.revision, access=self.source.access)

    def tensor(self, path: str) -> Tensor:
        """One saved tensor, by its key in `shapes`."""
        with safe_open(self.folder / _WEIGHTS, "pt") as file:
            return file.get_tensor(PREFIX + path)
