"""llama.cpp's control vectors. The tensor `direction.N` is added to the output of zero-based block N, our layer N."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from directions.direction import Direction, require_same_space
from interp import InterpError, Point, Space
from interp.errors import first_line, require_extra
from interp.storage.tensorfile import PathLike, replacing

_ARCHITECTURE = "controlvector"
_OUR_KEY = "interp_toolkit.direction"


def save_gguf(direction: Direction, path: PathLike) -> None:
    """See `Direction.save_gguf`."""
    names = [Point(direction.site, layer).control_vector for layer in direction.layers]
    if direction.space.frame != "native":
        raise InterpError(
            f"llama.cpp uses the native coordinate frame, and this direction's is {direction.space.frame}."
        )
    gguf = require_extra("gguf", "gguf")
    about = {"version": 1, "space": asdict(direction.space), "sign": direction.sign, "origin": direction.origin}
    about["checksum"] = _checksum(direction)
    with replacing(path) as partial:
        writer = gguf.GGUFWriter(partial, _ARCHITECTURE)
        writer.add_string(f"{_ARCHITECTURE}.model_hint", direction.space.architecture or "unknown")
        writer.add_int32(f"{_ARCHITECTURE}.layer_count", len(direction.layers))
        writer.add_string(_OUR_KEY, json.dumps(about))
        for name, vector in zip(names, direction.numpy(), strict=True):
            writer.add_tensor(name, vector)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def load_gguf(path: PathLike, model: Any = None) -> Direction:
    """Read a control vector. Other tools' files do not say which model they are for; `model` says so."""
    gguf = require_extra("gguf", "gguf")
    try:
        reader = _open(gguf, path)
        architecture = reader.fields["general.architecture"].contents()
        if architecture != _ARCHITECTURE:
            raise ValueError(f"its architecture is {architecture!r}")
        if odd := [
            t.name for t in reader.tensors if not re.fullmatch(r"direction\.\d+", t.name) or t.data.dtype.kind != "f"
        ]:
            raise ValueError(f"it has the tensor {odd[0]!r}")
        vectors = {int(tensor.name.split(".")[1]): np.array(tensor.data) for tensor in reader.tensors}
        about = json.loads(reader.fields[_OUR_KEY].contents()) if _OUR_KEY in reader.fields else {}
        if about.get("version", 1) > 1:
            raise ValueError(f"it has format version {about['version']}. Upgrade interp-toolkit")
        space = Space(**about.get("space", {}))
        direction = Direction(
            np.stack([vectors[layer] for layer in sorted(vectors)]),
            sorted(vectors),
            space if model is None or space.model else model.space,
            sign=about.get("sign", "unknown"),
            origin=about.get("origin", f"control vector {Path(path).name}"),
        )
        if "checksum" in about and about["checksum"] != _checksum(direction):
            raise ValueError("its vectors do not match their checksum")
    except (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise InterpError(f"Cannot read {path} as a control vector: {first_line(error)}.") from None
    if model is not None:
        require_same_space(direction, model)
    return direction


def _open(gguf: Any, path: PathLike) -> Any:
    class Reader(gguf.GGUFReader):
        def _get(self, offset: Any, dtype: Any, count: Any = 1, *more: Any, **named: Any) -> Any:
            """Past the end, the library's reader finds empty values, and as many as a damaged count asks for."""
            if int(offset) + int(count) * np.dtype(dtype).itemsize > len(self.data):
                raise ValueError("it ends too soon")
            return super()._get(offset, dtype, count, *more, **named)

    return Reader(path)


def _checksum(direction: Direction) -> str:
    order = np.argsort(direction.layers)
    return xxhash.xxh3_64_hexdigest(str(sorted(direction.layers)).encode() + direction.numpy()[order].tobytes())
