"""Playing a finished file beside the actor, so that one which acts otherwise is never written."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

import numpy as np
from gymnasium import spaces as gym

from rollscope.errors import ConfigError, brief
from rollscope.inference.export.runtime import Session
from rollscope.inference.export.samples import SampleMaker, Samples, rounding_tolerance
from rollscope.policies.base import PolicyOutput
from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import MASK_KEY, Columns, Field

if TYPE_CHECKING:
    from rollscope.inference.actor import Actor

ActorFactory = Callable[[NetworkPolicy], "Actor"]

_BATCH_SIZES = (1, 5, 48)
# How long a policy that remembers is played for.
_STEPS = 6


class Form(Protocol):
    """One form of file, as the check needs it."""

    policy: NetworkPolicy
    takes_masks: bool
    """Whether the file obeys the masks of its samples."""
    memory_size: int

    def play(self, session: Session, samples: Samples, memory: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Run one step, from memory of shape [rows, memory_size]. Return each action field, and the next memory."""


class _WatchedPolicy:
    """Stands in for a policy, and keeps what led to its latest actions."""

    dist_inputs: np.ndarray
    sampled: np.ndarray

    def __init__(self, policy: NetworkPolicy) -> None:
        self._policy = policy

    def __getattr__(self, name: str) -> Any:
        return getattr(self._policy, name)

    def choose(
        self, obs: Columns, mask: np.ndarray | None, state: np.ndarray | None, noise: None, lives: Sequence[Any]
    ) -> PolicyOutput:
        policy = self._policy
        self.dist_inputs = policy.network.act(policy.prepare_for_acting(obs), state).dist_inputs
        if mask is not None:
            self.dist_inputs = policy.distribution.mask(self.dist_inputs, mask)
        output = policy.choose(obs, mask, state, noise, lives)
        self.sampled = output.action
        return output


class _Steps(NamedTuple):
    """Some rows that both have played."""

    dist_inputs: np.ndarray
    sampled: np.ndarray
    actors: np.ndarray
    """The actor's actions, flat and in the env's units."""
    files: np.ndarray
    """The file's, in the same form."""


def require_same_actions(form: Form, data: bytes, make_actor: ActorFactory) -> None:
    """Raise ConfigError unless a file gives the actor's actions, apart from what rounding explains."""
    policy = form.policy
    sampler = SampleMaker(policy)
    try:
        session = Session(data)
    except Exception as error:
        raise _cannot_run_error(error) from error
    played = [step for rows in _BATCH_SIZES for step in _play_both(form, session, make_actor, sampler, rows)]
    steps = _Steps(*(np.concatenate(column) for column in zip(*played, strict=True)))

    agrees = _agreement(policy, steps)
    for field in policy.actions.fields:
        wrong_rows = np.flatnonzero(~agrees[:, field.span].all(axis=1))
        if wrong_rows.size:
            row = wrong_rows[0]
            raise ConfigError(
                f"The ONNX file acts otherwise than the policy on {wrong_rows.size} of {len(agrees)} observations, so "
                f"it was not written. In one, {field.name} is {brief(steps.files[row, field.span].tolist())} and "
                f"should be {brief(steps.actors[row, field.span].tolist())}. {_advice(policy)}"
            )


def _advice(policy: NetworkPolicy) -> str:
    if policy.config.module is None:
        return "Upgrade onnxruntime, or run the policy with rs.load_policy."
    return "Let model.module use only torch operations that treat each row alike, or run it with rs.load_policy."


def _cannot_run_error(error: Exception) -> ConfigError:
    return ConfigError(
        f"onnxruntime cannot run the ONNX file, so it was not written: {str(error)[:400]}\n"
        "If you chose its opset, take 17. Otherwise upgrade onnxruntime, or run the policy with rs.load_policy."
    )


def _play_both(form: Form, session: Session, make_actor: ActorFactory, sampler: SampleMaker, rows: int) -> list[_Steps]:
    """Play some agents from the start of their lives, with each side keeping its own memory."""
    policy = form.policy
    watched = _WatchedPolicy(policy)
    actor = make_actor(cast(NetworkPolicy, watched))
    memory = np.zeros((rows, form.memory_size), np.float32)
    is_choice = np.ones(policy.actions.size, bool)
    is_choice[policy.distribution.box_entries] = False
    comparable = np.ones(rows, bool)
    played = []
    for _ in range(_STEPS if form.memory_size else 1):
        samples = sampler.draw(rows)
        infos = [{MASK_KEY: mask} for mask in samples.masks] if form.takes_masks else None
        actions = actor.batch(samples.observations, infos=infos, rewards=samples.rewards.tolist())
        try:
            fields, memory = form.play(session, samples, memory)
        except Exception as error:
            raise _cannot_run_error(error) from error
        actors = _flat([np.array([field.pick(action) for action in actions]) for field in policy.actions.fields])
        step = _Steps(watched.dist_inputs, watched.sampled, actors, _flat(fields))
        played.append(_Steps(*(column[comparable] for column in step)))
        if "action" in policy.config.previous:
            # Once a near-tie has gone two ways, the two sides rightly remember different actions.
            comparable = comparable & (np.abs(step.files - step.actors)[:, is_choice] < 0.5).all(axis=1)
    return played


def _flat(fields: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([values.reshape(len(values), -1) for values in fields], axis=1, dtype=float)


def _agreement(policy: NetworkPolicy, steps: _Steps) -> np.ndarray:
    """Return whether each entry of the file's actions is one that the policy could give with other rounding."""
    agrees = steps.files == steps.actors
    for field in policy.actions.fields:
        if isinstance(field.space, gym.Box):
            agrees[:, field.span] |= _is_near(policy, field, steps, rounding_tolerance(steps.sampled[:, field.span]))

    # A choice counts from 0 in the logits.
    chosen = policy.actions.to_sampled(steps.files)
    for factor in policy.distribution.layouts():
        if factor.kind == "categorical":
            logits = steps.dist_inputs[:, factor.inputs].reshape(len(chosen), factor.draws, -1)
            is_chosen = chosen[:, factor.actions, None] == np.arange(logits.shape[2])
            best = logits.max(axis=2, keepdims=True)
            is_near_best = logits >= best - rounding_tolerance(best)
            agrees[:, factor.actions] |= (is_chosen & is_near_best).any(axis=2)
    return agrees


def _is_near(policy: NetworkPolicy, field: Field, steps: _Steps, tolerance: float) -> np.ndarray:
    actions = policy.actions
    lowest = actions.to_sent(steps.sampled - tolerance)[:, field.span]
    highest = actions.to_sent(steps.sampled + tolerance)[:, field.span]
    found = steps.files[:, field.span]
    slack = 0.0
    if field.space.dtype.kind == "f":
        # The result is rounded once more, to the field's own type.
        slack = 2 * float(np.finfo(field.space.dtype).eps) * np.abs(steps.actors[:, field.span])
    return (lowest - slack <= found) & (found <= highest + slack)
