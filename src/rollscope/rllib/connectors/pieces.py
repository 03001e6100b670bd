"""RLlib's own connectors that change observations."""

import abc
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollscope.errors import ConfigError, brief
from rollscope.rllib.connectors.base import ConnectorV2, SingleAgentObservationPreprocessor
from rollscope.rllib.data.built_episode import one_hot_of
from rollscope.rllib.data.preprocessing import Preprocessor
from rollscope.rllib.data.unsupported import refuse
from rollscope.rllib.models.connectors import FlattenObservations
from rollscope.spaces import as_gymnasium, flat_width, is_one_hot


class EachAgent(ConnectorV2):
    """A connector that treats every agent on its own."""

    steps_back = 0
    """How many steps before the latest observation it reads."""

    def __init__(
        self, input_observation_space: Any = None, input_action_space: Any = None, *, multi_agent: bool = False
    ) -> None:
        self.multi_agent = multi_agent
        """Whether its spaces are Dicts by agent. A chain sets this from the env."""
        super().__init__(input_observation_space, input_action_space)

    @abc.abstractmethod
    def _space_for(self, agent: Hashable, observation_space: Any, action_space: Any) -> gym.Space:
        """Return one agent's new observation space."""

    def recompute_output_observation_space(self, input_observation_space: Any, input_action_space: Any) -> Any:
        if not self.multi_agent:
            return self._space_for(None, input_observation_space, input_action_space)
        spaces = input_observation_space.spaces
        return gym.Dict([(agent, self._space_for(agent, spaces[agent], input_action_space[agent])) for agent in spaces])


def _require_count(name: str, value: Any, least: int) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise ConfigError(f"{name} should be a whole number from {least}; it is {brief(value)}.")
    return int(value)


class PrevActionsPrevRewards(EachAgent, SingleAgentObservationPreprocessor):
    """Makes each observation a dict that also holds the latest actions, one-hot, and rewards, the oldest first.

    Steps before the episode's start are zeros.
    """

    ORIG_OBS_KEY = "_orig_obs"
    PREV_ACTIONS_KEY = "prev_n_actions"
    PREV_REWARDS_KEY = "prev_n_rewards"

    def __init__(
        self,
        input_observation_space: Any = None,
        input_action_space: Any = None,
        *,
        multi_agent: bool = False,
        n_prev_actions: int = 1,
        n_prev_rewards: int = 1,
        **kwargs: Any,
    ) -> None:
        self.n_prev_actions = _require_count("n_prev_actions", n_prev_actions, 0)
        self.n_prev_rewards = _require_count("n_prev_rewards", n_prev_rewards, 0)
        self.steps_back = max(self.n_prev_actions, self.n_prev_rewards)
        super().__init__(input_observation_space, input_action_space, multi_agent=multi_agent)

    def _space_for(self, agent: Hashable, observation_space: Any, action_space: Any) -> gym.Space:
        fields = {self.ORIG_OBS_KEY: observation_space}
        if self.n_prev_actions:
            if not is_one_hot(action_space):
                refuse(
                    f"PrevActionsPrevRewards with the action space {brief(action_space)}",
                    "It takes discrete actions. Set n_prev_actions=0, and show the actions in an env wrapper.",
                )
            fields[self.PREV_ACTIONS_KEY] = gym.Box(0.0, 1.0, (self.n_prev_actions * flat_width(action_space),))
        if self.n_prev_rewards:
            fields[self.PREV_REWARDS_KEY] = gym.Box(-np.inf, np.inf, (self.n_prev_rewards,))
        return gym.Dict(fields)

    def preprocess(self, observation: Any, episode: Any) -> dict[str, Any]:
        fields = {self.ORIG_OBS_KEY: observation}
        if self.n_prev_actions:
            space = self.input_action_space[episode.agent_id] if self.multi_agent else self.input_action_space
            rows = np.zeros((self.n_prev_actions, flat_width(space)), np.float32)
            actions = episode.get_actions(slice(-self.n_prev_actions, None))
            for row, action in enumerate(actions, start=-len(actions)):
                rows[row] = one_hot_of(action, space)
            fields[self.PREV_ACTIONS_KEY] = rows.ravel()
        if self.n_prev_rewards:
            rewards = episode.get_rewards(slice(-self.n_prev_rewards, None), fill=0.0)
            fields[self.PREV_REWARDS_KEY] = np.array(rewards, np.float32)
        return fields


class _FrameStacking(EachAgent):
    def __init__(
        self,
        input_observation_space: Any = None,
        input_action_space: Any = None,
        *,
        num_frames: int = 1,
        multi_agent: bool = False,
        **kwargs: Any,
    ) -> None:
        self.num_frames = _require_count("num_frames", num_frames, 1)
        self.steps_back = self.num_frames - 1
        super().__init__(input_observation_space, input_action_space, multi_agent=multi_agent)

    def _space_for(self, agent: Hashable, observation_space: Any, action_space: Any) -> gym.Space:
        frame = observation_space
        if not isinstance(frame, gym.Box) or not frame.shape:
            raise ConfigError(f"Frames must be a Box to be stacked, but are {brief(frame)}. Flatten them first.")
        low, high = (np.concatenate([bound] * self.num_frames, axis=-1) for bound in (frame.low, frame.high))
        return gym.Box(low, high, dtype=low.dtype.type)

    def __call__(self, *, rl_module: Any, batch: Any, episodes: Sequence[Any], **kwargs: Any) -> Any:
        refuse(f"calling {type(self).__name__} itself", "Return it from the config's connector function.")


class FrameStackingEnvToModule(_FrameStacking):
    """Shows the module the latest observations, joined along their last axis with the oldest first.

    Frames before the episode's start are zeros. The episode itself keeps single frames.
    """

    def stack(self, episode: Any) -> np.ndarray:
        """Return what the module sees at the latest step of a single-agent episode."""
        return np.concatenate(episode.get_observations(slice(-self.num_frames, None), fill=0.0), axis=-1)


class FrameStackingLearner(_FrameStacking):
    """Stands for the same stacking in training. Here the policy is trained on the very stacks that it acted on."""


class Flattening(EachAgent, SingleAgentObservationPreprocessor):
    """Does the work of `FlattenObservations` where a policy cannot: before another connector, or to drop keys."""

    def __init__(self, settings: FlattenObservations) -> None:
        self._settings = settings
        # By agent, or under None if the spaces are not by agent.
        self._preprocessors: dict[Hashable, Preprocessor] = {}
        super().__init__()

    def _space_for(self, agent: Hashable, observation_space: Any, action_space: Any) -> gym.Space:
        agent_ids = self._settings.agent_ids
        if self.multi_agent and agent_ids and agent not in agent_ids:
            return observation_space
        space = as_gymnasium(observation_space)
        removed = self._settings.keys_to_remove or ()
        if isinstance(space, gym.Dict):
            space = gym.Dict([(key, field) for key, field in space.items() if key not in removed])
        elif removed:
            raise ConfigError(f"keys_to_remove needs a Dict of observations, but the space is {brief(space)}.")
        self._preprocessors[agent] = Preprocessor(_with_sorted_keys(space))
        return gym.Box(-np.inf, np.inf, (self._preprocessors[agent].size,))

    def preprocess(self, observation: Any, episode: Any) -> Any:
        preprocessor = self._preprocessors.get(episode.agent_id if self.multi_agent else None)
        if preprocessor is None:
            return observation
        return preprocessor.transform(observation).astype(np.float32).ravel()


def _with_sorted_keys(space: gym.Space) -> gym.Space:
    """Return a space whose fields are in the order in which RLlib flattens them, which the next connector relies on."""
    children = getattr(space, "spaces", None)
    if isinstance(children, Mapping):
        return gym.Dict([(key, _with_sorted_keys(children[key])) for key in sorted(children)])
    if isinstance(children, tuple):
        return gym.Tuple([_with_sorted_keys(child) for child in children])
    return space
