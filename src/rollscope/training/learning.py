"""The order in which one policy learns from one batch, whatever its algorithm."""

import contextlib
from collections.abc import Callable

from rollscope.batch import Batch
from rollscope.learners.base import Learner
from rollscope.policies.network import NetworkPolicy
from rollscope.utils import seeding


def learn_from_batch(
    policy: NetworkPolicy,
    learner: Learner,
    batch: Batch,
    run_hooks: Callable[[], None],
    env_steps: int,
    seed: int,
    *,
    is_stale: bool = False,
) -> dict[str, float]:
    """Give a batch to a learner, let hooks edit it, update the policy, and return the learner's stats.

    The observation normaliser takes the batch in only after the update, so that the update sees the inputs as they
    were when the actions were chosen. A policy's first batch is the exception: until then nothing is known of the
    inputs' units.

    Args:
        policy: The one that sampled the batch.
        learner: That policy's learner.
        batch: What it sampled in this iteration.
        run_hooks: Shows the batch to `on_learn_start`, which may edit it in place.
        env_steps: The run's count, this batch included.
        seed: For every random choice of the update.
        is_stale: Whether the policy has been updated since it sampled the batch.
    """
    is_first_batch = policy.needs_first_batch
    if is_first_batch:
        _update_normalizer(policy, batch)

    learner.add(batch, is_stale=is_stale or is_first_batch)
    run_hooks()
    with own_random_numbers(policy, seed):
        stats = learner.update(env_steps, seed)

    if not is_first_batch:
        _update_normalizer(policy, batch)
    return stats


def own_random_numbers(policy: NetworkPolicy, seed: int) -> contextlib.AbstractContextManager[object]:
    """Seed the global generators for a block, if the policy has a user's module. That may draw, as dropout does."""
    has_users_module = policy.config.module is not None
    return seeding.seeded_globals(seed) if has_users_module else contextlib.nullcontext()


def _update_normalizer(policy: NetworkPolicy, batch: Batch) -> None:
    # Rounding depends on the order of the rows, and the order by life is the same with any number of workers.
    policy.fit_input_scaling(batch.obs, batch.by_life().rows)
