"""Reading what a player sends, with every size checked, and writing what it is sent."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rollscope.errors import ConfigError, brief
from rollscope.unity.errors import ProtocolError
from rollscope.unity.schema import API_VERSION, STATUS_OK, STATUS_QUIT, Proto, envelope_class
from rollscope.unity.sensors import MAX_VALUES, Sensor

# The limit on one behaviour's continuous actions and discrete choices, in all.
MAX_ACTIONS = 2**16
# The limit on the values in the observations of one step, once decoded.
MAX_STEP_VALUES = 16 * MAX_VALUES
_CAPABILITIES = ("base", "joined_pngs", "channel_mapping", "hybrid_actions", "variable_length", "groups")
_CHECK_THE_GAME = "Check that the program is an ML-Agents game, with version 1.0 or later of the package."

# One agent's action, as (continuous values, one choice for each branch).
Action = tuple[Sequence[float], Sequence[int]]


@dataclass(frozen=True)
class Behavior:
    """What the agents of one behaviour and one of Unity's teams see and do."""

    name: str
    """As in `Walker?team=0`."""
    sensors: tuple[Sensor, ...]
    continuous: int
    """The number of continuous actions."""
    branches: tuple[int, ...]
    """The number of choices in each discrete action."""


class AgentState(NamedTuple):
    """One agent's part of a step. It is either done, or asking for a decision."""

    id: int
    observations: list[np.ndarray]
    reward: float
    done: bool
    interrupted: bool
    """Whether an agent that is done was stopped by a time limit."""
    forbidden: np.ndarray | None
    """One flag per discrete choice, True if it may not be taken. None if nothing is forbidden."""
    group_id: int
    group_reward: float


class _ActionSizes(NamedTuple):
    continuous: int
    branches: tuple[int, ...]


def welcome_message(seed: int, areas: int) -> bytes:
    """Return the answer to a player's first message."""
    welcome = {
        "seed": seed,
        "api": API_VERSION,
        "package": "rollscope",
        "capabilities": dict.fromkeys(_CAPABILITIES, True),
        "areas": areas,
    }
    envelope = envelope_class()(header={"status": STATUS_OK}, input={"init": welcome})
    return envelope.SerializeToString()


def command_message(code: int, actions: Mapping[str, Sequence[Action]], side_channels: bytes, *, hybrid: bool) -> bytes:
    """Return the message that makes a player step or reset.

    Args:
        code: STEP or RESET.
        actions: By behaviour, an action for each agent that asked for one, in the order in which they asked.
        side_channels: The side channels' messages, joined.
        hybrid: Whether the player has API 1.3 or later. Earlier ones read all actions from one list of floats.
    """
    envelope = envelope_class()(header={"status": STATUS_OK})
    command = envelope.input.step
    # protobuf would leave out a command whose fields are all zero or empty.
    command.SetInParent()
    command.code = code
    command.side_channels = side_channels
    for name, behaviour_actions in actions.items():
        if not behaviour_actions:
            continue
        add_action = command.behaviours.add(name=name).value.actions.add
        for continuous, discrete in behaviour_actions:
            old_values = None if hybrid else [*continuous, *discrete]
            add_action(continuous=continuous, discrete=discrete, old_values=old_values)
    return envelope.SerializeToString()


def quit_message() -> bytes:
    """Return the message that makes a player quit."""
    envelope = envelope_class()(header={"status": STATUS_QUIT})
    return envelope.SerializeToString()


def parse(data: bytes) -> Proto:
    """Return the envelope that a player has sent."""
    envelope = envelope_class()()
    # Only after `envelope_class`, which says how to install protobuf if it is missing.
    from google.protobuf.message import DecodeError

    try:
        envelope.ParseFromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise ProtocolError(
            f"Unity sent {len(data):,} bytes that are no ML-Agents message. {_CHECK_THE_GAME}"
        ) from None
    if not envelope.HasField("header"):
        raise ProtocolError(f"Unity sent a message with no header. {_CHECK_THE_GAME}")
    return envelope


def check_hello(hello: Proto) -> None:
    """Refuse a player that speaks another major version of the protocol."""
    version = re.match(r"(?P<major>\d{1,9})\.\d", hello.api)
    if not version:
        raise ProtocolError(f"Unity's first message gives {brief(hello.api)} as its API version. {_CHECK_THE_GAME}")
    their_major = int(version["major"])
    our_major = int(API_VERSION.partition(".")[0])
    if their_major == our_major:
        return
    if their_major < our_major:
        advice = "Update com.unity.ml-agents to 1.0 or later"
    else:
        advice = f"Use a package with API {our_major}.x"
    raise ConfigError(
        f"The Unity game speaks ML-Agents API {brief(hello.api)} (package {brief(hello.package)}), and rollscope "
        f"speaks {API_VERSION}. {advice}, and build again."
    )


class StepReader:
    """Reads one player's steps. A behaviour is described only once, with its first agent, which may come mid-run."""

    def __init__(self) -> None:
        self.behaviours: dict[str, Behavior] = {}
        self._action_sizes: dict[str, _ActionSizes] = {}

    def read_action_sizes(self, hello: Proto) -> None:
        """Remember the action sizes of the behaviours that a player announces."""
        for behaviour in hello.behaviours:
            self._action_sizes[behaviour.name] = _read_action_sizes(behaviour)

    def read(self, output: Proto) -> dict[str, list[AgentState]]:
        """Return the agents in a step, by behaviour, in the order in which they expect their actions."""
        if not output.HasField("step"):
            raise ProtocolError(f"Unity sent a message with no step in it. {_CHECK_THE_GAME}")
        self.read_action_sizes(output.init)
        states = {}
        step_values = 0
        for entry in output.step.behaviours:
            agents = entry.value.agents
            if not agents:
                continue
            if entry.name not in self.behaviours:
                self.behaviours[entry.name] = self._describe(entry.name, first_agent=agents[0])
            behaviour = self.behaviours[entry.name]

            agent_values = sum(math.prod(sensor.shape) for sensor in behaviour.sensors)
            step_values += len(agents) * agent_values
            if step_values > MAX_STEP_VALUES:
                raise ProtocolError(f"One step's observations hold over {MAX_STEP_VALUES:,} values. Send less.")
            states[entry.name] = [_read_agent(agent, behaviour) for agent in agents]
        return states

    def _describe(self, name: str, first_agent: Proto) -> Behavior:
        if name not in self._action_sizes:
            raise ProtocolError(
                f"Unity sent agents of the behaviour {brief(name)}, but never its actions. {_CHECK_THE_GAME}"
            )
        sizes = self._action_sizes[name]
        sensors = tuple(Sensor.of(observation) for observation in first_agent.observations)
        return Behavior(name, sensors, sizes.continuous, sizes.branches)


def _read_action_sizes(behaviour: Proto) -> _ActionSizes:
    continuous = behaviour.actions.continuous
    branches = tuple(behaviour.actions.branches)
    if not continuous and not branches and behaviour.old_sizes:
        # A player from before API 1.3.
        if behaviour.old_is_continuous:
            continuous = behaviour.old_sizes[0]
        else:
            branches = tuple(behaviour.old_sizes)
    if continuous < 0 or any(size < 1 for size in branches) or continuous + sum(branches) > MAX_ACTIONS:
        raise ProtocolError(
            f"The behaviour {brief(behaviour.name)} has {continuous} continuous actions and branches of "
            f"{brief(list(branches))}. In its Behavior Parameters, give each branch a size of at least 1, "
            f"and keep the total within {MAX_ACTIONS:,}."
        )
    return _ActionSizes(continuous, branches)


def _read_agent(agent: Proto, behaviour: Behavior) -> AgentState:
    try:
        if len(agent.observations) != len(behaviour.sensors):
            raise ProtocolError(
                f"There are {len(agent.observations)} observations, where the first agent had "
                f"{len(behaviour.sensors)}. All agents with one Behavior Name need the same sensors."
            )
        total_reward = agent.reward + agent.group_reward
        if not math.isfinite(total_reward):
            raise ProtocolError(f"The reward is {total_reward}. Rewards must be finite.")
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


def _read_mask(flags: list[bool], behaviour: Behavior) -> np.ndarray | None:
    if not any(flags):
        return None
    if len(flags) != sum(behaviour.branches):
        raise ProtocolError(f"The action mask has {len(flags)} entries, for branches of {brief(behaviour.branches)}.")
    return np.array(flags)
