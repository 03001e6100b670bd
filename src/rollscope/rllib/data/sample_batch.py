"""`SampleBatch`, and the core's transitions as one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rollscope.batch import take
from rollscope.callbacks.transitions import Transitions
from rollscope.errors import ConfigError
from rollscope.learners.ppo.advantages import discounted_sums
from rollscope.rllib.data.actions import shape_actions
from rollscope.rllib.data.constants import DEFAULT_POLICY_ID
from rollscope.rllib.data.preprocessing import Preprocessor, map_leaves
from rollscope.rllib.data.unsupported import Partial, refuse

_EDITABLE = ("rewards", "advantages", "value_targets")
# RLlib would train on edits to these too.
_READ_ONLY = ("actions", "action_logp", "action_dist_inputs")


class Columns(Partial):
    """The names of a batch's columns."""

    OBS = CUR_OBS = "obs"
    NEXT_OBS = "new_obs"
    INFOS = "infos"
    ACTIONS = "actions"
    REWARDS = "rewards"
    PREV_ACTIONS = "prev_actions"
    PREV_REWARDS = "prev_rewards"
    ACTIONS_FOR_ENV = "actions_for_env"
    TERMINATEDS = "terminateds"
    TRUNCATEDS = "truncateds"
    DONES = "dones"
    EPS_ID = "eps_id"
    AGENT_INDEX = "agent_index"
    UNROLL_ID = "unroll_id"
    ENV_ID = "env_id"
    T = "t"
    ACTION_DIST_INPUTS = "action_dist_inputs"
    ACTION_LOGP = "action_logp"
    ACTION_PROB = "action_prob"
    VF_PREDS = "vf_preds"
    ADVANTAGES = "advantages"
    VALUE_TARGETS = "value_targets"
    STATE_IN = "state_in"
    STATE_OUT = "state_out"
    SEQ_LENS = "seq_lens"
    EMBEDDINGS = "embeddings"
    ACTION_DIST = "action_dist"
    AGENT_ID = "agent_id"
    ATTENTION_MASKS = "attention_masks"
    INTRINSIC_REWARDS = "intrinsic_rewards"
    LOSS_MASK = "loss_mask"
    MODULE_ID = "module_id"
    NEXT_STATE_IN = "next_state_in"
    NEXT_STATE_OUT = "next_state_out"
    OBS_EMBEDS = "obs_embeds"
    RETURNS_TO_GO = "returns_to_go"
    VALUES_BOOTSTRAPPED = "values_bootstrapped"


def _previous(batch: "SampleBatch", name: str) -> np.ndarray:
    shifted = np.roll(batch[name], 1, axis=0)
    shifted[np.diff(batch["unroll_id"], prepend=-1) != 0 if "unroll_id" in batch else slice(1)] = 0
    return shifted


# Columns that are worked out when they are asked for.
_DERIVED: dict[str, Callable[["SampleBatch"], Any]] = {
    "dones": lambda batch: batch["terminateds"] | batch["truncateds"],
    "action_prob": lambda batch: np.exp(batch["action_logp"]),
    "prev_actions": lambda batch: _previous(batch, "actions"),
    "prev_rewards": lambda batch: _previous(batch, "rewards"),
}


class SampleBatch(dict[str, Any], Columns):
    """Columns with one entry per transition. Its length is the number of transitions."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.update({name: np.asarray(column) for name, column in self.items() if isinstance(column, list)})

    def __len__(self) -> int:
        columns = (each for each in self.values() if getattr(each, "ndim", 0))
        return len(next(columns, ()))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return SampleBatch({name: map_leaves(lambda each: each[key], column) for name, column in self.items()})
        return super().__getitem__(key)

    def __missing__(self, key: str) -> Any:
        if key == DEFAULT_POLICY_ID:
            return self
        if key not in _DERIVED:
            raise KeyError(key)
        return _DERIVED[key](self)

    def get(self, key: str, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default

    @property
    def count(self) -> int:
        """The number of transitions."""
        return len(self)

    @property
    def policy_batches(self) -> dict[str, "SampleBatch"]:
        """This batch, as the default policy's."""
        return {DEFAULT_POLICY_ID: self}

    def env_steps(self) -> int:
        """Return the number of transitions."""
        return len(self)

    agent_steps = env_steps

    def copy(self, shallow: bool = False) -> "SampleBatch":
        """Return a copy, which shares no arrays unless `shallow`."""
        return SampleBatch({name: each if shallow else map_leaves(np.copy, each) for name, each in self.items()})

    def slice(self, start: int, end: int) -> "SampleBatch":
        """Return some rows."""
        return self[start:end]

    def as_multi_agent(self) -> "MultiAgentBatch":
        """Return this batch as the default policy's."""
        return MultiAgentBatch(self.policy_batches, len(self))

    def columns(self, keys: Sequence[str]) -> list[Any]:
        """Return some columns."""
        return [self[key] for key in keys]

    def rows(self) -> Iterator[dict[str, Any]]:
        """Yield each transition as a dict."""
        for row in range(len(self)):
            yield {name: map_leaves(lambda each, row=row: each[row], column) for name, column in self.items()}

    def split_by_episode(self) -> list["SampleBatch"]:
        """Return one batch for each run of rows from one episode."""
        bounds = [0, *(np.flatnonzero(np.diff(self["eps_id"])) + 1), len(self)]
        return [self[start:stop] for start, stop in zip(bounds, bounds[1:], strict=False)]  # noqa: RUF007

    @staticmethod
    def concat_samples(samples: Sequence[Mapping[str, Any]]) -> "SampleBatch":
        """Join batches end to end."""
        names = samples[0].keys() if samples else ()
        return SampleBatch({name: np.concatenate([batch[name] for batch in samples]) for name in names})

    def concat(self, other: "SampleBatch") -> "SampleBatch":
        """Return this batch followed by another."""
        return self.concat_samples([self, other])


concat_samples = SampleBatch.concat_samples


class MultiAgentBatch(Partial):
    """A batch for each policy."""

    def __init__(self, policy_batches: Mapping[str, SampleBatch], env_steps: int) -> None:
        self.policy_batches = policy_batches
        self.count = env_steps

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, policy: str) -> SampleBatch:
        return self.policy_batches[policy]

    def env_steps(self) -> int:
        """Return the env steps that were taken."""
        return self.count

    def agent_steps(self) -> int:
        """Return the transitions of all policies."""
        return sum(map(len, self.policy_batches.values()))


class EditableBatch:
    """Transitions as a `SampleBatch` of copies, and the way back for what a hook writes into it."""

    def __init__(self, source: Transitions, labels: Mapping[str, np.ndarray], *, with_action_prob: bool) -> None:
        stored = source.editor.batch
        policy = source.editor.policy
        preprocessor = Preprocessor(policy.spaces.observation)
        batch = SampleBatch(
            obs=preprocessor.from_columns(take(stored.obs, stored.rows)),
            new_obs=preprocessor.from_columns(take(stored.obs, stored.successor)),
            actions=shape_actions(policy, source.sampled_actions),
            rewards=source.rewards.astype(np.float32),
            terminateds=source.terminated,
            truncateds=source.truncated,
            **{name: column for name, column in labels.items() if len(column) == len(source)},
        )
        if source.dist_inputs is not None:
            batch.update(action_dist_inputs=source.dist_inputs, action_logp=source.log_probs)
            if source.values is not None:
                batch["vf_preds"] = source.values
            batch.update({name: source[name].astype(np.float32) for name in _EDITABLE[1:] if hasattr(source, name)})
            if with_action_prob:
                # A batch computes this column when it is read, and assigning it lists it among the keys.
                batch["action_prob"] = batch["action_prob"]
        self.batch = batch
        self._preprocessor = preprocessor
        self._source = source
        self._before = {name: batch[name].copy() for name in _EDITABLE if name in batch}
        self._watched = {name: batch[name].copy() for name in ("obs", *_READ_ONLY) if name in batch}

    def commit(self) -> None:
        """Hand the edited entries to the core. The rest keep their full precision."""
        for name, before in self._before.items():
            after = np.asarray(self.batch[name], np.float32)
            _require_shape(name, after, before)
            np.copyto(self._source[name], after, where=after != before)
            self._before[name] = after.copy()
        for name, before in self._watched.items():
            after = np.asarray(self.batch.get(name, before))
            if np.array_equal(after, before):
                continue
            if name != "obs":
                refuse(f"editing a batch's {name!r}", f"Edits to obs, {', '.join(_EDITABLE)} are trained on.")
            _require_shape(name, after, before)
            self._source.editor.replace_obs(self._preprocessor.to_columns(after))
            self._watched[name] = after.copy()


def _require_shape(name: str, after: np.ndarray, before: np.ndarray) -> None:
    if after.shape != before.shape:
        raise ConfigError(f"A hook gave {name!r} the shape {after.shape}. It must keep {before.shape}.")


def discount_cumsum(x: np.ndarray, gamma: float) -> np.ndarray:
    """Return each entry plus the discounted sum of those after it."""
    return discounted_sums(np.asarray(x), gamma * (np.arange(len(x)) < len(x) - 1))


def compute_advantages(
    rollout: SampleBatch,
    last_r: float,
    gamma: float = 0.9,
    lambda_: float = 1.0,
    use_gae: bool = True,
    use_critic: bool = True,
    **_: Any,
) -> SampleBatch:
    """Write `advantages` and `value_targets` from the batch's rewards. `last_r` is the value after its last row."""
    if not (use_gae or use_critic):
        returns = discount_cumsum(np.append(rollout["rewards"], last_r), gamma)[:-1].astype(np.float32)
        rollout.update(advantages=returns, value_targets=np.zeros_like(returns))
        return rollout
    values = np.append(rollout["vf_preds"], last_r)
    errors = rollout["rewards"] + gamma * values[1:] - values[:-1]
    advantages = discount_cumsum(errors, gamma * (lambda_ if use_gae else 1.0))
    rollout.update(
        advantages=advantages.astype(np.float32), value_targets=(advantages + values[:-1]).astype(np.float32)
    )
    return rollout
