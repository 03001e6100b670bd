"""From a config's connector settings to what each env does to its observations."""

import contextlib
from dataclasses import replace
from typing import Any

from rollscope.envs.adapters.base import Adapter, Context
from rollscope.rllib.connectors.adapter import Connected, ConnectorSettings
from rollscope.rllib.connectors.chain import Chain, EnvSpaces, changing_pieces
from rollscope.rllib.connectors.pieces import FrameStackingEnvToModule, FrameStackingLearner
from rollscope.rllib.data.unsupported import describe, refuse
from rollscope.rllib.envs.factory import EnvMaker, adapter_for
from rollscope.rllib.envs.views import MultiAgentView
from rollscope.rllib.models.connectors import SampleEnvs, call_factory, make_pieces

_LEARNER_CURE = (
    "Change observations in env_to_module_connector, which training then sees too. Edit rewards in on_episode_step, "
    "and advantages in on_postprocess_trajectory."
)


class ConnectorPlan:
    """An `EnvMaker`'s `connect`. The envs of one worker share one set of connectors, as they do in RLlib."""

    def __init__(self, factory: Any, settings: ConnectorSettings, env_spaces: EnvSpaces, chain: Chain | None) -> None:
        """`chain` is the one that the settings were checked with. It stays in the algorithm's process."""
        self._factory = factory
        self._settings = settings
        self._env_spaces = env_spaces
        self._spare_chain = chain
        self._running_chain: Chain | None = None
        self._adapters: dict[int, Adapter] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ConnectorPlan, (self._factory, self._settings, self._env_spaces, None)

    def __call__(self, adapter: Adapter, maker: EnvMaker, context: Context) -> Adapter:
        count = maker.envs_per_worker
        self._adapters[context.env_index % count] = adapter
        if self._running_chain is None:
            # The factory runs before the worker's other envs exist, so until they do the first stands for them.
            vector = MultiAgentView(lambda: [self._adapters.get(index, adapter) for index in range(count)])
            self._running_chain = Chain(changing_pieces(make_pieces(self._factory, vector)), EnvSpaces.of(adapter))
        return Connected(adapter, self._running_chain, self._settings)

    def chain(self, maker: EnvMaker) -> Chain:
        """Return the connectors that this plan's envs run, or if it has made no env, a set that stands by."""
        if self._running_chain is not None:
            return self._running_chain
        if self._spare_chain is None:
            with contextlib.closing(SampleEnvs(maker)) as envs:
                self._spare_chain = Chain(changing_pieces(envs.pieces_from(self._factory)), self._env_spaces)
        return self._spare_chain


def chain_of(maker: EnvMaker) -> Chain | None:
    """Return the connectors that change the observations of a maker's envs, or None if none do."""
    return maker.connect.chain(maker) if isinstance(maker.connect, ConnectorPlan) else None


def with_connectors(maker: EnvMaker, config: Any, envs: SampleEnvs, *, has_callbacks: bool) -> EnvMaker:
    """Return a maker whose envs' observations go through the config's connectors."""
    factory = config.env_to_module_connector
    pieces = changing_pieces(envs.pieces_from(factory))
    _refuse_those_of_one_policy(pieces, envs)
    if not pieces:
        _check_learner_connector(config.learner_connector, None)
        return maker
    if config.observation_space is not None:
        refuse(
            "environment(observation_space=...) beside a connector that changes observations",
            "Remove it: policies get the space that the connectors make of the env's own.",
        )
    if config.env is None:
        return maker
    chain = Chain(pieces, EnvSpaces.of(adapter_for(envs.first())))
    _check_learner_connector(config.learner_connector, chain)
    settings = ConnectorSettings(
        config.explore,
        bool(config.normalize_actions),
        config.episode_lookback_horizon,
        apart_from_hooks=maker.remote and has_callbacks,
    )
    return replace(maker, connect=ConnectorPlan(factory, settings, chain.env_spaces, chain))


def _refuse_those_of_one_policy(pieces: list[Any], envs: SampleEnvs) -> None:
    for others in map(changing_pieces, envs.all_pieces()):
        if others and list(map(type, others)) != list(map(type, pieces)):
            refuse(
                f"the connector {describe(type(others[0]))} for one policy",
                "Set env_to_module_connector for the whole config, and tell agents apart in the connector.",
            )


def _check_learner_connector(factory: Any, chain: Chain | None) -> None:
    """Refuse all but the stacking that the observations have had already."""
    if factory is None:
        return
    if chain is None or not isinstance(chain.pieces[-1], FrameStackingEnvToModule):
        refuse("learner_connector", _LEARNER_CURE)
    stacking = chain.pieces[-1]
    pieces = call_factory(factory, [stacking.input_observation_space, stacking.input_action_space, None])
    for position, piece in enumerate(pieces):
        if position or type(piece) is not FrameStackingLearner:
            refuse(f"{describe(type(piece))} in learner_connector", _LEARNER_CURE)
        if piece.num_frames != stacking.num_frames:
            refuse(
                f"a learner_connector that stacks {piece.num_frames} frames",
                f"The policy acts on {stacking.num_frames}. Give both pieces the same num_frames.",
            )
