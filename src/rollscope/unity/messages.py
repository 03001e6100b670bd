"""Reading what a player sends, with every size checked, and writing what it is sent."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rollscope.errors import ConfigError, brief
from rollscope.unity.errors import ProtocolError
from rollscope.unity.schema import API_VERSION, GO_ON, envelope_class
from rollscope.unity.sensors import MAX_VALUES, Sensor

# Continuous actions and discrete choices of one behaviour, in all.
MAX_ACTIONS = 2**16
# The values in the observations of one step, once decoded.
MAX_STEP_VALUES = 16 * MAX_VALUES
_CAPABILITIES = ("base", "joined_pngs", "channel_mapping", "hybrid_actions", "variable_length", "groups")
_CURE = "Check that the program is an ML-Agents game, with version 1.0 or later of the package."

# One agent's continuous and discrete actions.
Action = tuple[Sequence[float], Sequence[int]]


@dataclass(frozen=True)
class Behaviour:
    """What the agents of one behaviour and team see and do. The name is like `Walker?team=0`."""

    name: str
    sensors: tuple[Sensor, ...]
    continuous: int
    branches: tuple[int, ...]


class AgentState(NamedTuple):
    """One agent's part of a step. It is either done, or asking for a decision."""

    id: int
    observations: list[np.ndarray]
    reward: float
    done: bool
    interrupted: bool
    # One flag per discrete choice, True if it may not be taken. None if nothing is forbidden.
    forbidden: np.ndarray | None
    group_id: int
    group_reward: float


def parse(data: bytes) -> Any:
    """Return the envelope in some bytes."""
    envelope = envelope_class()()
    from google.protobuf.message import DecodeError

    try:
        envelope.ParseFromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise ProtocolError(f"Unity sent {len(data):,} bytes that are no ML-Agents message. {_CURE}") from None
    if not envelope.HasField("header"):
        raise ProtocolError(f"Unity sent a message with no header. {_CURE}")
    return envelope


def check_hello(hello: Any) -> None:
    """Refuse a player that speaks another major version of the protocol."""
    version = re.match(r"(\d{1,9})\.\d", hello.api)
    if not version:
        raise ProtocolError(f"Unity's first message gives {brief(hello.api)} as its API version. {_CURE}")
    theirs, ours = int(version[1]), int(API_VERSION.partition(".")[0])
    if theirs != ours:
        cure = "Update com.unity.ml-agents to 1.0 or later" if theirs < ours else f"Use a package with API {ours}.x"
        raise ConfigError(
            f"The Unity game speaks ML-Agents API {brief(hello.api)} (package {brief(hello.package)}), and rollscope "
            f"speaks {API_VERSION}. {cure}, and build again."
        )


def welcome(seed: int, areas: int) -> bytes:
    """Return the answer to a player's first message."""
    capabilities = dict.fromkeys(_CAPABILITIES, True)
    init = {"seed": seed, "api": API_VERSION, "package": "rollscope", "capabilities": capabilities, "areas": areas}
    return envelope_class()(header={"status": GO_ON}, input={"init": init}).SerializeToString()


def orders(command: int, actions: Mapping[str, Sequence[Action]], side_channels: bytes, *, hybrid: bool) -> bytes:
    """Return a step or a reset. Players before API 1.3, which are not `hybrid`, read all actions as floats."""
    envelope = envelope_class()(header={"status": GO_ON})
    step = envelope.input.step
    step.SetInParent()
    step.command, step.side_channels = command, side_channels
    for name, chosen in actions.items():
        if chosen:
            add = step.behaviours.add(name=name).value.actions.add
            for continuous, discrete in chosen:
                add(continuous=continuous, discrete=discrete, old_values=None if hybrid else [*continuous, *discrete])
    return envelope.SerializeToString()


class Reader:
    """Reads one player's steps. A behaviour is described only once, with its first agent, which may come mid-run."""

    def __init__(self) -> None:
        self.behaviours: dict[str, Behaviour] = {}
        self._announced: dict[str, tuple[int, tuple[int, ...]]] = {}

    def announce(self, hello: Any) -> None:
        """Note the action sizes of new behaviours."""
        for behaviour in hello.behaviours:
            self._announced[behaviour.name] = _action_sizes(behaviour)

    def read(self, output: Any) -> dict[str, list[AgentState]]:
        """Return the agents in a step, by behaviour, in the order in which they expect their actions."""
        if not output.HasField("step"):
            raise ProtocolError(f"Unity sent a message with no step in it. {_CURE}")
        self.announce(output.init)
        states, values = {}, 0
        for entry in output.step.behaviours:
            if agents := entry.value.agents:
                behaviour = self.behaviours.get(entry.name) or self._describe(entry.name, agents[0])
                values += len(agents) * sum(math.prod(sensor.shape) for sensor in behaviour.sensors)
                if values > MAX_STEP_VALUES:
                    raise ProtocolError(f"One step's observations hold over {MAX_STEP_VALUES:,} values. Send less.")
                states[entry.name] = [_read_agent(agent, behaviour) for agent in agents]
        return states

    def _describe(self, name: str, agent: Any) -> Behaviour:
        if name not in self._announced:
            raise ProtocolError(f"Unity sent agents of the behaviour {brief(name)}, but never its actions. {_CURE}")
        self.behaviours[name] = Behaviour(name, tuple(map(Sensor.of, agent.observations)), *self._announced[name])
        return self.behaviours[name]


def _action_sizes(behaviour: Any) -> tuple[int, tuple[int, ...]]:
    continuous, branches = behaviour.actions.continuous, tuple(behaviour.actions.branches)
    if not continuous and not branches:
        sizes = tuple(behaviour.old_sizes)
        continuous, branches = (sum(sizes[:1]), ()) if behaviour.old_is_continuous else (0, sizes)
    if continuous < 0 or min(branches, default=1) < 1 or continuous + sum(branches) > MAX_ACTIONS:
        raise ProtocolError(
            f"The behaviour {brief(behaviour.name)} has {continuous} continuous actions and branches of "
            f"{brief(list(branches))}. In its Behavior Parameters, give each branch a size of at least 1, "
            f"and keep the total within {MAX_ACTIONS:,}."
        )
    return continuous, branches


def _read_agent(agent: Any, behaviour: Behaviour) -> AgentState:
    try:
        if len(agent.observations) != len(behaviour.sensors):
            raise ProtocolError(
                f"There are {len(agent.observations)} observations, where the first agent had "
                f"{len(behaviour.sensors)}. All agents with one Behavior Name need the same sensors."
            )
        if not math.isfinite(agent.reward + agent.group_reward):
            raise ProtocolError(f"The reward is {agent.reward + agent.group_reward}. Rewards must be finite.")
        observations = list(map(Sensor.read, behaviour.sensors, agent.observations))
        forbidden = None if agent.done else _read_mask(agent.forbidden[:], behaviour)
    except ProtocolError as error:
        raise ProtocolError(f"{error} (Agent {agent.id} of {brief(behaviour.name)}.)") from None
    return AgentState(
        agent.id,
        observations,
        agent.reward,
        agent.done,
        agent.interrupted,
        forbidden,
        agent.group_id,
        agent.group_reward,
    )


def _read_mask(flags: list[bool], behaviour: Behaviour) -> np.ndarray | None:
    if not any(flags):
        return None
    if len(flags) != sum(behaviour.branches):
        raise ProtocolError(f"The action mask has {len(flags)} entries, for branches of {brief(behaviour.branches)}.")
    return np.array(flags)
