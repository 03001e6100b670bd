"""The two env-to-module connectors whose work the core does itself, and calling the function that makes connectors."""

import inspect
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

from gymnasium.spaces import Box
from gymnasium.vector.utils import batch_space

from rollscope.envs.adapters.base import Adapter, Context
from rollscope.rllib.data.unsupported import Partial, refuse
from rollscope.rllib.envs.factory import EnvMaker
from rollscope.rllib.envs.views import MultiAgentView
from rollscope.utils.imports import parameters


class FlattenObservations(Partial):
    """Observations are always flattened for the default module."""

    def __init__(
        self,
        *args: Any,
        multi_agent: bool = False,
        agent_ids: Collection[Hashable] | None = None,
        keys_to_remove: Collection[str] | None = None,
        **kwargs: Any,
    ) -> None:
        self.multi_agent = multi_agent
        self.agent_ids = agent_ids
        self.keys_to_remove = keys_to_remove

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the arguments with which a checkpoint makes this connector again."""
        return (), dict(vars(self))


class MeanStdFilter(Partial):
    """Standardises observations by their running mean and deviation, and clips them to 10."""

    def __init__(self, *, multi_agent: bool = False, **options: Any) -> None:
        self.multi_agent = multi_agent
        usual = {"de_mean_to_zero": True, "de_std_to_one": True, "clip_by_value": 10.0, "update_stats": True}
        for name, value in options.items():
            if usual.get(name) != value:
                refuse(f"MeanStdFilter({name}={value!r})", "Leave it at its default, or normalise in an env wrapper.")


class SampleEnvs:
    """The envs that a connector factory gets. Few factories look at them, so they are made only when one does."""

    def __init__(self, maker: EnvMaker) -> None:
        self._maker = maker
        self._adapters: list[Adapter] = []
        # Each factory that has been called, with its pieces.
        self._made: list[tuple[Any, list[Any]]] = []
        self.vector = MultiAgentView(lambda: self._make_envs(maker.envs_per_worker))

    def pieces_from(self, factory: Any) -> list[Any]:
        """Return the pieces of an `env_to_module_connector`. It is called once, however many policies ask."""
        if factory is None:
            return []
        for known, pieces in self._made:
            if known is factory:
                return pieces
        pieces = make_pieces(factory, self.vector)
        self._made.append((factory, pieces))
        return pieces

    def all_pieces(self) -> list[list[Any]]:
        """Return what each call of a factory has made."""
        return [pieces for _, pieces in self._made]

    def first(self) -> Any:
        """Return one env."""
        return self._make_envs(1)[0].env

    def _make_envs(self, count: int) -> list[Adapter]:
        maker = self._maker
        for index in range(len(self._adapters), count):
            settings = maker.settings_for(Context(worker_index=0, env_index=index))
            self._adapters.append(Adapter(maker.create(settings)))
        return self._adapters

    def close(self) -> None:
        """Close any envs that were made."""
        while self._adapters:
            self._adapters.pop().close()


class _SpacesOf(Mapping[str, tuple[Any, Any]]):
    """A factory's `spaces`: the observation and action spaces of the vector env, and of one env."""

    _KEYS = ("__env__", "__env_single__", "default_policy")

    def __init__(self, vector: MultiAgentView) -> None:
        self._vector = vector

    def __getitem__(self, key: str) -> tuple[Any, Any]:
        if key not in self._KEYS:
            raise KeyError(key)
        observation = self._vector.single_observation_space
        action = self._vector.single_action_space
        if key != "__env__":
            return observation, action
        return batch_space(observation, self._vector.num_envs), batch_space(action, self._vector.num_envs)

    def __iter__(self) -> Iterator[str]:
        return iter(self._KEYS)

    def __len__(self) -> int:
        return len(self._KEYS)


def call_factory(factory: Any, arguments: Sequence[Any]) -> list[Any]:
    """Return the pieces that a connector function makes. Releases differ in how many of the arguments it takes."""
    kinds = [parameter.kind for parameter in parameters(factory).values()]
    if inspect.Parameter.VAR_POSITIONAL not in kinds:
        positional_count = sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
        arguments = arguments[:positional_count]
    made = factory(*arguments)
    return list(made) if isinstance(made, list | tuple) else [made]


def make_pieces(factory: Any, vector: MultiAgentView) -> list[Any]:
    """Return the pieces of an `env_to_module_connector`, which takes the env, its spaces and a device."""
    return call_factory(factory, [vector, _SpacesOf(vector), None])


def flattens_for(policy_id: str, pieces: Sequence[Any], mapping: Any, stated_space: Any) -> bool:
    """Say whether connectors leave a policy's observations flat.

    Args:
        policy_id: The policy.
        pieces: The connectors, in order.
        mapping: The `policy_mapping_fn`.
        stated_space: The observation space in the policy's spec, or None.
    """
    last = next((piece for piece in reversed(pieces) if type(piece) is not MeanStdFilter), None)
    if type(last) is not FlattenObservations:
        return False
    if not last.agent_ids:
        return True
    if stated_space is not None:
        return isinstance(stated_space, Box) and len(stated_space.shape) == 1
    # RLlib too asks the mapping with no episode, to find the spaces of a policy that states none.
    return mapping is None or any(call_factory(mapping, [agent, None, None]) == [policy_id] for agent in last.agent_ids)
