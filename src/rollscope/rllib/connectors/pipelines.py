"""The pipelines that a program runs itself: from episodes to a module's batch, and from its outputs to actions."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rollscope.errors import ConfigError, import_extra, listing
from rollscope.policies.network import NetworkPolicy
from rollscope.rllib.connectors.chain import Chain
from rollscope.rllib.data.actions import flat_rows
from rollscope.rllib.data.columns import stacked
from rollscope.rllib.data.constants import DEFAULT_POLICY_ID
from rollscope.rllib.data.multi_agent_episode import MultiAgentEpisode
from rollscope.rllib.data.preprocessing import map_leaves, to_numpy, unbatch
from rollscope.rllib.data.unsupported import Partial, refuse
from rollscope.rllib.names import load
from rollscope.spaces import VECTOR, ActionCodec, Columns, ObservationCodec, Spaces

# With one agent, these come as arrays, and the other outputs as lists.
_ACTION_COLUMNS = ("actions", "actions_for_env")


@dataclass(frozen=True)
class ModuleInputs:
    """What the last steps before one module are."""

    spaces: Spaces
    """The policy's, which come after the chain."""
    flattens: bool = False
    """Whether a program's own module takes flat rows. A built-in one flattens them itself."""
    standardizer: NetworkPolicy | None = None
    """The policy with `MeanStdFilter`'s statistics, for a program's own module. A built-in one applies them itself."""


class _Row(NamedTuple):
    """One row of a module's batch."""

    position: int
    """Of its episode, among those that the pipeline was given."""
    agent: Hashable
    episode: Any
    """The agent's own."""


def _is_multi_agent(episodes: Sequence[Any]) -> bool:
    if not episodes:
        raise ConfigError("A pipeline needs at least one episode.")
    return isinstance(episodes[0], MultiAgentEpisode)


def _rows_by_module(episodes: Sequence[Any], module_ids: Sequence[str]) -> dict[str, list[_Row]]:
    """Return the agents that act next. Both pipelines find the same rows in the same order."""
    if not _is_multi_agent(episodes):
        module_id = getattr(episodes[0], "module_id", None)
        if module_id is None:
            module_id = module_ids[0] if len(module_ids) == 1 else DEFAULT_POLICY_ID
        return {module_id: [_Row(position, None, episode) for position, episode in enumerate(episodes)]}
    rows: dict[str, list[_Row]] = {}
    for position, episode in enumerate(episodes):
        acting = episode.get_agents_to_act()
        for agent, own_episode in episode.agent_episodes.items():
            if agent in acting:
                rows.setdefault(episode.module_for(agent), []).append(_Row(position, agent, own_episode))
    return rows


class _Pipeline(Partial):
    def __init__(self, modules: Mapping[str, ModuleInputs] | None) -> None:
        if modules is None:
            refuse(f"building {type(self).__name__} from pieces", "Load it with from_checkpoint.")
        self._modules = modules

    def _groups(self, rl_module: Any, episodes: Sequence[Any]) -> Iterator[tuple[str, Any, list[_Row]]]:
        """Yield the id of each module that has rows, that module, and the rows."""
        for module_id, rows in _rows_by_module(episodes, list(self._modules)).items():
            if module_id not in self._modules:
                raise ConfigError(
                    f"There is no module {module_id!r}. Give the episode an agent_to_module_mapping_fn, or if it has "
                    f"one agent a module_id, that picks one of: {listing(self._modules)}."
                )
            has_many = hasattr(type(rl_module), "keys")
            yield module_id, rl_module[module_id] if has_many else rl_module, rows


class EnvToModulePipeline(_Pipeline):
    """Makes a module's batch from the latest step of some episodes."""

    def __init__(
        self, *, modules: Mapping[str, ModuleInputs] | None = None, chain: Chain | None = None, **_: Any
    ) -> None:
        super().__init__(modules)
        self._chain = chain

    @staticmethod
    def from_checkpoint(path: Any, **_: Any) -> "EnvToModulePipeline":
        """Return the pipeline at `<checkpoint>/env_runner/env_to_module_connector`."""
        pipeline: EnvToModulePipeline = load(".algorithm.loading:load_env_to_module")(path)
        return pipeline

    def __call__(
        self,
        *,
        rl_module: Any,
        episodes: Sequence[Any],
        batch: Any = None,
        explore: bool | None = None,
        shared_data: dict[Any, Any] | None = None,
        **kwargs: Any,
    ) -> dict[str, Any]:
        """Return `obs` as tensors, and `state_in` for a recurrent module; for multi-agent episodes, by module id.

        Connectors replace the episodes' latest observations, so call this once for each step.
        """
        if self._chain is not None:
            shared = {} if shared_data is None else shared_data
            self._chain.run(episodes, rl_module=rl_module, explore=explore, shared_data=shared, **kwargs)
        batches = {
            module_id: self._batch_for(module, self._modules[module_id], [row.episode for row in rows])
            for module_id, module, rows in self._groups(rl_module, episodes)
        }
        made = batches if _is_multi_agent(episodes) else next(iter(batches.values()))
        return {**(batch or {}), **made}

    def _batch_for(self, module: Any, inputs: ModuleInputs, episodes: Sequence[Any]) -> dict[str, Any]:
        if self._chain is None:
            observations = [episode.get_observations(-1) for episode in episodes]
        else:
            observations = [self._chain.latest_observation(episode) for episode in episodes]
        batch = {"obs": _observation_rows(observations, inputs)}
        if module.is_stateful():
            # A recurrent module takes sequences, here of one step each.
            batch["obs"] = map_leaves(lambda rows: rows[:, None], batch["obs"])
            batch["state_in"] = stacked([_state_after(episode, module) for episode in episodes])
        tensors: dict[str, Any] = map_leaves(_to_tensor, batch)
        return tensors


def _observation_rows(observations: Sequence[Any], inputs: ModuleInputs) -> Any:
    codec = ObservationCodec(inputs.spaces.observation)
    columns = codec.encode(observations)
    if inputs.standardizer is not None:
        columns = _standardized(columns, inputs.standardizer)
    if not inputs.flattens:
        return codec.decode(columns)
    parts = [columns[field.name] if field.image else columns[VECTOR][:, field.span] for field in codec.fields]
    return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1, dtype=np.float32)


def _standardized(columns: Columns, policy: NetworkPolicy) -> Columns:
    """Return stored rows with their measurements as the policy's network gets them."""
    prepared = policy.prepare(columns)[VECTOR]
    vector = columns[VECTOR].copy()
    for fed in policy.layout.inputs:
        if fed.is_measurement and not fed.field.image:
            vector[:, fed.field.span] = prepared[:, fed.span]
    return {**columns, VECTOR: vector}


def _state_after(episode: Any, module: Any) -> Any:
    """Return a recurrent module's state. As in RLlib, an episode that is not given `state_out` starts anew."""
    if "state_out" in episode.extra_model_outputs:
        return map_leaves(to_numpy, episode.get_extra_model_outputs("state_out", -1))
    return map_leaves(to_numpy, module.get_initial_state())


def _to_tensor(array: np.ndarray) -> Any:
    torch = import_extra("torch", "torch", "A connector pipeline")
    return torch.from_numpy(np.ascontiguousarray(array, np.float32 if array.dtype == np.float64 else None))


class ModuleToEnvPipeline(_Pipeline):
    """Turns a module's outputs into actions, with one entry for each episode."""

    def __init__(
        self,
        *,
        modules: Mapping[str, ModuleInputs] | None = None,
        normalize_actions: bool = True,
        clip_actions: bool = False,
        **_: Any,
    ) -> None:
        super().__init__(modules)
        self._normalizes = normalize_actions
        self._clips = normalize_actions or clip_actions

    @staticmethod
    def from_checkpoint(path: Any, **_: Any) -> "ModuleToEnvPipeline":
        """Return the pipeline at `<checkpoint>/env_runner/module_to_env_connector`."""
        pipeline: ModuleToEnvPipeline = load(".algorithm.loading:load_module_to_env")(path)
        return pipeline

    def __call__(
        self,
        *,
        rl_module: Any,
        batch: Mapping[str, Any],
        episodes: Sequence[Any],
        explore: bool | None = None,
        **_: Any,
    ) -> dict[str, Any]:
        """Return each output as NumPy values by episode; for multi-agent episodes, each entry is a dict by agent.

        `actions` are in the network's units. If the config normalises or clips them, `actions_for_env` are added.
        """
        if not _is_multi_agent(episodes):
            ((module_id, module, _rows),) = self._groups(rl_module, episodes)
            columns = self._columns(module_id, module, batch, explore)
            return {name: stacked(items) if name in _ACTION_COLUMNS else items for name, items in columns.items()}
        by_episode: dict[str, list[dict[Hashable, Any]]] = {}
        for module_id, module, rows in self._groups(rl_module, episodes):
            for name, items in self._columns(module_id, module, batch[module_id], explore).items():
                entries = by_episode.setdefault(name, [{} for _ in episodes])
                for row, item in zip(rows, items, strict=True):
                    entries[row.position][row.agent] = item
        return by_episode

    def _columns(
        self, module_id: str, module: Any, outputs: Mapping[str, Any], explore: bool | None
    ) -> dict[str, list[Any]]:
        """Return one module's outputs and its actions, each as a list with one item for each row."""
        outputs = dict(outputs)
        if module.is_stateful():
            for name in outputs.keys() - {"state_out"}:
                outputs[name] = map_leaves(lambda steps: steps[:, 0], outputs[name])
        if "actions" not in outputs:
            outputs = _drawn_actions(module, outputs, explore) | outputs
        columns = {name: unbatch(output) for name, output in outputs.items()}
        if self._clips:
            codec = ActionCodec(self._modules[module_id].spaces.action, scale=self._normalizes, shift=False)
            columns["actions_for_env"] = codec.split(codec.to_sent(flat_rows(codec, columns["actions"])))
        return columns


def _drawn_actions(module: Any, outputs: Mapping[str, Any], explore: bool | None) -> dict[str, Any]:
    if "action_dist_inputs" not in outputs:
        raise ConfigError(f"A module should return actions or action_dist_inputs, but gave: {listing(outputs)}.")
    kind = module.get_exploration_action_dist_cls() if explore else module.get_inference_action_dist_cls()
    distribution = kind.from_logits(outputs["action_dist_inputs"])
    actions = (distribution if explore else distribution.to_deterministic()).sample()
    return {"actions": actions, "action_logp": distribution.logp(actions)}
