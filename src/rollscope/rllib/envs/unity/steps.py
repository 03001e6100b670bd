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
# The bits that DimensionProperty has names for.
_KNOWN_DIMENSION_FLAGS = 0b111


class ActionTuple:
    """Continuous and discrete actions, each with a row per agent. A part that is not given has no columns."""

    discrete_dtype = np.int32

    def __init__(self, continuous: Any = None, discrete: Any = None) -> None:
        self.continuous: Any = None
        self.discrete: Any = None
        if continuous is not None:
            self.add_continuous(continuous)
        if discrete is not None:
            self.add_discrete(discrete)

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
        continuous = 2 * np.random.random((n_agents, self.continuous_size)) - 1
        # ActionTuple rounds these down.
        discrete = np.random.random((n_agents, self.discrete_size)) * self.discrete_branches
        return ActionTuple(continuous, discrete)


class DimensionProperty(enum.IntFlag):
    """What one axis of an observation means."""

    UNSPECIFIED = 0
    NONE = 1
    TRANSLATIONAL_EQUIVARIANCE = 2
    VARIABLE_SIZE = 4


class ObservationType(enum.Enum):
    """Whether an observation is a goal."""

    DEFAULT = 0
    GOAL_SIGNAL = 1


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
        flags_by_axis = sensor.dimensions or [0] * len(sensor.shape)
        axes = tuple(DimensionProperty(flags & _KNOWN_DIMENSION_FLAGS) for flags in flags_by_axis)
        is_goal = sensor.kind == ObservationType.GOAL_SIGNAL.value
        observation_type = ObservationType.GOAL_SIGNAL if is_goal else ObservationType.DEFAULT
        sensors.append(ObservationSpec(sensor.shape, axes, observation_type, sensor.name))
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

    _step_class: ClassVar[Any]

    def __init__(self, behaviour: Behavior, states: Sequence[AgentState]) -> None:
        self.obs = []
        for index, sensor in enumerate(behaviour.sensors):
            self.obs.append(_as_floats(sensor, [state.observations[index] for state in states]))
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
        values = [_row_of(getattr(self, name), index) for name in self._step_class._fields]
        return self._step_class(*values)


def _row_of(column: np.ndarray | list[np.ndarray] | None, index: int) -> Any:
    """Return one agent's part of an attribute, which may be a list with an array for each sensor or branch."""
    if column is None:
        return None
    if isinstance(column, list):
        return [array[index] for array in column]
    return column[index]


class DecisionSteps(_Steps):
    """The agents that need actions. `action_mask` has an array per branch, in which True means forbidden."""

    _step_class = DecisionStep

    def __init__(self, behaviour: Behavior, states: Sequence[AgentState]) -> None:
        super().__init__(behaviour, states)
        self.action_mask: list[np.ndarray] | None = None
        if behaviour.branches:
            forbidden = np.zeros((len(states), sum(behaviour.branches)), bool)
            for row, state in zip(forbidden, states, strict=True):
                if state.forbidden is not None:
                    row[:] = state.forbidden
            branch_starts = np.cumsum(behaviour.branches)[:-1]
            self.action_mask = np.split(forbidden, branch_starts, axis=1)


class TerminalSteps(_Steps):
    """The agents whose episodes have ended. `interrupted` marks those that ran out of steps."""

    _step_class = TerminalStep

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
