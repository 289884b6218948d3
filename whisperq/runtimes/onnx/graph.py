"""Writing an ONNX graph node by node."""

from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

_CONTRIB = {"MatMulIntegerToFloat", "MatMulNBits", "MultiHeadAttention", "GroupQueryAttention", "FusedMatMul"}
_INLINE_BYTES = 1024
_ALIGNMENT = 4096  # lets ONNX Runtime map a tensor instead of copying it


def fits_float16(values: NDArray[np.float32]) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(values.astype(np.float16), values)


class Graph:
    """Weights go straight to `NAME.data`, so neither memory nor protobuf's 2 GB limit bounds the model."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._data = path.with_suffix(".data")
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._constants: list[onnx.TensorProto] = []
        self.places: dict[str, dict[str, Any]] = {}  # of each constant in the data file
        self._numbers = count()
        self.scope = ""  # starts the names of new nodes, for profiles

    def input(self, name: str, dtype: DTypeLike, shape: list[int | str]) -> str:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def optional_input(self, name: str, default: NDArray[Any]) -> str:
        self._constants.append(numpy_helper.from_array(default, name))
        return self.input(name, default.dtype, list(default.shape))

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
            offset = file.tell()
            self.places[name] = {
                "file": self._data.name,
                "offset": offset,
                "type": array.dtype.name,
                "count": array.size,
            }
            file.write(array.data)
        tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=helper.np_dtype_to_tensor_dtype(array.dtype))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", self._data.name), ("offset", offset), ("length", array.nbytes)):
            tensor.external_data.add(key=key, value=str(value))
        self._constants.append(tensor)
        return name

    def floats(self, values: ArrayLike, *, external: bool = False) -> str:
        return self.constant(values, np.float32, external=external)

    def compact(self, values: NDArray[np.float32]) -> tuple[str, str]:
        """Stored in float16 where that loses nothing, and widened at load. Returns (float32 value, constant)."""
        lossless = fits_float16(values)
        constant = self.constant(values, np.float16 if lossless else None, external=True)
        return self.op("Cast", constant, to=onnx.TensorProto.FLOAT) if lossless else constant, constant

    def ints(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.ops(1, kind, *inputs, **attributes)[0]

    def ops(self, outputs: int, kind: str, *inputs: str, **attributes: Any) -> list[str]:
        name = f"{self.scope}/{kind}{next(self._numbers)}"
        results = [f"{name}:{index}" for index in range(outputs)]
        domain = "com.microsoft" if kind in _CONTRIB else ""
        self._nodes.append(helper.make_node(kind, inputs, results, name, domain=domain, **attributes))
        return results

    def only_if(self, condition: str, values: list[str], change: Callable[[], list[str]]) -> list[str]:
        """`values`, or where `condition` holds, what the nodes that `change` adds make of them."""
        branches = {}
        for branch, build in (("then", change), ("else", lambda: [self.op("Identity", value) for value in values])):
            first = len(self._nodes)
            outputs = [onnx.ValueInfoProto(name=name) for name in build()]
            nodes, self._nodes = self._nodes[first:], self._nodes[:first]
            branches[f"{branch}_branch"] = helper.make_graph(nodes, branch, [], outputs)
        return self.ops(len(values), "If", condition, **branches)

    def save(self) -> None:
        _save(self._path, self._nodes, self._inputs, self._outputs, self._constants)

    def save_after(self, output: str, path: Path) -> None:
        """The nodes that follow an output, as a graph that takes it as an input. The two share the data file."""
        nodes = self._nodes[1 + next(at for at, node in enumerate(self._nodes) if output in node.output) :]
        used = {name for node in nodes for name in node.input}
        inputs = [value for value in (*self._inputs, *self._outputs) if value.name in used]
        made = {name for node in nodes for name in node.output}
        outputs = [value for value in self._outputs if value.name in made]
        _save(path, nodes, inputs, outputs, [tensor for tensor in self._constants if tensor.name in used])


def _save(path: Path, nodes: list[Any], inputs: list[Any], outputs: list[Any], constants: list[Any]) -> None:
    graph = helper.make_graph(nodes, path.stem, inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    path.write_bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())
