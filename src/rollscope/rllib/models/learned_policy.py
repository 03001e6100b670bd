"""A policy that learns, as RLlib programs see it."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rollscope.errors import ConfigError
from rollscope.policies.network import NetworkPolicy
from rollscope.policies.off_policy import OffPolicy
from rollscope.policies.q_values import QPolicy, dueling_q
from rollscope.rllib.data.actions import flat_actions, nested_actions
from rollscope.rllib.data.model_keys import lstm_inputs
from rollscope.rllib.data.overrides import POLICY_MEMBERS
from rollscope.rllib.data.preprocessing import Preprocessor, map_leaves, to_numpy, unbatch
from rollscope.rllib.data.space_utils import normalize_action
from rollscope.rllib.data.unsupported import Partial, refuse, refuse_replacing
from rollscope.rllib.models.core_networks import torch_network_of
from rollscope.rllib.models.onnx_export import Surroundings, write_model
from rollscope.rllib.models.policy import Policy
from rollscope.rllib.names import exists, load
from rollscope.spaces import MASK_KEY, VECTOR, Columns


def initial_rates(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a policy shows as `cur_lr`, `entropy_coeff`, `kl_coeff` and `kl_target` before its first update."""
    rates: dict[str, Any] = {
        "cur_lr": config.get("lr_schedule") or config.get("lr"),
        "entropy_coeff": config.get("entropy_coeff_schedule") or config.get("entropy_coeff"),
        "kl_coeff": config.get("kl_coeff"),
        "kl_target": config.get("kl_target"),
    }
    for name, rate in rates.items():
        if isinstance(rate, list | tuple):
            # A schedule is a list of (step, value).
            rates[name] = rate[0][1]
    return rates


class _Exploration(Partial):
    """A policy's `exploration`, which can be read and not changed."""

    _shown_as = "policy.exploration"

    def __init__(self, policy: "LearnedPolicy") -> None:
        vars(self).update(get_state=policy.get_exploration_state, get_info=policy.get_exploration_state)

    def __setattr__(self, name: str, value: Any) -> None:
        refuse(f"setting policy.exploration.{name}", "Give the whole schedule in the config.")


class LearnedPolicy(Policy):
    """One of the core's networks. Its actions are as sampled: the algorithm maps them onto a Box's bounds."""

    def __init__(
        self,
        core: NetworkPolicy,
        config: Any,
        rates: Mapping[str, Any] | None = None,
        surroundings: Surroundings | None = None,
    ) -> None:
        """`rates` is what `initial_rates` returned. Whoever trains the policy keeps it up to date."""
        self.core = core
        self.surroundings = surroundings or Surroundings()
        self.preprocessor = Preprocessor(core.spaces.observation)
        super().__init__(self.preprocessor.observation_space, core.spaces.action, config)
        self._state_shapes = list(core.network.state_shapes)
        self._rng = np.random.default_rng(config.get("seed"))
        torch_network = torch_network_of(core)
        self.device = "cpu" if torch_network is None else torch_network.device
        # The rates of the latest update. One that a program assigns hides these until the next update takes it.
        self._rates = initial_rates(config) if rates is None else rates

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_rates", ()):
            return self._rates[name]
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        # `policy.model = policy.model.to(device)` replaces nothing.
        if name in POLICY_MEMBERS and not (name == "model" and value is self.model):
            refuse_replacing(f"policy.{name}")
        super().__setattr__(name, value)

    @functools.cached_property
    def model(self) -> Any:
        """The user's ModelV2, or a torch model over the weights of the built-in network."""
        from rollscope.rllib.models.built_in_model import model_of

        return model_of(self)

    @property
    def dist_class(self) -> Any:
        """Makes the action distribution from a model's outputs."""
        from rollscope.rllib.models.action_distribution import distribution_class

        return distribution_class(self.core)

    def get_exploration_state(self) -> dict[str, Any]:
        """Return how far exploration has got. Only DQN's has a state."""
        if not isinstance(self.core, QPolicy):
            return {}
        return {"cur_epsilon": self.core.epsilon, "last_timestep": self.global_timestep}

    get_exploration_info = get_exploration_state

    @property
    def exploration(self) -> "_Exploration":
        """Shows the state of exploration."""
        return _Exploration(self)

    def _columns(self, obs_batch: Any, actions: Any, rewards: Any) -> Columns:
        """Return observations as the core stores them, with the previous actions and rewards if it reads those."""
        core = self.core
        obs = self.preprocessor.to_columns(obs_batch)
        if core.previous is None:
            return obs
        given = {"action": actions, "reward": rewards}
        for part in lstm_inputs(self.config["model"] | self.config["model_config"]):
            if given[part] is None:
                raise ConfigError(f"This policy has lstm_use_prev_{part}. Pass prev_{part}=, which starts as zero.")
        vectors = np.pad(obs[VECTOR], ((0, 0), (0, core.previous.size)))
        action_rows = [None] * len(vectors) if actions is None else flat_actions(core, unbatch(actions))
        reward_rows = np.zeros(len(vectors)) if rewards is None else to_numpy(rewards).ravel()
        for vector, action, reward in zip(vectors, action_rows, reward_rows, strict=True):
            core.previous.write(vector, action, reward)
        return {**obs, VECTOR: vectors}

    def forward(
        self, obs_batch: Any, states: Any, prev_actions: Any = None, prev_rewards: Any = None
    ) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """Return distribution inputs, values and the next state for some observations."""
        core = self.core
        obs = self._columns(obs_batch, prev_actions, prev_rewards)
        state = self._join_state(states, rows=len(obs[VECTOR]))
        prepared = core.prepare(obs)
        dist_inputs, values, next_state = core.network.act(prepared, state)
        if values is None:
            values, _ = core.network.predict_values(prepared, state)
        return dist_inputs, values, [] if next_state is None else self._split_state(next_state)

    def _join_state(self, parts: Any, rows: int) -> np.ndarray | None:
        """Return the parts of a state as the core's one vector for each row, or None if the policy has no state."""
        if not self._state_shapes:
            return None
        if parts is None or not len(parts):
            raise ConfigError("This policy is recurrent. Pass state=, starting from policy.get_initial_state().")
        state = np.concatenate([to_numpy(part).reshape(rows, -1) for part in parts], axis=1, dtype=np.float32)
        if state.shape[1] != self.core.initial_state.size:
            raise ConfigError(f"The state should have parts of shapes {self._state_shapes}. See get_initial_state.")
        return state

    def _split_state(self, state: np.ndarray) -> list[np.ndarray]:
        """Return the parts of the core's state vector, or of one for each row."""
        parts = []
        start = 0
        for shape in self._state_shapes:
            stop = start + math.prod(shape)
            parts.append(state[..., start:stop].reshape((*state.shape[:-1], *shape)))
            start = stop
        return parts

    def compute_actions(
        self,
        obs_batch: Any,
        state_batches: Any = None,
        prev_action_batch: Any = None,
        prev_reward_batch: Any = None,
        *args: Any,
        explore: bool | None = None,
        **kwargs: Any,
    ) -> tuple[Any, Any, Any]:
        inputs, values, states = self.forward(obs_batch, state_batches, prev_action_batch, prev_reward_batch)
        explore = self.config.get("explore", True) if explore is None else explore
        distribution = self.core.distribution
        noise = distribution.noise(self._rng, len(inputs)) if explore else None
        if isinstance(self.core, OffPolicy):
            obs = self._columns(obs_batch, prev_action_batch, prev_reward_batch)
            chosen = self.core.choose(obs, self._mask_in(obs), None, noise, lives=()).action
            return nested_actions(self.core, chosen), [], self._off_policy_outputs(inputs, values)
        sampled = distribution.sample(inputs, noise)
        log_prob = distribution.terms(inputs, sampled).log_prob
        extra = {
            "vf_preds": values,
            "action_dist_inputs": inputs,
            "action_logp": log_prob,
            "action_prob": np.exp(log_prob),
        }
        return nested_actions(self.core, sampled), states, extra

    def _mask_in(self, obs: Columns) -> np.ndarray | None:
        if not (self.core.obeys_masks and self.core.observations.has_mask):
            return None
        masks = self.core.observations.decode(obs)[MASK_KEY]
        return np.array([self.core.actions.flatten_mask(mask) for mask in masks])

    def _off_policy_outputs(self, inputs: np.ndarray, values: np.ndarray) -> dict[str, np.ndarray]:
        if not isinstance(self.core, QPolicy):
            return {"action_dist_inputs": inputs}
        q_values = dueling_q(inputs, values)
        return {"q_values": q_values, "action_dist_inputs": q_values}

    def compute_log_likelihoods(
        self,
        actions: Any,
        obs_batch: Any,
        state_batches: Any = None,
        prev_action_batch: Any = None,
        prev_reward_batch: Any = None,
        actions_normalized: bool = True,
        **_: Any,
    ) -> Any:
        """Return the log-probability of each action, given in the network's units: a tensor, if torch is installed."""
        if not actions_normalized and self.config["normalize_actions"]:
            actions = normalize_action(actions, self.action_space)
        inputs, _values, _state = self.forward(obs_batch, state_batches, prev_action_batch, prev_reward_batch)
        log_prob = self.core.distribution.terms(inputs, flat_actions(self.core, unbatch(actions))).log_prob
        return load("torch:from_numpy")(log_prob) if exists("torch") else log_prob

    def get_initial_state(self) -> list[Any]:
        return self._split_state(self.core.initial_state.copy())

    def get_weights(self) -> dict[str, np.ndarray]:
        # The normalisers' statistics count as weights only where a filter uses them.
        return self.core.weights() if self.core.config.normalize_obs else self.core.network.weights()

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        arrays = map_leaves(to_numpy, weights)
        self.core.check_weights(arrays)
        self.core.load_weights(self.core.weights() | arrays)

    def learn_on_batch(self, samples: Any) -> dict[str, Any]:
        refuse("Policy.learn_on_batch", "Call algorithm.train(), and edit its batches in on_learn_on_batch.")

    def export_checkpoint(self, export_dir: str, **_: Any) -> None:
        """Refuse: a checkpoint holds the whole algorithm."""
        refuse("Policy.export_checkpoint", "Call algorithm.save(), and load one policy with Policy.from_checkpoint.")

    def export_model(self, export_dir: str, onnx: int | None = None) -> None:
        """Write `model.onnx` into a folder. `onnx` is the opset, and must be given."""
        write_model(self.core, self.surroundings, export_dir, onnx)
