"""The file that Unity ML-Agents loads as a behaviour's Model. The C# package fixes its names and shapes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gymnasium import spaces as gym

from rollscope.errors import ConfigError, brief, listing
from rollscope.inference.export.actions import add_box_draw, add_sent_field
from rollscope.inference.export.graph import Graph, Value, element_type
from rollscope.inference.export.memory import Memory
from rollscope.inference.export.network import add_network
from rollscope.inference.export.observations import add_columns
from rollscope.inference.export.runtime import Session
from rollscope.inference.export.samples import Samples
from rollscope.networks.distributions import MASKED_LOGIT
from rollscope.policies.network import NetworkPolicy
from rollscope.policies.q_values import QPolicy
from rollscope.spaces import Field, ImageBox, Spaces, leaves
from rollscope.unity.behavior_spaces import action_space

# ML-Agents' own trainer writes the first. A user's module may need later operators, and Sentis reads up to the second.
_OPSET = 9
_MODULE_OPSET = 15
# The layout of model that package 2.0 brought in.
_MODEL_VERSION = 3
# What torch may write and Sentis cannot run.
_LACKING_OPERATORS = {"GRU", "RNN", "If", "Loop", "Scan"}
_MAX_PIXEL = np.array([255], np.float32)

_MASKS = "action_masks"
_MEMORY_IN = "recurrent_in"
_MEMORY_OUT = "recurrent_out"
_GREEDY_CONTINUOUS = "deterministic_continuous_actions"
_GREEDY_DISCRETE = "deterministic_discrete_actions"


class _Sensor(NamedTuple):
    """One input. Unity gives pictures with their channels first, and from 0 to 1, however it sent them in training."""

    name: str
    field: Field

    @property
    def is_png(self) -> bool:
        return bool(self.field.space.dtype == np.uint8)

    @property
    def was_channels_last(self) -> bool:
        space = self.field.space
        return self.is_png or (isinstance(space, ImageBox) and space.height_axis == 0)

    @property
    def shape(self) -> tuple[int, ...]:
        if not self.was_channels_last:
            return self.field.space.shape
        height, width, channels = self.field.space.shape
        return channels, height, width

    def add_input(self, graph: Graph) -> Value:
        """Declare it, and return its values as training saw them."""
        values = graph.input(self.name, np.float32, self.shape)
        if self.is_png:
            # A PNG holds whole numbers. These opsets round only by way of Floor.
            scaled = graph.add("Mul", values, _MAX_PIXEL)
            values = graph.add("Floor", graph.add("Add", scaled, np.array([0.5], np.float32)))
        return graph.add("Transpose", values, perm=[0, 2, 3, 1]) if self.was_channels_last else values

    def as_unity_gives_it(self, observations: Sequence[object]) -> np.ndarray:
        values = np.array([self.field.pick(obs) for obs in observations], np.float32)
        if self.was_channels_last:
            values = np.moveaxis(values, 3, 1)
        return np.ascontiguousarray(values / _MAX_PIXEL if self.is_png else values)


class UnityFile:
    """Builds that file for a policy, and plays it.

    Raises:
        ConfigError: If the policy's spaces are not those of a behaviour, or it needs what Unity cannot give.
    """

    def __init__(self, policy: NetworkPolicy) -> None:
        _require_spaces_of_a_behaviour(policy.spaces)
        if policy.config.previous:
            raise ConfigError(
                "The policy reads its previous action or reward, which Unity does not give to a model. Train without "
                "model.previous. If the agent needs them, add them to its observations in the game."
            )
        self.policy = policy
        self._memory = Memory(policy)
        self.memory_size = self._memory.size
        self._sensors = [_Sensor(f"obs_{index}", field) for index, field in enumerate(policy.observations.fields)]
        self._branches = _branches_of(policy.spaces.action)
        self.takes_masks = bool(self._branches) and policy.obeys_masks
        self.notes = _notes_on(policy, self._sensors)

    def build(self, opset: int | None) -> Graph:
        """Return the graph."""
        policy = self.policy
        graph = Graph(opset or (_OPSET if policy.config.module is None else _MODULE_OPSET))
        # Unity wants an input for every sensor, even one that the policy ignores.
        fields = {sensor.field.path: sensor.add_input(graph) for sensor in self._sensors}
        allowed = graph.input(_MASKS, np.float32, [sum(self._branches)]) if self._branches else None
        memory = graph.flatten(graph.input(_MEMORY_IN, np.float32, [1, self.memory_size])) if self.memory_size else None

        columns = add_columns(graph, policy, fields, previous_step=())
        outputs = add_network(graph, policy, columns, self._memory.network_state(graph, memory), may_loop=False)

        graph.constant_output("version_number", np.array([_MODEL_VERSION], np.float32))
        graph.constant_output("memory_size", np.array([self.memory_size], np.float32))
        if policy.distribution.box_entries.size:
            self._add_continuous_actions(graph, outputs.dist_inputs)
        if allowed is not None:
            self._add_discrete_actions(graph, outputs.dist_inputs, allowed)
        if memory is not None:
            next_memory = self._memory.after_step(graph, memory, outputs.state, sampled=None)
            shape = [1, self.memory_size]
            graph.output(_MEMORY_OUT, graph.reshape(next_memory, shape), np.float32, shape)

        if lacking := graph.operators() & _LACKING_OPERATORS:
            raise ConfigError(
                f"model.module needs the ONNX operators {listing(lacking)}, which Unity cannot run. Use nn.LSTM or "
                "nn.GRUCell for a recurrent layer, and reshape in place of squeeze."
            )
        return graph

    def _add_continuous_actions(self, graph: Graph, dist_inputs: Value) -> None:
        policy = self.policy
        # They come before any discrete ones.
        factor = policy.distribution.layouts()[0]
        field = policy.actions.fields[0]
        for name, with_noise in (("continuous_actions", True), (_GREEDY_CONTINUOUS, False)):
            sampled = add_box_draw(graph, policy, factor, dist_inputs, with_noise=with_noise)
            graph.output(name, add_sent_field(graph, policy.actions, field, sampled), np.float32, [factor.draws])
        graph.constant_output("continuous_action_output_shape", np.array([factor.draws], np.float32))

    def _add_discrete_actions(self, graph: Graph, dist_inputs: Value, allowed: Value) -> None:
        stop = self.policy.distribution.input_size
        logits = graph.columns(dist_inputs, slice(stop - sum(self._branches), stop))
        if self.takes_masks:
            # Unity first runs the model with nothing allowed, so what is added must be finite.
            forbidden = graph.add("Sub", np.ones(1, np.float32), allowed)
            logits = graph.add("Add", logits, graph.add("Mul", forbidden, np.array([MASKED_LOGIT])))

        greedy = []
        drawn = []
        start = 0
        for size in self._branches:
            branch = graph.columns(logits, slice(start, start + size))
            start += size
            greedy.append(graph.add("ArgMax", branch, axis=1, keepdims=1))
            # Q-values are no probabilities, so DQN has nothing to draw from.
            drawn.append(greedy[-1] if isinstance(self.policy, QPolicy) else _add_draw(graph, branch))
        graph.output("discrete_actions", graph.join(drawn), np.int64, [len(drawn)])
        graph.output(_GREEDY_DISCRETE, graph.join(greedy), np.int64, [len(greedy)])
        graph.constant_output("discrete_action_output_shape", np.array([self._branches], np.float32))

    def play(self, session: Session, samples: Samples, memory: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Run one step with Deterministic Inference, as `checking.Form` describes it."""
        inputs = {sensor.name: sensor.as_unity_gives_it(samples.observations) for sensor in self._sensors}
        if self._branches:
            inputs[_MASKS] = samples.masks.astype(np.float32)
        if self.memory_size:
            inputs[_MEMORY_IN] = memory[:, None]
        outputs = session.run(inputs)
        actions = [outputs[name] for name in (_GREEDY_CONTINUOUS, _GREEDY_DISCRETE) if name in outputs]
        return actions, outputs[_MEMORY_OUT][:, 0] if self.memory_size else memory


def _add_draw(graph: Graph, logits: Value) -> Value:
    """Return a choice drawn from the softmax of some logits, shape [batch, 1]."""
    # Multinomial gets the logarithms of probabilities, as in the files of ML-Agents' own trainer.
    log_probabilities = graph.add("LogSoftmax", logits, axis=1)
    return graph.add("Multinomial", log_probabilities, dtype=element_type(np.int64), sample_size=1)


def _branches_of(space: gym.Space) -> tuple[int, ...]:
    *_, (_, last) = leaves(space)
    return tuple(last.nvec.ravel().tolist()) if isinstance(last, gym.MultiDiscrete) else ()


def _require_spaces_of_a_behaviour(spaces: Spaces) -> None:
    sensors = spaces.observation.spaces if isinstance(spaces.observation, gym.Tuple) else [spaces.observation]
    (_, first), *_ = leaves(spaces.action)
    continuous = first.low.size if isinstance(first, gym.Box) else 0
    branches = _branches_of(spaces.action)
    has_actions = bool(continuous or branches) and spaces.action == action_space(continuous, branches)
    if not has_actions or not all(map(_is_sensor, sensors)):
        raise ConfigError(
            f"The policy observes {brief(spaces.observation, 120)} and acts in {brief(spaces.action, 120)}, as no "
            "Unity behaviour does. Train it on a Unity game, or export it without --unity."
        )


def _is_sensor(space: gym.Space) -> bool:
    if not isinstance(space, gym.Box):
        return False
    if space.dtype == np.uint8:
        return len(space.shape) == 3
    return space.dtype == np.float32 and 1 <= len(space.shape) <= 3


def _notes_on(policy: NetworkPolicy, sensors: Sequence[_Sensor]) -> list[str]:
    notes = []
    for sensor in sensors:
        if sensor.is_png and sensor.shape[0] == 1:
            notes.append(
                f"{sensor.name} is a PNG with one channel. That is fine for a grey camera, but a grid sensor with one "
                "tag arrives in training at a third of its value. For such a grid, train with its compression at None."
            )
        elif len(sensor.shape) == 3 and not (sensor.is_png or isinstance(sensor.field.space, ImageBox)):
            notes.append(
                f"{sensor.name} is taken to have its channels first, as from version 3 of Unity's package on. "
                "The checkpoint does not say which of its axes they are."
            )
    if policy.config.module is not None:
        notes.append("Unity runs only some of ONNX's operators. Its Inspector names any in model.module that it lacks.")
    return notes
