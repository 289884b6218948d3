"""Writing an ONNX graph node by node."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

_CONTRIB = {"MatMulIntegerToFloat", "MatMulNBits", "MultiHeadAttention", "GroupQueryAttention", "FusedMatMul"}
_INLINE_BYTES = 1024
_ALIGNMENT = 4096  # lets ONNX Runtime map a tensor instead of copying it


class Graph:
    """Weights go straight to `NAME.data`, so neither memory nor protobuf's 2 GB limit bounds the model."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._data = path.with_suffix(".data")
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._constants: list[onnx.TensorProto] = []
        self.offsets: dict[str, int] = {}  # of each constant in the data file
        self.scope = ""  # starts the names of new nodes, for profiles

    def input(self, name: str, dtype: DTypeLike, shape: list[int | str]) -> str:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, value: str, name: str) -> None:
        """Renames `value`, which no node may have used yet."""
        node = next(node for node in reversed(self._nodes) if value in node.output)
        node.output[list(node.output).index(value)] = name
        self._outputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None, *, external: bool = False) -> str:
        array = np.asarray(values, dtype, order="C")
        name = f"constant{len(self._constants)}"
        if array.nbytes <= _INLINE_BYTES and not external:
            self._constants.append(numpy_helper.from_array(array, name))
            return name
        with self._data.open("ab") as file:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            self.offsets[name] = file.tell()
            file.write(array.data)
        tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", self._data.name), ("offset", self.offsets[name]), ("length", array.nbytes)):
            tensor.external_data.add(key=key, value=str(value))
        self._constants.append(tensor)
        return name

    def floats(self, values: ArrayLike) -> str:
        return self.constant(values, np.float32)

    def compact(self, values: NDArray[np.float32]) -> tuple[str, str]:
        """Stored in float16 where that loses nothing, and widened at load. Returns (float32 value, constant)."""
        with np.errstate(over="ignore"):
            narrow = values.astype(np.float16)
        lossless = np.array_equal(narrow, values)
        constant = self.constant(narrow if lossless else values, external=True)
        return self.op("Cast", constant, to=onnx.TensorProto.FLOAT) if lossless else constant, constant

    def ints(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.ops(1, kind, *inputs, **attributes)[0]

    def ops(self, outputs: int, kind: str, *inputs: str, **attributes: Any) -> list[str]:
        name = f"{self.scope}/{kind}{len(self._nodes)}"
        results = [f"{name}:{index}" for index in range(outputs)]
        domain = "com.microsoft" if kind in _CONTRIB else ""
        self._nodes.append(helper.make_node(kind, inputs, results, name, domain=domain, **attributes))
        return results

    def save(self) -> None:
        _save(self._path, self._nodes, self._inputs, self._outputs, self._constants)

    def save_after(self, output: str, path: Path) -> None:
        """The nodes that follow an output, as a graph that takes it as an input. The two share the data file."""
        nodes = self._nodes[1 + next(at for at, node in enumerate(self._nodes) if output in node.output) :]
        used = {name for node in nodes for name in node.input}
        inputs = [value for value in (*self._inputs, *self._outputs) if value.name in used]
        outputs = [value for value in self._outputs if value.name != output]
        _save(path, nodes, inputs, outputs, [tensor for tensor in self._constants if tensor.name in used])


def _save(path: Path, nodes: list[Any], inputs: list[Any], outputs: list[Any], constants: list[Any]) -> None:
    graph = helper.make_graph(nodes, path.stem, inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    path.write_bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())
