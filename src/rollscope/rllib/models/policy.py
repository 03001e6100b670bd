"""`Policy`: the base of hand-written fixed policies, and the view of one that learns."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rollscope.errors import ConfigError
from rollscope.policies.network import NetworkPolicy
from rollscope.rllib.data.actions import flat_actions, nested_actions
from rollscope.rllib.data.model_keys import lstm_inputs
from rollscope.rllib.data.overrides import POLICY_MEMBERS
from rollscope.rllib.data.preprocessing import Preprocessor, map_leaves, to_numpy, unbatch
from rollscope.rllib.data.space_utils import normalize_action
from rollscope.rllib.data.unsupported import Partial, refuse, refuse_replacing
from rollscope.rllib.models.core_networks import torch_network_of
from rollscope.rllib.names import exists, load
from rollscope.spaces import VECTOR, Columns
from rollscope.utils.imports import parameters


class ViewRequirement(Partial):
    """Asks for an input that models and fixed policies get anyway: the state, or the previous action or reward."""

    def __init__(self, data_col: str | None = None, space: Any = None, *, shift: Any = 0, **_: Any) -> None:
        previous = data_col in ("actions", "rewards") or str(data_col).startswith("state_out")
        if not ((previous and shift == -1) or (data_col is None and shift == 0)):
            refuse(f"a view of {data_col!r} with shift={shift!r}", "Put it in the observation, with an env wrapper.")
        self.data_col = data_col
        self.space = space
        self.shift = shift


class Policy(Partial):
    """Subclass it and define `compute_actions` for a policy that acts but does not learn."""

    _shown_as = "Policy"
    _sealed = True
    model: Any = None
    global_timestep = 0
    framework = "torch"

    def __init__(self, observation_space: Any, action_space: Any, config: Any = None) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        self.config = config or {}
        self.action_space_struct = action_space
        self.view_requirements: dict[str, Any] = {}

    def compute_actions(self, obs_batch: Any, state_batches: Any = None, **kwargs: Any) -> tuple[Any, Any, Any]:
        """Return actions, state and extra outputs, each by row, for preprocessed observations."""
        raise ConfigError(f"{type(self).__name__} must define compute_actions.")

    def compute_actions_from_input_dict(self, input_dict: Mapping[str, Any], **kwargs: Any) -> tuple[Any, Any, Any]:
        """Call `compute_actions` with the columns of a batch."""
        states = [input_dict[f"state_in_{index}"] for index in range(sum("state_in_" in key for key in input_dict))]
        named = parameters(self.compute_actions)
        offered = {"state_batches": states, "info_batch": input_dict.get("infos"), **kwargs}
        offered |= {f"prev_{name}_batch": input_dict.get(f"prev_{name}s") for name in ("action", "reward")}
        takes_all = any(each.kind is each.VAR_KEYWORD for each in named.values())
        return self.compute_actions(input_dict["obs"], **{k: v for k, v in offered.items() if takes_all or k in named})

    def compute_single_action(
        self,
        obs: Any = None,
        state: Any = None,
        *previous: Any,
        input_dict: Any = None,
        explore: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, list[Any], dict[str, Any]]:
        """Return the action, the state and extra outputs for one observation."""
        obs = input_dict["obs"] if obs is None else obs
        given = {"prev_actions": "prev_action", "prev_rewards": "prev_reward", "infos": "info"}
        kwargs |= dict(zip(given.values(), previous, strict=False))
        batch: dict[str, Any] = {
            column: [kwargs[name]] for column, name in given.items() if kwargs.get(name) is not None
        }
        batch |= {
            f"state_in_{index}": to_numpy(part)[None] for index, part in enumerate(() if state is None else state)
        }
        rows: Any = [obs] if isinstance(obs, Mapping | tuple | list) else to_numpy(obs)[None]
        actions, states, extra = self.compute_actions_from_input_dict({"obs": rows, **batch}, explore=explore)
        return unbatch(actions)[0], [part[0] for part in states], {name: each[0] for name, each in extra.items()}

    def get_initial_state(self) -> list[Any]:
        """Return the state at the start of an agent's life."""
        return []

    def is_recurrent(self) -> bool:
        """Say whether the policy has state."""
        return bool(len(self.get_initial_state()))

    def get_weights(self) -> Any:
        """Return what `set_weights` takes."""
        return {}

    def set_weights(self, weights: Any) -> None:
        """Take what `get_weights` returned."""

    def get_state(self) -> dict[str, Any]:
        """Return the weights, as `set_state` takes them."""
        return {"weights": self.get_weights()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Take what `get_state` returned."""
        self.set_weights(state["weights"])

    def learn_on_batch(self, samples: Any) -> dict[str, Any]:
        """Do nothing: a fixed policy does not learn."""
        return {}

    def _create_exploration(self) -> None:
        """Accepted from subclasses that call it. A fixed policy explores as its own code says."""

    @staticmethod
    def from_checkpoint(checkpoint: Any, policy_ids: Sequence[str] | None = None) -> Any:
        """Return a checkpoint's policies by id, or just one for a path that ends in `policies/<id>`."""
        from rollscope.rllib.algorithm.loading import load_policies

        policies, named = load_policies(checkpoint)
        return policies[named] if named else {k: v for k, v in policies.items() if k in (policy_ids or policies)}


class RandomPolicy(Policy):
    """Samples its action space."""

    def compute_actions(self, obs_batch: Any, state_batches: Any = None, **kwargs: Any) -> tuple[Any, Any, Any]:
        return [self.action_space.sample() for _ in obs_batch], [], {}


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


class LearnedPolicy(Policy):
    """One of the core's networks. Its actions are as sampled: the algorithm maps them onto a Box's bounds."""

    def __init__(self, core: NetworkPolicy, config: Any, rates: Mapping[str, Any] | None = None) -> None:
        """`rates` is what `initial_rates` returned. Whoever trains the policy keeps it up to date."""
        self.core = core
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
        from rollscope.rllib.models.torch_adapter import model_of

        return model_of(self)

    @property
    def dist_class(self) -> Any:
        """Makes the action distribution from a model's outputs."""
        from rollscope.rllib.models.torch_adapter import distribution_class

        return distribution_class(self.core)

    def _columns(self, obs_batch: Any, actions: Any, rewards: Any) -> Columns:
        core = self.core
        obs = self.preprocessor.to_columns(obs_batch)
        if core.previous is None:
            return obs
        given = {"action": actions, "reward": rewards}
        for part in lstm_inputs(self.config["model"] | self.config["model_config"]):
            if given[part] is None:
                raise ConfigError(f"This policy has lstm_use_prev_{part}. Pass prev_{part}=, which starts as zero.")
        vectors = np.pad(obs[VECTOR], ((0, 0), (0, core.previous.size)))
        taken = [None] * len(vectors) if actions is None else flat_actions(core, unbatch(actions))
        earned = np.zeros(len(vectors)) if rewards is None else to_numpy(rewards).ravel()
        for vector, action, reward in zip(vectors, taken, earned, strict=True):
            core.previous.write(vector, action, reward)
        return {**obs, VECTOR: vectors}

    def forward(
        self, obs_batch: Any, states: Any, prev_actions: Any = None, prev_rewards: Any = None
    ) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """Return distribution inputs, values and the next state for some observations."""
        core = self.core
        obs = self._columns(obs_batch, prev_actions, prev_rewards)
        rows = len(obs[VECTOR])
        state = None
        if self._state_shapes and states is not None and len(states):
            state = np.concatenate([to_numpy(part).reshape(rows, -1) for part in states], axis=1, dtype=np.float32)
            if state.shape[1] != core.initial_state.size:
                raise ConfigError(f"The state should have parts of shapes {self._state_shapes}. See get_initial_state.")
        elif self._state_shapes:
            raise ConfigError("This policy is recurrent. Pass state=, starting from policy.get_initial_state().")
        outputs = core.network.act(prepared := core.prepare(obs), state)
        value = core.network.predict(prepared, state)[0] if outputs.value is None else outputs.value
        return outputs.dist_inputs, value, [] if state is None else self._split(outputs.state)

    def _split(self, flat: Any) -> list[np.ndarray]:
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self._state_shapes], dtype=int)
        parts = np.split(flat, ends[:-1], axis=-1)
        return [part.reshape(*flat.shape[:-1], *shape) for part, shape in zip(parts, self._state_shapes, strict=False)]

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
        sampled = distribution.sample(inputs, distribution.noise(self._rng, len(inputs)) if explore else None)
        log_prob = distribution.terms(inputs, sampled).log_prob
        extra = {"vf_preds": values, "action_dist_inputs": inputs, "action_logp": log_prob}
        return nested_actions(self.core, sampled), states, extra | {"action_prob": np.exp(log_prob)}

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
        inputs = self.forward(obs_batch, state_batches, prev_action_batch, prev_reward_batch)[0]
        log_prob = self.core.distribution.terms(inputs, flat_actions(self.core, unbatch(actions))).log_prob
        return load("torch:from_numpy")(log_prob) if exists("torch") else log_prob

    def get_initial_state(self) -> list[Any]:
        return self._split(self.core.initial_state.copy())

    def get_weights(self) -> dict[str, np.ndarray]:
        weights = self.core.weights()
        return weights if self.core.config.normalize_obs else {k: weights[k] for k in self.core.network.weights()}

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
        """Refuse: there is no TorchScript or ONNX export."""
        refuse("Policy.export_model", "Save a checkpoint, and load it with rollscope.load_policy.")
