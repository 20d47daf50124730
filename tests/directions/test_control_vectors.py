import sys

import gguf
import numpy as np
import pytest

import directions
import interp
from tests import zoo


def test_a_control_vector_round_trips_with_our_layer_numbers(tmp_path):
    v, path = zoo.direction(zoo.model("llama"), [1, 3]), tmp_path / "v.gguf"
    v.save_gguf(path)
    reader = gguf.GGUFReader(path)
    assert [tensor.name for tensor in reader.tensors] == ["direction.1", "direction.3"]
    assert [reader.fields[f"controlvector.{key}"].contents() for key in ("model_hint", "layer_count")] == ["llama", 2]
    assert directions.load_gguf(path) == v
    with pytest.raises(interp.InterpError, match="different models"):
        directions.load_gguf(path, zoo.model("qwen3"))


def test_another_tools_file_takes_the_model_that_it_is_given(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "v.gguf", "controlvector")
    for layer in (2, 1):
        writer.add_tensor(f"direction.{layer}", np.full(zoo.WIDTH, layer, dtype=np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    v = directions.load_gguf(tmp_path / "v.gguf", zoo.model("llama"))
    assert (v.layers, v.numpy()[:, 0].tolist(), v.space) == ((1, 2), [1, 2], zoo.model("llama").space)


def test_a_damaged_control_vector_never_loads_as_other_numbers(tmp_path):
    v, path = directions.Direction([[1.0, 2.0, 3.0]], [2]), tmp_path / "v.gguf"
    v.save_gguf(path)
    content, refused = path.read_bytes(), 0
    for place in range(len(content)):
        path.write_bytes(content[:place] + b"\x09" + content[place + 1 :])
        try:
            assert directions.load_gguf(path).vectors.tolist() == [[1, 2, 3]]
        except interp.InterpError:
            refused += 1
    assert len(content) / 2 < refused < len(content)


def test_what_llama_cpp_cannot_apply_is_refused(tmp_path, monkeypatch):
    model, path = zoo.model("llama"), tmp_path / "v.gguf"
    with pytest.raises(interp.InterpError, match="cannot steer layer 0"):
        zoo.direction(model, [0, 1]).save_gguf(path)
    with pytest.raises(interp.InterpError, match="of mlp_out"):
        zoo.direction(model, [1], site="mlp_out").save_gguf(path)
    zoo.direction(model, [1]).save_gguf(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(interp.InterpError, match="as a control vector"):
        directions.load_gguf(path)
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(interp.InterpError, match=r"pip install 'interp-toolkit\[gguf\]'"):
        directions.load_gguf(path)
