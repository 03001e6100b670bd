"""Building an ONNX graph, node by node.

A *value* is the name of a tensor in the graph. Its first axis is the batch, which the shapes given here leave out.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import compose, helper, numpy_helper

from rollscope.errors import ConfigError
from rollscope.storage.layout import versions

Value = str

_BATCH = "batch"
_OLDEST_OPSET = 9
# From this version on, Slice takes its bounds as inputs and not as attributes.
_SLICE_INPUTS_OPSET = 10
# protobuf's limit on one message.
_MAX_FILE_BYTES = 2**31


def element_type(dtype: DTypeLike) -> int:
    """Return ONNX's number for a NumPy type."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """A graph under construction. Its methods use only operators that every opset from 9 on has.

    Args:
        opset: The version of ONNX's operators.
        prefix: Starts the names of its inner values, which must differ from those of a graph that encloses it.
    """

    def __init__(self, opset: int, prefix: str = "") -> None:
        if not _OLDEST_OPSET <= opset <= onnx.defs.onnx_opset_version():
            raise ConfigError(f"ONNX opset {opset} cannot be written. Choose one from {_OLDEST_OPSET} on, such as 17.")
        self.opset = opset
        self._proto = onnx.GraphProto(name=f"{prefix}policy")
        self._prefix = prefix
        self._numbers = itertools.count()
        # Only as many as spare the graph its needless casts.
        self._dtypes: dict[Value, np.dtype] = {}

    def new_name(self, hint: str) -> str:
        """Return a name that no other value has."""
        return f"{self._prefix}{hint}/{next(self._numbers)}"

    # Its edges.

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int]) -> Value:
        """Declare an input."""
        self._proto.input.append(self._declaration(name, dtype, [_BATCH, *shape]))
        self._dtypes[name] = np.dtype(dtype)
        return name

    def output(self, name: str, value: Value, dtype: DTypeLike, shape: Sequence[int]) -> None:
        """Declare a value as an output."""
        self._proto.output.append(self._declaration(name, dtype, [_BATCH, *shape]))
        self._proto.node.append(helper.make_node("Identity", [value], [name]))

    def constant_output(self, name: str, array: np.ndarray) -> None:
        """Declare an output that never changes, and has no batch axis."""
        self._proto.output.append(self._declaration(name, array.dtype, array.shape))
        self._proto.initializer.append(numpy_helper.from_array(array, name))

    def _declaration(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> onnx.ValueInfoProto:
        if any(other.name == name for other in (*self._proto.input, *self._proto.output)):
            raise ConfigError(f"Two fields would both be called {name!r} in the ONNX file. Rename one in the env.")
        sizes = [size if isinstance(size, str) else int(size) for size in shape]
        return helper.make_tensor_value_info(name, element_type(dtype), sizes)

    def describe_inputs(self) -> list[str]:
        """Return each input in words."""
        return [_describe(declaration) for declaration in self._proto.input]

    def describe_outputs(self) -> list[str]:
        """Return each output in words."""
        return [_describe(declaration) for declaration in self._proto.output]

    # Nodes.

    def add(self, operator: str, *inputs: Value | np.ndarray, **attributes: Any) -> Value:
        """Add a node that has one output, and return that. An array among its inputs is stored in the file."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = self.new_name(operator)
        self._proto.node.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, array: np.ndarray) -> Value:
        name = self.new_name("constant")
        self._proto.initializer.append(numpy_helper.from_array(np.array(array, order="C"), name))
        return name

    def cast(self, value: Value, dtype: DTypeLike) -> Value:
        """Return a value in another type."""
        if value in self._dtypes and self._dtypes[value] == np.dtype(dtype):
            return value
        result = self.add("Cast", value, to=element_type(dtype))
        self._dtypes[result] = np.dtype(dtype)
        return result

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        """Return a value with rows of another shape. If their size differs, so does their number."""
        return self.add("Reshape", value, np.array([-1, *shape], np.int64))

    def flatten(self, value: Value) -> Value:
        """Return a value with each row as a vector."""
        return self.add("Flatten", value, axis=1)

    def columns(self, rows: Value, span: slice) -> Value:
        """Return some neighbouring columns."""
        start = int(span.start)
        stop = int(span.stop)
        if self.opset < _SLICE_INPUTS_OPSET:
            return self.add("Slice", rows, starts=[start], ends=[stop], axes=[1])
        return self.add("Slice", rows, *np.array([[start], [stop], [1]], np.int64))

    def join(self, parts: Sequence[Value]) -> Value:
        """Return values side by side."""
        return parts[0] if len(parts) == 1 else self.add("Concat", *parts, axis=1)

    def zeros(self, rows_like: Value, width: int) -> Value:
        """Return float32 zeros, with as many rows as another value has."""
        rows = self.add("Gather", self.add("Shape", rows_like), np.zeros(1, np.int64))
        return self.add("ConstantOfShape", self.add("Concat", rows, np.array([width], np.int64), axis=0))

    def clip(self, value: Value, low: ArrayLike, high: ArrayLike, dtype: DTypeLike = np.float32) -> Value:
        """Return a value within limits, which may differ by column. An infinite limit is none."""
        largest = np.finfo(dtype).max
        for operator, limit in (("Max", low), ("Min", high)):
            if np.isfinite(limit).any():
                value = self.add(operator, value, np.atleast_1d(np.clip(limit, -largest, largest)).astype(dtype))
        return value

    def linear(self, rows: Value, weight: np.ndarray, bias: np.ndarray) -> Value:
        """Return a fully connected layer's outputs. `weight` has shape [outputs, inputs]."""
        return self.add("Gemm", rows, weight, bias, transB=1)

    def one_hot(self, rows: Value, counts: np.ndarray, starts: np.ndarray) -> Value:
        """Return float32 flags for rows of choices, where entry i takes `counts[i]` values from `starts[i]` on."""
        rows = self.cast(rows, np.int64)
        if len(counts) > 1:
            rows = self.add("Gather", rows, np.repeat(np.arange(len(counts), dtype=np.int64), counts), axis=1)
        choices = [np.arange(start, start + count, dtype=np.int64) for count, start in zip(counts, starts, strict=True)]
        return self.cast(self.add("Equal", rows, np.concatenate(choices)), np.float32)

    # Other graphs inside this one.

    def include(self, other: onnx.GraphProto, inputs: Mapping[str, Value]) -> list[Value]:
        """Copy in another graph of this opset, and return its outputs. `inputs` feeds its inputs by their names."""
        prefix = self.new_name("module") + "/"
        renamed = compose.add_prefix_graph(other, prefix)
        for declaration in other.input:
            self._proto.node.append(
                helper.make_node("Identity", [inputs[declaration.name]], [prefix + declaration.name])
            )
        self._proto.initializer.extend(renamed.initializer)
        self._proto.node.extend(renamed.node)
        return [declaration.name for declaration in renamed.output]

    def include_row_by_row(self, other: onnx.GraphProto, inputs: Mapping[str, Value]) -> list[Value]:
        """Do as `include` does for a graph that takes only batches of one, with a loop over the rows."""
        body = Graph(self.opset, prefix=self.new_name("row") + "/")
        outputs = body.include(other, {each.name: body.row_input(each) for each in other.input})
        for value in outputs:
            body.row_output(value)
        results = [self.new_name("Scan") for _ in outputs]
        scanned = [inputs[declaration.name] for declaration in other.input]
        loop = helper.make_node("Scan", scanned, results, body=body.to_proto(), num_scan_inputs=len(scanned))
        self._proto.node.append(loop)
        return results

    def row_input(self, like: onnx.ValueInfoProto) -> Value:
        """In a loop's body: declare an input that is one row of another graph's, and return it as a batch of one."""
        name = self.new_name("input")
        tensor = like.type.tensor_type
        shape = [axis.dim_value for axis in tensor.shape.dim[1:]]
        self._proto.input.append(helper.make_tensor_value_info(name, tensor.elem_type, shape))
        return self.reshape(name, shape)

    def row_output(self, batch_of_one: Value) -> None:
        """In a loop's body: declare an output that is one row of float32 numbers."""
        name = self.reshape(batch_of_one, ())
        self._proto.output.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None]))

    # The result.

    def operators(self) -> set[str]:
        """Return the kinds of node that it has."""
        return {node.op_type for node in self._proto.node}

    def to_proto(self) -> onnx.GraphProto:
        """Return the graph as onnx holds it."""
        return self._proto

    def to_bytes(self, description: str = "") -> bytes:
        """Return the whole file, with the weights inside."""
        if sum(len(tensor.raw_data) for tensor in self._proto.initializer) >= _MAX_FILE_BYTES:
            raise ConfigError("The policy's weights pass the 2 GB that an ONNX file can hold. Train a smaller network.")
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(
            self._proto,
            opset_imports=opsets,
            # The oldest that will do, since runtimes refuse a newer one than they know.
            ir_version=helper.find_min_ir_version_for(opsets),
            producer_name="rollscope",
            producer_version=versions().get("rollscope", ""),
            doc_string=description,
        )
        return model.SerializeToString()


def _describe(declaration: onnx.ValueInfoProto) -> str:
    tensor = declaration.type.tensor_type
    shape = ", ".join(axis.dim_param or str(axis.dim_value) for axis in tensor.shape.dim)
    return f"{declaration.name}: {helper.tensor_dtype_to_np_dtype(tensor.elem_type)} [{shape}]"
