"""A trained policy outside training: raw observations in, actions for `env.step` out."""

import math
import os
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from rollscope.errors import EnvError
from rollscope.networks.base import Arrays
from rollscope.policies.kinds import restore_policy
from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import MASK_KEY, VECTOR, find_mask
from rollscope.storage.finding import find


class Actor:
    """Normalises, masks and carries recurrent state for each agent."""

    def __init__(self, policy: NetworkPolicy, sample: bool, seed: int | None, masks_in_info: bool) -> None:
        self._policy, self._expects_info = policy, masks_in_info
        self._rng = np.random.default_rng(seed) if sample else None
        self._states: dict[Hashable, np.ndarray] = {}
        self._actions: dict[Hashable, np.ndarray] = {}

    def __call__(self, obs: Any, *, agent: Hashable = None, info: Any = None, reward: float | None = None) -> Any:
        """Return the action for one observation.

        Give `info` if the env puts its action mask there, and the last action's `reward` if `model.previous` has it.
        """
        return self.batch([obs], agents=[agent], infos=[info], rewards=[reward])[0]

    def batch(
        self,
        observations: Sequence[Any],
        *,
        agents: Sequence[Hashable] | None = None,
        infos: Any = None,
        rewards: Sequence[float | None] | None = None,
    ) -> list[Any]:
        """Return an action for each observation. Unless `agents` names them, entry i is agent i."""
        policy, count = self._policy, len(observations)
        if not count:
            return []
        agents = range(count) if agents is None else agents
        obs, mask = policy.observations.encode(observations), self._masks(observations, infos)
        if policy.previous:
            for vector, agent, reward in zip(
                obs[VECTOR], agents, [None] * count if rewards is None else rewards, strict=True
            ):
                policy.previous.write(vector, self._actions.get(agent), self._earned(agent, reward))
        state = None
        if policy.initial_state.size:
            state = np.array([self._states.get(agent, policy.initial_state) for agent in agents])
        noise = None if self._rng is None else policy.distribution.noise(self._rng, count)
        choice = policy.choose(obs, mask, state, noise, lives=())
        if choice.state is not None:
            self._states.update(zip(agents, choice.state, strict=True))
        if policy.previous:
            self._actions.update(zip(agents, choice.action, strict=True))
        return policy.actions.split(policy.to_sent(choice.action))

    def _earned(self, agent: Hashable, reward: float | None) -> float:
        if agent not in self._actions or "reward" not in self._policy.config.previous:
            return 0.0
        if reward is None or not math.isfinite(reward):
            raise EnvError(
                f"This policy reads its previous reward, but got {reward}. Pass actor(obs, reward=reward), "
                "and call actor.reset() between episodes."
            )
        return reward

    def _masks(self, observations: Sequence[Any], infos: Any) -> np.ndarray | None:
        infos = [None] * len(observations) if infos is None else infos
        found = [find_mask(obs, info) for obs, info in zip(observations, infos, strict=True)]
        if self._expects_info and any(info is None and mask is None for info, mask in zip(infos, found, strict=True)):
            raise EnvError(
                f"This policy was trained with info[{MASK_KEY!r}], and its actions could be illegal without it. "
                "Pass info=info, or info={} where every action is allowed."
            )
        if not self._policy.obeys_masks or all(mask is None for mask in found):
            return None
        masks = np.array([self._policy.actions.flatten_mask(mask) for mask in found])
        if self._policy.actions.stuck_rows(masks).size:
            raise EnvError(f"{MASK_KEY} allows no action. Do not ask for an action after the episode has ended.")
        return masks

    def reset(self, agent: Hashable = None) -> None:
        """Forget one agent's past, or with no agent, everyone's. Call it between episodes."""
        for memory in (self._states, self._actions):
            if agent is None:
                memory.clear()
            else:
                memory.pop(agent, None)


class TrainedPolicy:
    """A policy with its normaliser and spaces. It needs no env, and starts no process."""

    def __init__(self, policy: NetworkPolicy, masks_in_info: bool) -> None:
        self._policy, self._masks_in_info = policy, masks_in_info

    @property
    def observation_space(self) -> gymnasium.Space:
        """What it was trained to observe."""
        return self._policy.spaces.observation

    @property
    def action_space(self) -> gymnasium.Space:
        """What its actions belong to."""
        return self._policy.spaces.action

    def actor(self, sample: bool = False, *, seed: int | None = None) -> Actor:
        """Return an actor with state of its own. It takes the likeliest action unless asked to sample."""
        return Actor(self._policy, sample, seed, self._masks_in_info)

    def get_weights(self) -> Arrays:
        """Return a copy of the weights, as `Trainer.set_weights` takes them."""
        return self._policy.weights()


def load_policy(
    path: str | os.PathLike[str],
    policy: str | None = None,
    *,
    module: Any = None,
    module_config: Mapping[str, Any] | None = None,
    device: str = "cpu",
    trust_code: bool = False,
) -> TrainedPolicy:
    """Load a trained policy.

    Args:
        path: A checkpoint, or a run, for its best checkpoint (its latest, if none is ranked).
        policy: Picks one of several.
        module: Your torch module, where the checkpoint cannot import it by name.
        module_config: That module's arguments, where the checkpoint could not hold them.
        device: Where a torch network runs.
        trust_code: Lets the checkpoint run code that lies outside your project and your installed packages.
    """
    checkpoint = find(path, policy)
    name = checkpoint.pick(policy)
    given = {key: value for key, value in (("module", module), ("module_config", module_config)) if value is not None}
    model = checkpoint.model(name, trust_code=trust_code, **given)
    restored = restore_policy(checkpoint.snapshot(name, model=model), device)
    return TrainedPolicy(restored, checkpoint.masks_in_info(name))
