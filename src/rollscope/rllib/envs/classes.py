"""The env classes that RLlib programs derive from, or wrap their envs in."""

import contextlib
import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import gymnasium

from rollscope.batch import RUNNING, TERMINATED, TRUNCATED
from rollscope.envs.adapters.aec import PettingZooTurns
from rollscope.envs.adapters.base import SOLE_AGENT, Adapter, Step
from rollscope.envs.adapters.groups import Grouped
from rollscope.envs.adapters.multi_agent import ALL, DictAgents, PettingZooParallel
from rollscope.envs.adapters.reset_step import TIME_LIMIT_KEY
from rollscope.envs.adapters.single_agent import SingleAgent
from rollscope.rllib.data.api_stack import is_early
from rollscope.rllib.data.unsupported import lacking_method
from rollscope.rllib.envs.creators import find_creator
from rollscope.rllib.envs.old_pettingzoo import OldPettingZooTurns, has_done_flags
from rollscope.spaces import MASK_KEY, Spaces, as_gymnasium
from rollscope.utils.imports import parameters

GROUP_INFO = "_group_info"
GROUP_REWARDS = "_group_rewards"


class EnvContext(dict[str, Any]):
    """The `env_config`, and which copy of the env it is for."""

    def __init__(
        self,
        env_config: Mapping[str, Any] | None = None,
        worker_index: int = 0,
        vector_index: int = 0,
        remote: bool = False,
        num_workers: int | None = None,
        recreated_worker: bool = False,
    ) -> None:
        super().__init__(env_config or {})
        self.worker_index = worker_index
        self.vector_index = vector_index
        self.remote = remote
        self.num_workers = num_workers
        self.recreated_worker = recreated_worker

    def copy_with_overrides(self, env_config: Mapping[str, Any] | None = None, **changes: Any) -> "EnvContext":
        """Return a copy with other settings or indices."""
        if env_config is None:
            env_config = copy.deepcopy(dict(self))
        given = {name: value for name, value in changes.items() if value is not None}
        return EnvContext(env_config, **{**vars(self), **given})

    def set_defaults(self, defaults: Mapping[str, Any]) -> None:
        """Add the settings that are not set yet."""
        for key, value in defaults.items():
            self.setdefault(key, value)


class _LaterMember:
    """A member that early releases lacked. A wrapper's own `__getattr__` is asked first, as it was then."""

    def __init__(self, default: Callable[[Any], Any]) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, env: Any, env_class: Any) -> Any:
        if env is None:
            return self
        if env_class.__getattr__ is not MultiAgentEnv.__getattr__:
            # A wrapper that has no inner env yet asks itself for one, without end.
            with contextlib.suppress(AttributeError, RecursionError):
                return env_class.__getattr__(env, self._name)
        return self._default(env)


def _own_agent_list(name: str) -> Callable[[Any], Any]:
    """Return the default for a list of agents, which an env may go on to change in place."""

    def default(env: Any) -> Any:
        agent_ids = getattr(env, "_agent_ids", None) or ()
        return vars(env).setdefault(name, sorted(agent_ids, key=repr))

    return default


class MultiAgentEnv(gymnasium.Env):
    """An env whose observations, actions, rewards and flags are dicts by agent. `__all__` ends the episode."""

    observation_space: Any = None
    action_space: Any = None
    observation_spaces: Any = _LaterMember(lambda env: None)
    action_spaces: Any = _LaterMember(lambda env: None)
    agents: Any = _LaterMember(_own_agent_list("agents"))
    possible_agents: Any = _LaterMember(_own_agent_list("possible_agents"))

    def __init__(self) -> None:
        if not hasattr(self, "_agent_ids"):
            self._agent_ids: Any = set()

    to_base_env = lacking_method("MultiAgentEnv.to_base_env")

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Seed `np_random`. A subclass returns the first observations and infos."""
        super().reset(seed=seed)

    def render(self, *args: Any, **kwargs: Any) -> Any:
        """Return a picture, if the env has one."""

    def get_observation_space(self, agent_id: Hashable) -> Any:
        """Return one agent's observation space."""
        return _space_of(self.observation_spaces or self.observation_space, agent_id)

    def get_action_space(self, agent_id: Hashable) -> Any:
        """Return one agent's action space."""
        return _space_of(self.action_spaces or self.action_space, agent_id)

    def get_agent_ids(self) -> set[Hashable]:
        """Return the agents that the env announces."""
        return set(getattr(self, "_agent_ids", None) or self.possible_agents or self.agents)

    def action_space_sample(self, agent_ids: Sequence[Hashable] | None = None) -> dict[Hashable, Any]:
        """Return a random action for each agent."""
        return {agent: self.get_action_space(agent).sample() for agent in agent_ids or self.get_agent_ids()}

    def observation_space_sample(self, agent_ids: Sequence[Hashable] | None = None) -> dict[Hashable, Any]:
        """Return a random observation for each agent."""
        return {agent: self.get_observation_space(agent).sample() for agent in agent_ids or self.get_agent_ids()}

    def __getattr__(self, name: str) -> Any:
        # These are not properties, since envs older than them assign attributes of the same names.
        if name == "num_agents":
            return len(self.agents)
        if name == "max_num_agents":
            return len(self.possible_agents or self.agents)
        if isinstance(getattr(type(self), name, None), _LaterMember):
            raise AttributeError(name)
        return object.__getattribute__(self, name)

    def with_agent_groups(
        self, groups: Mapping[str, Sequence[Hashable]], obs_space: Any = None, act_space: Any = None
    ) -> "MultiAgentEnv":
        """Return this env with each group as one agent, which sees and does tuples and earns its members' sum.

        Args:
            groups: The members of each group, by the group's id.
            obs_space: A group's observation space: a Tuple with an entry for each member.
            act_space: A group's action space, likewise.
        """
        return GroupAgentsWrapper(self, groups, obs_space, act_space)


class OwnAgents(DictAgents):
    """Drives a `MultiAgentEnv`. A wrapper's `_agent_ids` win over any agents that it passes on from an inner env."""

    def declared_spaces(self) -> dict[Hashable, Spaces]:
        attributes = vars(self.env)
        is_wrapper = getattr(type(self.env), "__getattr__", None) not in (None, MultiAgentEnv.__getattr__)
        agent_ids = attributes.get("_agent_ids")
        if is_wrapper and agent_ids and "possible_agents" not in attributes:
            return {agent: self.spaces(agent) for agent in sorted(agent_ids, key=repr)}
        return super().declared_spaces()


def _space_of(spaces: Any, agent: Hashable) -> Any:
    """Return an agent's entry in spaces that are given by agent, or else the space that all agents share."""
    by_agent = getattr(spaces, "spaces", spaces)
    if isinstance(by_agent, Mapping) and agent in by_agent:
        return by_agent[agent]
    return None if type(spaces) is dict else spaces


class _Adapted(MultiAgentEnv):
    """RLlib's interface over one of the core's adapters."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self.env = adapter.env
        declared = adapter.declared_spaces()
        self._agent_ids = set(declared)
        self.agents = list(declared)
        self.possible_agents = list(declared)
        self.observation_spaces = {agent: spaces.observation for agent, spaces in declared.items()}
        self.action_spaces = {agent: spaces.action for agent, spaces in declared.items()}
        self.observation_space = gymnasium.spaces.Dict(self.observation_spaces)
        self.action_space = gymnasium.spaces.Dict(self.action_spaces)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        obs, _, _, _, infos = _as_dicts(self._adapter.reset(seed))
        return obs, infos

    def step(self, action_dict: Any) -> Any:
        return _as_dicts(self._adapter.step(action_dict))

    def render(self, *args: Any, **kwargs: Any) -> Any:
        return self._adapter.render()

    def close(self) -> None:
        self._adapter.close()


def _as_dicts(step: Step) -> tuple[dict[Hashable, Any], ...]:
    """Return an adapter's step as RLlib's five dicts: observations, rewards, terminateds, truncateds and infos."""
    events, episode_end, extra = step
    observations: dict[Hashable, Any] = {}
    rewards: dict[Hashable, Any] = {}
    terminateds: dict[Hashable, Any] = {}
    truncateds: dict[Hashable, Any] = {}
    infos: dict[Hashable, Any] = {}
    for agent, obs, reward, info, end in events:
        if obs is not None:
            observations[agent] = obs
        if info is not None:
            infos[agent] = info
        rewards[agent] = reward
        terminateds[agent] = end == TERMINATED
        truncateds[agent] = end == TRUNCATED
    terminateds[ALL] = episode_end == TERMINATED
    truncateds[ALL] = episode_end == TRUNCATED
    if extra and extra.info:
        infos["__common__"] = extra.info
    return observations, rewards, terminateds, truncateds, infos


class PettingZooEnv(_Adapted):
    """A turn-based PettingZoo env. For a program or an env from before Gymnasium, it has the interface of that time."""

    _has_old_interface = False

    def __init__(self, env: Any) -> None:
        env.reset()
        is_old = has_done_flags(env)
        super().__init__(OldPettingZooTurns(env) if is_old else PettingZooTurns(env))
        if is_old or is_early():
            self._take_old_interface()

    def _take_old_interface(self) -> None:
        """Give observations alone from `reset` and four values from `step`, and show one agent's spaces."""
        self._has_old_interface = True
        if self.agents:
            self.observation_space = self.observation_spaces[self.agents[0]]
            self.action_space = self.action_spaces[self.agents[0]]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        obs, infos = super().reset(seed=seed)
        return obs if self._has_old_interface else (obs, infos)

    def step(self, action_dict: Any) -> Any:
        obs, rewards, terminateds, truncateds, infos = super().step(action_dict)
        if not self._has_old_interface:
            return obs, rewards, terminateds, truncateds, infos
        for agent, is_truncated in truncateds.items():
            if is_truncated and agent != ALL:
                infos[agent] = {**infos.get(agent, {}), TIME_LIMIT_KEY: True}
        return obs, rewards, {agent: terminateds[agent] or truncateds[agent] for agent in terminateds}, infos

    def render(self, mode: str = "human") -> Any:
        if "mode" in parameters(self.env.render):
            return self.env.render(mode=mode)
        return super().render()

    @property
    def get_sub_environments(self) -> Any:
        """The env inside its wrappers."""
        return self.env.unwrapped


class ParallelPettingZooEnv(PettingZooEnv):
    """A PettingZoo env in which all agents act at once."""

    def __init__(self, env: Any) -> None:
        env.reset()
        self.par_env = env
        _Adapted.__init__(self, PettingZooParallel(env))
        if is_early():
            self._take_old_interface()


class _Members(DictAgents):
    """Takes the members' spaces from those given for their group, as such envs often declare none."""

    given: Mapping[Hashable, Any]

    def declared_spaces(self) -> dict[Hashable, Any]:
        return dict(self.given) or super().declared_spaces()

    def spaces(self, agent: Hashable) -> Any:
        return self.given.get(agent) or super().spaces(agent)


def _member_spaces(groups: Mapping[str, Sequence[Hashable]], obs_space: Any, act_space: Any) -> dict[Hashable, Spaces]:
    """Return each member's part of its group's Tuple spaces."""
    spaces = {}
    for group, agents in groups.items():
        observation_spaces: Any = as_gymnasium(_space_of(obs_space, group))
        action_spaces: Any = as_gymnasium(_space_of(act_space, group))
        for index, agent in enumerate(agents):
            spaces[agent] = Spaces(observation_spaces[index], action_spaces[index])
    return spaces


class GroupAgentsWrapper(_Adapted):
    """A group's info lists its members' infos under `_group_info`, and their rewards under `_group_rewards`."""

    def __init__(
        self, env: Any, groups: Mapping[str, Sequence[Hashable]], obs_space: Any = None, act_space: Any = None
    ) -> None:
        members = _Members(env)
        self.groups = groups
        members.given = {}
        if obs_space is not None and act_space is not None:
            members.given = _member_spaces(groups, obs_space, act_space)
        super().__init__(Grouped(members, groups))
        if obs_space is not None:
            self.observation_space = obs_space
        if act_space is not None:
            self.action_space = act_space

    def get_observation_space(self, agent_id: Hashable) -> Any:
        return self._adapter.spaces(agent_id).observation

    def get_action_space(self, agent_id: Hashable) -> Any:
        return self._adapter.spaces(agent_id).action

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        obs, infos = super().reset(seed=seed)
        return obs, self._with_member_lists(infos)

    def step(self, action_dict: Any) -> Any:
        *rest, infos = super().step(action_dict)
        return (*rest, self._with_member_lists(infos))

    def _with_member_lists(self, infos: dict[Any, Any]) -> dict[Any, Any]:
        for group in self.groups.keys() & infos.keys():
            info = infos[group]
            info.pop(MASK_KEY, None)
            info[GROUP_INFO] = list(info.pop("infos").values())
            info[GROUP_REWARDS] = list(info.pop("rewards").values())
        return infos


def make_multi_agent(env_name_or_creator: str | Callable[[Any], Any]) -> type[MultiAgentEnv]:
    """Return an env class that runs `num_agents` copies of a single-agent env, as agents 0, 1, ...

    Args:
        env_name_or_creator: A registered name, or a class or function that takes the `env_config`.
    """

    class MultiEnv(_Copies):
        source = staticmethod(env_name_or_creator) if callable(env_name_or_creator) else env_name_or_creator

    return MultiEnv


def copied_env(value: Any) -> Any:
    """Return what `make_multi_agent` was given, for a class that it returned. For any other value, return None."""
    is_made = isinstance(value, type) and value.__bases__ == (_Copies,)
    return value.source if is_made else None


class _Copies(MultiAgentEnv):
    """The base of the classes that `make_multi_agent` returns. `source` is what that was given."""

    source: Any

    def __init__(self, config: Mapping[str, Any] | None = None) -> None:
        settings = copy.copy(config) if isinstance(config, EnvContext) else EnvContext(config)
        count = settings.pop("num_agents", 1)
        create = find_creator(self.source)
        self.envs = [create(settings) for _ in range(count)]
        self._adapters = [SingleAgent(env) for env in self.envs]
        self._agent_ids = set(range(count))
        self.agents = list(range(count))
        self.possible_agents = list(range(count))
        self.observation_spaces = {index: env.observation_space for index, env in enumerate(self.envs)}
        self.action_spaces = {index: env.action_space for index, env in enumerate(self.envs)}
        self.observation_space = self.observation_spaces[0]
        self.action_space = self.action_spaces[0]
        # By agent: how its episode ended, once it has.
        self._ends: dict[int, int] = {}

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._ends = {}
        events = []
        for agent, adapter in enumerate(self._adapters):
            own_seed = None if seed is None else seed + agent
            ((_, obs, reward, info, end),), _, _ = adapter.reset(own_seed)
            events.append((agent, obs, reward, info, end))
        observations, _, _, _, infos = _as_dicts((events, RUNNING, None))
        return observations, infos

    def step(self, action_dict: Any) -> Any:
        events = []
        for agent, action in action_dict.items():
            ((_, obs, reward, info, end),), _, _ = self._adapters[agent].step({SOLE_AGENT: action})
            events.append((agent, obs, reward, info, end))
            if end:
                self._ends[agent] = end
        episode_end = RUNNING
        if len(self._ends) == len(self.envs):
            episode_end = TERMINATED if TERMINATED in self._ends.values() else TRUNCATED
        return _as_dicts((events, episode_end, None))

    def render(self, *args: Any, **kwargs: Any) -> Any:
        return self._adapters[0].render()

    def close(self) -> None:
        for adapter in self._adapters:
            adapter.close()


class TaskSettableEnv(gymnasium.Env):
    """An env with `get_task` and `set_task`, which `env_task_fn` drives."""
