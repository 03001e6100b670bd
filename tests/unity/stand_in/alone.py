"""The stand-in with no trainer: each behaviour plays an ONNX file, which is loaded and fed as ML-Agents does it.

It stops at whatever Unity would throw for, and also at what Unity's Inspector would only warn of.
"""

import os
import re
import struct
import zlib
from typing import NamedTuple

# Before onnxruntime starts, or it would report its use to its makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import wire

MODEL_VERSION = 3
SENTIS_OPSETS = range(7, 16)


class Action(NamedTuple):
    continuous: list[float]
    discrete: list[int]


class Request(NamedTuple):
    """One agent that asks for a decision."""

    agent_id: int
    sensors: list[np.ndarray]
    forbidden: list[bool]


def require(condition, fault):
    if not condition:
        raise SystemExit(f"The model does not fit: {fault}")


def sensor_values(encoded, channels_last):
    """Return what a sensor writes into its tensor, given what it would send. A picture has its channels first."""
    observation = wire.Message(encoded)
    shape = observation.get_ints(1)
    if not observation.get_int(2):
        values = np.float32(observation.get_message(4).get_floats(1)).reshape(shape)
        return values.transpose(2, 0, 1) if len(shape) == 3 and channels_last else values

    files = observation.get_bytes(3).split(wire.PNG_SIGNATURE)[1:]
    planes = np.concatenate([png_planes(file) for file in files]) / 255
    channels = shape[2 if channels_last else 0]
    mapping = np.array(observation.get_ints(5) or ([0, 0, 0] if channels == 1 else range(len(planes))))
    return np.float32([planes[mapping == channel].mean(axis=0) for channel in range(channels)])


def png_planes(chunks):
    """Undo `wire.png`, whose files have one header, one chunk of data and no filters."""
    width, height = struct.unpack_from(">II", chunks, 8)
    data = zlib.decompressobj().decompress(chunks.partition(b"IDAT")[2])
    rows = np.frombuffer(data, np.uint8).reshape(height, -1)[:, 1:]
    return rows.reshape(height, width, 3).transpose(2, 0, 1)


class Model:
    """One behaviour's model, with the memory of each of its agents."""

    def __init__(self, path, continuous, branches, sensor_shapes, deterministic):
        require(path.is_file(), f"there is no {path}")
        self.continuous = continuous
        self.branches = list(branches)
        self.prefix = "deterministic_" if deterministic else ""
        self.memories = {}

        file = onnx.load(path, load_external_data=False)
        onnx.checker.check_model(file, full_check=True)
        require([each.version in SENTIS_OPSETS for each in file.opset_import] == [True], "Sentis cannot read its opset")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(file.SerializeToString(), options)
        self.input_shapes = {each.name: each.shape for each in self.session.get_inputs()}

        # Unity learns about a model by running it once, on zeros.
        require(all(each.type == "tensor(float)" for each in self.session.get_inputs()), "an input is not float")
        outputs = self.run({name: np.zeros([1, *shape[1:]], np.float32) for name, shape in self.input_shapes.items()})
        require(all(np.isfinite(values).all() for values in outputs.values()), "zeros give what is not finite")
        require(self.constant(outputs, "version_number").tolist() == [MODEL_VERSION], "its version is another")
        self.memory_size = int(self.constant(outputs, "memory_size")[0])
        self.check_inputs(sensor_shapes)
        self.check_outputs(outputs)

    @staticmethod
    def constant(outputs, name):
        require(name in outputs and outputs[name].dtype == np.float32, f"it has no float constant {name}")
        return outputs[name]

    def check_inputs(self, sensor_shapes):
        wanted = {f"obs_{index}": list(shape) for index, shape in enumerate(sensor_shapes)}
        if self.branches:
            wanted["action_masks"] = [sum(self.branches)]
        if self.memory_size:
            wanted["recurrent_in"] = [1, self.memory_size]
        found = {name: shape[1:] for name, shape in self.input_shapes.items()}
        require(found == wanted, f"its inputs are {found}, and the behaviour gives {wanted}")
        require(all(isinstance(shape[0], str) for shape in self.input_shapes.values()), "its batch has a fixed size")

    def check_outputs(self, outputs):
        for kind, sizes, width, number_kind in (
            ("continuous", [self.continuous], self.continuous, "f"),
            ("discrete", [self.branches], len(self.branches), "i"),
        ):
            # Unity looks for these names inside the outputs' names.
            is_offered = any(f"{kind}_actions" in name for name in outputs)
            require(is_offered == bool(width), f"it and the behaviour differ on whether there are {kind} actions")
            if width:
                declared = self.constant(outputs, f"{kind}_action_output_shape").tolist()
                require(declared == sizes, f"its {kind} actions are {declared}, and the behaviour's {sizes}")
                actions = outputs.get(f"{self.prefix}{kind}_actions", np.empty(0))
                require((actions.shape, actions.dtype.kind) == ((1, width), number_kind), f"its {kind} output is wrong")
        if self.memory_size:
            require(np.shape(outputs.get("recurrent_out")) == (1, 1, self.memory_size), "recurrent_out is wrong")

    def run(self, inputs):
        names = [each.name for each in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, inputs), strict=True))

    def decide(self, requests):
        """Return an action by agent id, from one run for all."""
        by_sensor = zip(*(request.sensors for request in requests), strict=True)
        inputs = {f"obs_{index}": np.stack(values) for index, values in enumerate(by_sensor)}
        if self.branches:
            nothing = [False] * sum(self.branches)
            inputs["action_masks"] = 1 - np.float32([request.forbidden or nothing for request in requests])
        if self.memory_size:
            empty = np.zeros((1, self.memory_size), np.float32)
            inputs["recurrent_in"] = np.stack([self.memories.get(request.agent_id, empty) for request in requests])
        outputs = self.run(inputs)

        actions = {}
        for row, request in enumerate(requests):
            continuous = outputs[f"{self.prefix}continuous_actions"][row].tolist() if self.continuous else []
            discrete = outputs[f"{self.prefix}discrete_actions"][row].tolist() if self.branches else []
            actions[request.agent_id] = Action(continuous, discrete)
            if self.memory_size:
                self.memories[request.agent_id] = outputs["recurrent_out"][row]
        return actions


class LoneAcademy:
    """Stands where `player.Academy` does, and keeps the return of each life."""

    def __init__(self, options, seed):
        self.options = options
        self.seed = seed
        self.parameters = {}
        self.lives = []
        self._action_sizes = {}
        self._models = {}
        self._requests = {}
        self._returns = {}

    def add_behaviour(self, name, continuous=0, branches=()):
        self._action_sizes.setdefault(name, (continuous, branches))

    def record(self, key, value, aggregation):
        """With no trainer, statistics go nowhere."""

    def report(self, behaviour, agent_id, observations, reward=0.0, group_reward=0.0, done=False, forbidden=(), **_):
        # What is paid before a life's first decision is not the model's doing.
        is_alive = agent_id in self._returns
        self._returns[agent_id] = self._returns[agent_id] + reward + group_reward if is_alive else 0.0
        if done:
            self.lives.append({"agent": f"{behaviour}_{agent_id}", "return": self._returns.pop(agent_id)})
            self._models[behaviour].memories.pop(agent_id, None)
            return
        sensors = [sensor_values(observation, self.options.channels_last) for observation in observations]
        self._requests.setdefault(behaviour, []).append(Request(agent_id, sensors, list(forbidden)))
        if behaviour not in self._models:
            stem = re.sub(r"\W", "_", behaviour.partition("?")[0])
            shapes = [values.shape for values in sensors]
            path = self.options.models / f"{stem}.onnx"
            self._models[behaviour] = Model(path, *self._action_sizes[behaviour], shapes, self.options.deterministic)

    def decide(self):
        requests = self._requests
        self._requests = {}
        return {behaviour: self._models[behaviour].decide(asking) for behaviour, asking in requests.items()}


def play_alone(game_class, options, seed, ticks=60):
    """Play one game, and return the agent and the return of each life that ended, in order."""
    academy = LoneAcademy(options, seed)
    game = game_class(academy)
    game.reset()
    for _ in range(ticks):
        game.report()
        game.act(academy.decide())
    return academy.lives
