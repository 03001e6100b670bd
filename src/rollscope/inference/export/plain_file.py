"""The file for any ONNX runtime: an observation as the env gives it, to the greedy action as the env takes it."""

import numpy as np

from rollscope.inference.export.actions import add_greedy, add_sent_field
from rollscope.inference.export.graph import Graph, Value
from rollscope.inference.export.masks import ALWAYS_LEGAL, find_observed_mask
from rollscope.inference.export.memory import Memory
from rollscope.inference.export.network import add_network
from rollscope.inference.export.observations import add_columns
from rollscope.inference.export.runtime import Session
from rollscope.inference.export.samples import Samples
from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import MASK_KEY, Field, Path

_OPSET = 17
_STATE = "state"
_NEXT_STATE = "next_state"
_REWARD = "reward"
# The type of Gymnasium's and PettingZoo's masks.
_MASK_DTYPE = np.int8


def _name(root: str, field: Field) -> str:
    return ".".join([root, *map(str, field.path)])


class PlainFile:
    """Builds that file for a policy, and plays it. Only the fields that acting needs are inputs."""

    def __init__(self, policy: NetworkPolicy, masks_in_info: bool) -> None:
        self.policy = policy
        self.notes: list[str] = []
        self._memory = Memory(policy)
        self.memory_size = self._memory.size

        self._observed_mask = find_observed_mask(policy)
        self.takes_masks = policy.obeys_masks and (masks_in_info or policy.observations.has_mask)
        self._has_mask_input = self.takes_masks and self._observed_mask is None
        needed = {fed.field.path for fed in policy.layout.inputs}
        if self._observed_mask is not None:
            needed.update(field.path for field in self._observed_mask.fields)
        self._fields = [field for field in policy.observations.fields if field.path in needed]

    def build(self, opset: int | None) -> Graph:
        """Return the graph."""
        policy = self.policy
        memory = self._memory
        graph = Graph(opset or _OPSET)
        fields = {}
        for field in self._fields:
            fields[field.path] = graph.input(_name("obs", field), field.space.dtype, field.space.shape)
        legal = self._add_legal(graph, fields)
        state = graph.input(_STATE, np.float32, [memory.size]) if memory.size else None
        reward = graph.input(_REWARD, np.float32, []) if memory.reads_reward else None

        previous_step = memory.previous_step(graph, state, reward, rows_like=next(iter(fields.values())))
        columns = add_columns(graph, policy, fields, previous_step)
        outputs = add_network(graph, policy, columns, memory.network_state(graph, state), may_loop=True)
        sampled = add_greedy(graph, policy, outputs.dist_inputs, legal)

        for field in policy.actions.fields:
            sent = add_sent_field(graph, policy.actions, field, graph.columns(sampled, field.span))
            graph.output(_name("action", field), sent, field.space.dtype, field.space.shape)
        if state is not None:
            next_state = memory.after_step(graph, state, outputs.state, sampled)
            graph.output(_NEXT_STATE, next_state, np.float32, [memory.size])
        return graph

    def _add_legal(self, graph: Graph, fields: dict[Path, Value]) -> Value | None:
        """Return the flat mask as booleans, or None if the file obeys none."""
        if self._has_mask_input:
            flags = graph.cast(graph.input(MASK_KEY, _MASK_DTYPE, [self.policy.actions.mask_size]), np.float32)
        elif self._observed_mask is not None:
            mask_fields, places = self._observed_mask
            joined = graph.join([graph.flatten(graph.cast(fields[field.path], np.float32)) for field in mask_fields])
            flags = graph.add("Gather", joined, np.maximum(places, 0), axis=1)
            flags = graph.add("Max", flags, (places == ALWAYS_LEGAL).astype(np.float32))
        else:
            return None
        return graph.add("Greater", flags, np.zeros(1, np.float32))

    def play(self, session: Session, samples: Samples, memory: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Run one step, as `checking.Form` describes it."""
        inputs = {}
        for field in self._fields:
            inputs[_name("obs", field)] = np.array([field.pick(obs) for obs in samples.observations], field.space.dtype)
        if self._has_mask_input:
            inputs[MASK_KEY] = samples.masks.astype(_MASK_DTYPE)
        if self.memory_size:
            inputs[_STATE] = memory
        if self._memory.reads_reward:
            inputs[_REWARD] = samples.rewards
        outputs = session.run(inputs)
        actions = [outputs[_name("action", field)] for field in self.policy.actions.fields]
        return actions, outputs.get(_NEXT_STATE, memory)
