"""The specs, steps and actions of `mlagents_envs.base_env`."""

import abc
import enum
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from rollscope.unity.messages import AgentState, Behavior
from rollscope.unity.sensors import Sensor

AgentId = int
GroupId = int
BehaviorName = str


class ActionTuple:
    """Continuous and discrete actions, each with a row per agent. A part that is not given has no columns."""

    discrete_dtype = np.int32

    def __init__(self, continuous: Any = None, discrete: Any = None) -> None:
        self.continuous: Any = None
        self.discrete: Any = None
        for add, given in (self.add_continuous, continuous), (self.add_discrete, discrete):
            if given is not None:
                add(given)

    def add_continuous(self, continuous: Any) -> None:
        """Set the continuous part."""
        self.continuous = np.asarray(continuous, np.float32)
        if self.discrete is None:
            self.discrete = np.empty((*self.continuous.shape[:1], 0), np.int32)

    def add_discrete(self, discrete: Any) -> None:
        """Set the discrete part."""
        self.discrete = np.asarray(discrete, np.int32)
        if self.continuous is None:
            self.continuous = np.empty((*self.discrete.shape[:1], 0), np.float32)


class ActionSpec(NamedTuple):
    """How many continuous actions a behaviour has, and how many choices in each discrete branch."""

    continuous_size: int
    discrete_branches: tuple[int, ...]

    @property
    def discrete_size(self) -> int:
        """The number of branches."""
        return len(self.discrete_branches)

    def is_discrete(self) -> bool:
        """Say whether all actions are discrete."""
        return bool(self.discrete_branches) and not self.continuous_size

    def is_continuous(self) -> bool:
        """Say whether all actions are continuous."""
        return bool(self.continuous_size) and not self.discrete_branches

    def empty_action(self, n_agents: int) -> ActionTuple:
        """Return zeros for some agents."""
        return ActionTuple(np.zeros((n_agents, self.continuous_size)), np.zeros((n_agents, self.discrete_size)))

    def random_action(self, n_agents: int) -> ActionTuple:
        """Return actions for some agents from NumPy's global generator. Masks are not heeded."""
        amounts, choices = (np.random.random((n_agents, size)) for size in (self.continuous_size, self.discrete_size))
        return ActionTuple(2 * amounts - 1, choices * self.discrete_branches)


class DimensionProperty(enum.IntFlag):
    """What one axis of an observation means."""

    UNSPECIFIED = 0
    NONE = 1
    TRANSLATIONAL_EQUIVARIANCE = 2
    VARIABLE_SIZE = 4


class ObservationType(enum.Enum):
    """Whether an observation is a goal."""

    DEFAULT, GOAL_SIGNAL = range(2)


class ObservationSpec(NamedTuple):
    """One sensor."""

    shape: tuple[int, ...]
    dimension_property: tuple[DimensionProperty, ...]
    observation_type: ObservationType
    name: str


class BehaviorSpec(NamedTuple):
    """What a behaviour's agents see and do."""

    observation_specs: list[ObservationSpec]
    action_spec: ActionSpec


def spec_of(behaviour: Behavior) -> BehaviorSpec:
    """Return a behaviour in ML-Agents' terms."""
    sensors = []
    for sensor in behaviour.sensors:
        axes = tuple(DimensionProperty(flags & 7) for flags in sensor.dimensions or [0] * len(sensor.shape))
        sensors.append(ObservationSpec(sensor.shape, axes, ObservationType(int(sensor.kind == 1)), sensor.name))
    return BehaviorSpec(sensors, ActionSpec(behaviour.continuous, behaviour.branches))


class DecisionStep(NamedTuple):
    """One agent that needs an action."""

    obs: list[np.ndarray]
    reward: float
    agent_id: AgentId
    action_mask: list[np.ndarray] | None
    group_id: GroupId
    group_reward: float


class TerminalStep(NamedTuple):
    """One agent whose episode has ended."""

    obs: list[np.ndarray]
    reward: float
    interrupted: bool
    agent_id: AgentId
    group_id: GroupId
    group_reward: float


def _as_floats(sensor: Sensor, values: Sequence[np.ndarray]) -> np.ndarray:
    """Stack one sensor's observations, with pictures from 0 to 1 and laid out as the player declares them."""
    if not sensor.compressed:
        return np.array(values, np.float32).reshape(len(values), *sensor.shape)
    pictures = np.array(values, np.float32).reshape(len(values), *sensor.picture_shape) / 255
    return np.ascontiguousarray(pictures.transpose(0, 3, 1, 2)) if sensor.channels_first else pictures


class _Steps(Mapping[AgentId, Any]):
    """Some agents of one behaviour. Attributes have a row per agent, and `steps[id]` picks one agent's."""

    _row: ClassVar[Any]

    def __init__(self, behaviour: Behavior, states: Sequence[AgentState]) -> None:
        sensors = enumerate(behaviour.sensors)
        self.obs = [_as_floats(sensor, [state.observations[index] for state in states]) for index, sensor in sensors]
        self.agent_id = np.array([state.id for state in states], np.int32)
        self.group_id = np.array([state.group_id for state in states], np.int32)
        self.reward = np.array([state.reward for state in states], np.float32)
        self.group_reward = np.array([state.group_reward for state in states], np.float32)
        self.agent_id_to_index = {state.id: index for index, state in enumerate(states)}

    def __len__(self) -> int:
        return self.agent_id.size

    def __iter__(self) -> Iterator[AgentId]:
        return iter(self.agent_id)

    def __getitem__(self, agent_id: AgentId) -> Any:
        index = self.agent_id_to_index[agent_id]

        def pick(column: Any) -> Any:
            return None if column is None else list(map(pick, column)) if isinstance(column, list) else column[index]

        return self._row(*(pick(getattr(self, name)) for name in self._row._fields))


class DecisionSteps(_Steps):
    """The agents that need actions. `action_mask` has an array per branch, in which True means forbidden."""

    _row = DecisionStep

    def __init__(self, behaviour: Behavior, states: Sequence[AgentState]) -> None:
        super().__init__(behaviour, states)
        self.action_mask: list[np.ndarray] | None = None
        if behaviour.branches:
            forbidden = np.zeros((len(states), sum(behaviour.branches)), bool)
            for row, state in zip(forbidden, states, strict=True):
                row[:] = False if state.forbidden is None else state.forbidden
            self.action_mask = np.split(forbidden, np.cumsum(behaviour.branches)[:-1], axis=1)


class TerminalSteps(_Steps):
    """The agents whose episodes have ended. `interrupted` marks those that ran out of steps."""

    _row = TerminalStep

    def __init__(self, behaviour: Behavior, states: Sequence[AgentState]) -> None:
        super().__init__(behaviour, states)
        self.interrupted = np.array([state.interrupted for state in states], bool)


class BaseEnv(abc.ABC):
    """The type that programs name for a UnityEnvironment."""

    @abc.abstractmethod
    def close(self) -> None:
        """End the game."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
