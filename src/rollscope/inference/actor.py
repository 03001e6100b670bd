"""A trained policy outside training: raw observations in, actions for `env.step` out."""

import math
import os
import warnings
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from rollscope.errors import EnvError, RollscopeWarning
from rollscope.inference import export
from rollscope.networks.base import Arrays
from rollscope.policies.kinds import restore_policy
from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import MASK_KEY, VECTOR, find_mask
from rollscope.storage.files import output_path
from rollscope.storage.finding import find_checkpoint


class Actor:
    """Turns an env's observations into its actions, as the policy did in training.

    It normalises observations, obeys action masks, and carries each agent's recurrent state and previous action.
    Get one from `TrainedPolicy.actor` or `Trainer.actor`, and call `reset` between episodes.
    """

    def __init__(self, policy: NetworkPolicy, sample: bool, seed: int | None, masks_in_info: bool) -> None:
        """Make an actor that remembers nothing yet.

        Args:
            policy: Chooses the actions.
            sample: Whether actions are sampled. Otherwise the likeliest is taken.
            seed: For the sampling.
            masks_in_info: Whether the policy was trained with action masks in `info`, so that it needs them.
        """
        self._policy = policy
        self._masks_in_info = masks_in_info
        self._rng = np.random.default_rng(seed) if sample else None
        self._states: dict[Hashable, np.ndarray] = {}
        self._previous_actions: dict[Hashable, np.ndarray] = {}

    def __call__(self, obs: Any, *, agent: Hashable = None, info: Any = None, reward: float | None = None) -> Any:
        """Return the action for one observation.

        Args:
            obs: The observation, as the env gave it.
            agent: Whose observation it is. Each agent has its own recurrent state and previous action.
            info: The info that came with it. It is needed if the env puts its action mask there.
            reward: The reward of the agent's last action. It is needed if `model.previous` has "reward", except
                in an episode's first step.

        Returns:
            An action for `env.step`.

        Raises:
            EnvError: If a mask or a reward that the policy needs is missing, or the mask allows no action.
        """
        return self.batch([obs], agents=[agent], infos=[info], rewards=[reward])[0]

    def batch(
        self,
        observations: Sequence[Any],
        *,
        agents: Sequence[Hashable] | None = None,
        infos: Sequence[Any] | None = None,
        rewards: Sequence[float | None] | None = None,
    ) -> list[Any]:
        """Return an action for each of several observations, in one pass through the network.

        Args:
            observations: The observations, as the env gave them.
            agents: Whose each one is. By default, observation `i` is that of agent `i`.
            infos: The info that came with each. They are needed if the env puts its action masks there.
            rewards: The reward of each agent's last action. They are needed if `model.previous` has "reward".

        Returns:
            The actions, in the order of the observations.

        Raises:
            EnvError: If a mask or a reward that the policy needs is missing, or a mask allows no action.
        """
        policy = self._policy
        count = len(observations)
        if count == 0:
            return []
        if agents is None:
            agents = range(count)

        columns = policy.encode_for_acting(observations)
        masks = self._masks(observations, infos)
        if policy.previous:
            if rewards is None:
                rewards = [None] * count
            for row, agent, reward in zip(columns[VECTOR], agents, rewards, strict=True):
                policy.previous.write(row, self._previous_actions.get(agent), self._previous_reward(agent, reward))
        states = None
        if policy.initial_state.size:
            states = np.array([self._states.get(agent, policy.initial_state) for agent in agents])
        noise = None if self._rng is None else policy.distribution.noise(self._rng, count)

        output = policy.choose(columns, masks, states, noise, lives=())

        if output.state is not None:
            self._states.update(zip(agents, output.state, strict=True))
        if policy.previous:
            self._previous_actions.update(zip(agents, output.action, strict=True))
        return policy.actions.split(policy.to_sent(output.action))

    def reset(self, agent: Hashable = None) -> None:
        """Forget recurrent state and previous actions. Call it between episodes.

        Args:
            agent: The one agent to forget. By default, all are forgotten.
        """
        if agent is None:
            self._states.clear()
            self._previous_actions.clear()
        else:
            self._states.pop(agent, None)
            self._previous_actions.pop(agent, None)

    def _previous_reward(self, agent: Hashable, reward: float | None) -> float:
        """Return the reward that the network is to read: the given one, checked, or 0 where none is read."""
        is_first_step = agent not in self._previous_actions
        if is_first_step or "reward" not in self._policy.config.previous:
            return 0.0
        if reward is None or not math.isfinite(reward):
            raise EnvError(
                f"This policy reads its previous reward, but got {reward}. Pass actor(obs, reward=reward), "
                "and call actor.reset() between episodes."
            )
        return reward

    def _masks(self, observations: Sequence[Any], infos: Sequence[Any] | None) -> np.ndarray | None:
        """Return the legal actions of each row, or None if all are legal."""
        if infos is None:
            infos = [None] * len(observations)
        given_masks = []
        for obs, info in zip(observations, infos, strict=True):
            mask = find_mask(obs, info)
            if self._masks_in_info and info is None and mask is None:
                raise EnvError(
                    f"This policy was trained with info[{MASK_KEY!r}], and its actions could be illegal without it. "
                    "Pass info=info, or info={} where every action is allowed."
                )
            given_masks.append(mask)
        if not self._policy.obeys_masks or all(mask is None for mask in given_masks):
            return None
        masks = np.array([self._policy.actions.flatten_mask(mask) for mask in given_masks])
        if self._policy.actions.stuck_rows(masks).size:
            raise EnvError(f"{MASK_KEY} allows no action. Do not ask for an action after the episode has ended.")
        return masks


class TrainedPolicy:
    """A policy with its normaliser and spaces, as `load_policy` returns it. It needs no env, and starts no process."""

    def __init__(self, policy: NetworkPolicy, masks_in_info: bool, preprocessing: Sequence[str] = ()) -> None:
        """`preprocessing` names what stood between the env and the policy in training, such as wrappers."""
        self._policy = policy
        self._masks_in_info = masks_in_info
        self._preprocessing = preprocessing

    @property
    def observation_space(self) -> gymnasium.Space:
        """The space of the observations that it was trained on."""
        return self._policy.spaces.observation

    @property
    def action_space(self) -> gymnasium.Space:
        """The space of its actions."""
        return self._policy.spaces.action

    def actor(self, sample: bool = False, *, seed: int | None = None) -> Actor:
        """Return a new actor, which shares the weights and has recurrent state of its own.

        Args:
            sample: Whether it samples its actions. By default it takes the likeliest.
            seed: Makes the sampling repeatable.
        """
        return Actor(self._policy, sample, seed, self._masks_in_info)

    def get_weights(self) -> Arrays:
        """Return a copy of the weights, as `Trainer.set_weights` takes them."""
        return self._policy.weights()

    def to_onnx(self, path: str | os.PathLike[str], *, unity: bool = False) -> Path:
        """Write the policy as an ONNX file that takes the env's observations and gives its greedy actions.

        The file is first run in onnxruntime, and compared with the actor. This needs the `onnx` extra.

        Args:
            path: The file, or a folder that exists, for `policy.onnx` in it.
            unity: Whether to write the form that Unity ML-Agents loads.

        Returns:
            The file's path.

        Raises:
            ConfigError: If the policy cannot be exported, or the file would act otherwise. Nothing is then written.
        """
        target = output_path(path, Path(), "policy.onnx")
        source = export.Source(self._policy, self._masks_in_info, self._preprocessing)
        file = export.make_file(source, greedy_actor, unity=unity)
        export.write_files({target: file})
        for note in file.notes:
            warnings.warn(note, RollscopeWarning, stacklevel=2)
        return target


def greedy_actor(policy: NetworkPolicy) -> Actor:
    """Return an actor that takes the likeliest actions, and obeys whichever masks it is given."""
    return Actor(policy, sample=False, seed=None, masks_in_info=False)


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
        policy: The policy's id, if the run has several.
        module: Your torch module, where the checkpoint cannot import it by name.
        module_config: That module's arguments, where the checkpoint could not hold them.
        device: Where a torch network runs.
        trust_code: Lets the checkpoint run code that lies outside your project and your installed packages.

    Returns:
        The policy. Call its `actor()` to get actions from it.
    """
    checkpoint = find_checkpoint(path, policy)
    name = checkpoint.pick(policy)
    overrides = {}
    if module is not None:
        overrides["module"] = module
    if module_config is not None:
        overrides["module_config"] = module_config
    model = checkpoint.model(name, trust_code=trust_code, **overrides)
    restored = restore_policy(checkpoint.snapshot(name, model=model), device)
    return TrainedPolicy(restored, checkpoint.masks_in_info(name), export.preprocessing_in(checkpoint.settings))
