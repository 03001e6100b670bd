"""`Policy`: the base of hand-written policies, which act and do not learn."""

from collections.abc import Mapping, Sequence
from typing import Any

from rollscope.errors import ConfigError
from rollscope.rllib.data.preprocessing import to_numpy, unbatch
from rollscope.rllib.data.unsupported import Partial, refuse
from rollscope.utils.imports import parameters

# The arguments of `compute_single_action` that may come by position, in order, and the column that each fills.
_COLUMN_OF_ARGUMENT = {"prev_action": "prev_actions", "prev_reward": "prev_rewards", "info": "infos"}


class ViewRequirement(Partial):
    """Asks for an input that models and fixed policies get anyway: the state, or the previous action or reward."""

    def __init__(self, data_col: str | None = None, space: Any = None, *, shift: Any = 0, **_: Any) -> None:
        is_carried_over = data_col in ("actions", "rewards") or str(data_col).startswith("state_out")
        asks_for_previous = is_carried_over and shift == -1
        asks_for_current = data_col is None and shift == 0
        if not (asks_for_previous or asks_for_current):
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
        state_parts = sum("state_in_" in key for key in input_dict)
        offered = {
            "state_batches": [input_dict[f"state_in_{index}"] for index in range(state_parts)],
            "info_batch": input_dict.get("infos"),
            **kwargs,
            "prev_action_batch": input_dict.get("prev_actions"),
            "prev_reward_batch": input_dict.get("prev_rewards"),
        }
        named = parameters(self.compute_actions)
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in named.values())
        arguments = {name: value for name, value in offered.items() if takes_all or name in named}
        return self.compute_actions(input_dict["obs"], **arguments)

    def compute_single_action(
        self,
        obs: Any = None,
        state: Any = None,
        *previous: Any,
        input_dict: Any = None,
        explore: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, list[Any], dict[str, Any]]:
        """Return the action, the next state and extra outputs for one observation.

        Args:
            obs: The observation, or None to take it from `input_dict`.
            state: The parts of the recurrent state, with no batch axis.
            *previous: `prev_action`, `prev_reward` and `info`, which early releases took by position.
            input_dict: Holds the observation under "obs".
            explore: Whether to sample. None leaves that to the config.
            **kwargs: `prev_action`, `prev_reward` and `info`. Others are ignored.
        """
        if obs is None:
            obs = input_dict["obs"]
        kwargs.update(zip(_COLUMN_OF_ARGUMENT, previous, strict=False))

        # Everything becomes a batch of one row.
        is_nested = isinstance(obs, Mapping | tuple | list)
        batch: dict[str, Any] = {"obs": [obs] if is_nested else to_numpy(obs)[None]}
        for argument, column in _COLUMN_OF_ARGUMENT.items():
            if kwargs.get(argument) is not None:
                batch[column] = [kwargs[argument]]
        if state is not None:
            for index, part in enumerate(state):
                batch[f"state_in_{index}"] = to_numpy(part)[None]

        actions, states, extra = self.compute_actions_from_input_dict(batch, explore=explore)
        action = unbatch(actions)[0]
        next_state = [part[0] for part in states]
        return action, next_state, {name: rows[0] for name, rows in extra.items()}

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

        policies, id_in_path = load_policies(checkpoint)
        if id_in_path:
            return policies[id_in_path]
        wanted = policy_ids or policies
        return {policy_id: policy for policy_id, policy in policies.items() if policy_id in wanted}


class RandomPolicy(Policy):
    """Samples its action space."""

    def compute_actions(self, obs_batch: Any, state_batches: Any = None, **kwargs: Any) -> tuple[Any, Any, Any]:
        return [self.action_space.sample() for _ in obs_batch], [], {}
