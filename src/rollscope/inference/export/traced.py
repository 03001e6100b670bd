"""A user's torch module as nodes, by torch's tracing exporter.

A trace records the operations of one call, so whatever Python decided in that call is fixed in it. Two such things
are looked for: the size of the batch, here, and the values of tensors, in `value_reads`.
"""

import contextlib
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from rollscope.errors import ConfigError, listing
from rollscope.inference.export import samples
from rollscope.inference.export.graph import Graph, Value
from rollscope.inference.export.runtime import Session
from rollscope.inference.export.value_reads import find_value_read
from rollscope.networks.torch.network import TorchNetwork
from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import VECTOR
from rollscope.utils.imports import parameters

# An output below this may be a mask's doing, and says nothing of the size of the others.
_MASKED = -99.0
_EXAMPLE_ROWS = 16
# A batch of one broadcasts, which would hide a size that the trace has fixed.
_TRACED_ROWS = 3
# The batches that a trace is tried on.
_OTHER_SIZES = (slice(1), slice(2), slice(_EXAMPLE_ROWS))
_SINGLE_ROWS = tuple(slice(row, row + 1) for row in range(_EXAMPLE_ROWS))
_OR_THE_ACTOR = "Otherwise, run the policy with rs.load_policy."


class _Step(nn.Module):
    """One step of a network, as a function of plain tensors: the columns in order, and then any state."""

    def __init__(self, network: TorchNetwork, column_names: Sequence[str]) -> None:
        super().__init__()
        # The exporter finds weights through `state_dict`, which the module itself may have redefined.
        self.weights = nn.ParameterList(network.module.parameters())
        self._network = network
        self._column_names = column_names
        self._is_recurrent = network.initial_state.size > 0
        self.output_names = ["dist_inputs", "next_state"] if self._is_recurrent else ["dist_inputs"]

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        columns = dict(zip(self._column_names, tensors, strict=False))
        if VECTOR not in columns:
            columns[VECTOR] = torch.zeros(tensors[0].shape[0], 0)
        dist_inputs, _, next_state = self._network.step(columns, tensors[-1].clone() if self._is_recurrent else None)
        outputs = [dist_inputs] if next_state is None else [dist_inputs, next_state]
        return tuple(output.detach() for output in outputs)


def add_user_module(
    graph: Graph,
    policy: NetworkPolicy,
    network: TorchNetwork,
    columns: Mapping[str, Value],
    state: Value | None,
    *,
    may_loop: bool,
) -> tuple[Value, Value | None]:
    """Return the distribution inputs and the next state. The arguments are those of `add_network`.

    Raises:
        ConfigError: If no trace computes what the module does.
    """
    step = _Step(network, list(columns))
    examples = _example_inputs(policy, network, list(columns))
    values = [*columns.values()] if state is None else [*columns.values(), state]
    inputs = dict(zip(examples, values, strict=True))
    _refuse_what_no_trace_holds(step, examples)

    traced = _trace(step, examples, graph.opset, rows=_TRACED_ROWS)
    if _matches(step, examples, traced, graph.opset, _OTHER_SIZES):
        outputs = graph.include(traced, inputs)
    else:
        traced = _trace(step, examples, graph.opset, rows=1)
        if not _matches(step, examples, traced, graph.opset, _SINGLE_ROWS):
            raise ConfigError(
                "The ONNX file would not compute what model.module does. Its forward must be torch operations on its "
                f"arguments, with no NumPy, no .data, and nothing kept from one call for the next. {_OR_THE_ACTOR}"
            )
        # A loop needs an input to count the rows by.
        if not may_loop or not traced.input:
            raise ConfigError(
                "model.module fixes the size of the batch when it is traced, and the file must take any. "
                "In its forward, write x.shape[0] for len(x), and do not loop over the rows."
            )
        outputs = graph.include_row_by_row(traced, inputs)
    return outputs[0], None if state is None else outputs[1]


def _example_inputs(policy: NetworkPolicy, network: TorchNetwork, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Return rows for each input of a `_Step`, in the types that `add_columns` gives."""
    observations = samples.SampleMaker(policy).draw(_EXAMPLE_ROWS).observations
    prepared = policy.prepare_for_acting(policy.encode_for_acting(observations))
    images = {fed.field.name for fed in policy.layout.images}
    arrays = [prepared[name].astype(np.float32) if name in images else prepared[name] for name in names]
    if network.initial_state.size:
        # The state after one step differs from row to row, and the initial one would not.
        state = network.act(prepared, np.tile(network.initial_state, (_EXAMPLE_ROWS, 1))).state
        assert state is not None
        arrays.append(state)
    return {f"input_{index}": array for index, array in enumerate(arrays)}


def _tensors(examples: Mapping[str, np.ndarray], rows: slice) -> tuple[Tensor, ...]:
    return tuple(torch.tensor(array[rows]) for array in examples.values())


def _refuse_what_no_trace_holds(step: _Step, examples: Mapping[str, np.ndarray]) -> None:
    rows = slice(_TRACED_ROWS)
    with torch.no_grad():
        first = step(*_tensors(examples, rows))
        second = step(*_tensors(examples, rows))
        if not all(_are_close(one.numpy(), other.numpy()) for one, other in zip(first, second, strict=True)):
            raise ConfigError(
                "model.module gives two answers for one input, so no file can give its actions. Draw no noise unless "
                "self.training, and keep what it remembers in the state of initial_state()."
            )
        place = find_value_read(step, lambda: _tensors(examples, rows))
    if place is not None:
        raise ConfigError(
            f"model.module depends on a tensor's value in Python, at {place}. An ONNX file would always do what it did "
            f"for one observation. Use torch operations there, such as torch.where for an `if`. {_OR_THE_ACTOR}"
        )


def _trace(step: _Step, examples: Mapping[str, np.ndarray], opset: int, rows: int) -> onnx.GraphProto:
    """Return the graph of one call. It is declared for any size of batch, unless it is traced with one row."""
    options: dict[str, Any] = {"input_names": list(examples), "output_names": step.output_names, "opset_version": opset}
    if rows > 1:
        options["dynamic_axes"] = {name: {0: "batch"} for name in (*examples, *step.output_names)}
    if "dynamo" in parameters(torch.onnx.export):
        # The other exporter needs onnxscript, takes seconds, and cannot write the opsets that Unity reads.
        options["dynamo"] = False
    # Without this, an operation that ONNX lacks makes torch print its whole graph.
    options["operator_export_type"] = torch.onnx.OperatorExportTypes.ONNX_FALLTHROUGH
    file = io.BytesIO()
    try:
        with _plain_operations(), warnings.catch_warnings():
            # It warns of each thing that a trace might get wrong. The result is tested instead.
            warnings.simplefilter("ignore")
            torch.onnx.export(step, _tensors(examples, slice(rows)), file, **options)  # type: ignore[arg-type]
    except Exception as error:
        raise _untraceable_error(opset, reason=str(error).strip().partition("\n")[0][:300]) from error
    traced = onnx.load_from_string(file.getvalue()).graph
    if lacking := {node.op_type for node in traced.node if node.domain}:
        raise _untraceable_error(opset, reason=f"it has no form there for {listing(lacking)}.")
    return traced


def _untraceable_error(opset: int, reason: str) -> ConfigError:
    return ConfigError(
        f"torch cannot export model.module to ONNX opset {opset}: {reason}\n"
        f"Write that step with other torch operations, or if you chose the opset, take a later one. {_OR_THE_ACTOR}"
    )


@contextlib.contextmanager
def _plain_operations() -> Iterator[None]:
    """Keep attention layers from using their fused kernels, which ONNX lacks."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


def _matches(
    step: _Step, examples: Mapping[str, np.ndarray], traced: onnx.GraphProto, opset: int, batches: Sequence[slice]
) -> bool:
    """Say whether a trace gives the module's outputs, on these batches of the examples."""
    graph = Graph(opset)
    graph.to_proto().CopyFrom(traced)
    feeds = [{each.name: examples[each.name][rows] for each in traced.input} for rows in batches]
    try:
        session = Session(graph.to_bytes())
        found = [session.run(inputs).values() for inputs in feeds]
    except Exception:
        # onnxruntime's errors share no narrower class.
        return False
    with torch.no_grad():
        expected = [step(*_tensors(examples, rows)) for rows in batches]
    by_output = zip(zip(*found, strict=True), zip(*expected, strict=True), strict=True)
    return all(_are_close(np.concatenate(ours, axis=None), np.concatenate(its, axis=None)) for ours, its in by_output)


def _are_close(found: np.ndarray, expected: np.ndarray) -> bool:
    if found.shape != expected.shape:
        return False
    tolerance = samples.rounding_tolerance(expected[expected > _MASKED])
    return bool(np.allclose(found, expected, rtol=samples.ROUNDING, atol=tolerance, equal_nan=True))
