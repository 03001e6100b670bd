"""Runs that are refused before much time is spent, because they cannot fit or cannot learn."""

from collections.abc import Collection, Mapping, Sequence

from rollscope.config import Config, Frozen, Learned
from rollscope.errors import ConfigError
from rollscope.evaluation.zero_sum import ZeroSumEvidence, keys_of_summed_return, summed_return_error
from rollscope.learners import algorithm_for
from rollscope.learners.base import Learner
from rollscope.metrics.results import EpisodeRecord
from rollscope.policies.network import NetworkPolicy
from rollscope.policy_store import PolicyStore
from rollscope.utils.memory import require_memory

# The least memory that one step of a batch takes beside its observation, and that one process takes.
_STEP_BYTES = 64
_PROCESS_BYTES = 30e6


def require_room(config: Config, policies: Collection[NetworkPolicy] = ()) -> None:
    """Refuse a batch, or a number of processes, that this machine cannot hold.

    With the policies, once they are built, the size of their observations counts too.
    """
    rollout = config.rollout
    observation_bytes = min((_observation_bytes(policy) for policy in policies), default=0)
    batch_bytes = rollout.batch_steps * (_STEP_BYTES + observation_bytes)
    require_memory(batch_bytes, f"A batch of {rollout.batch_steps:,} steps", "Lower rollout.batch_steps.")

    if rollout.backend == "local":
        worker_bytes = rollout.workers * _PROCESS_BYTES
        require_memory(worker_bytes, f"Running {rollout.workers:,} workers", "Lower rollout.workers.")
    envs_run_here = rollout.backend == "local" or not rollout.workers
    if rollout.remote_envs and envs_run_here:
        env_bytes = rollout.envs * _PROCESS_BYTES
        require_memory(env_bytes, f"A process for each of {rollout.envs:,} envs", "Lower rollout.envs.")


def require_room_for_buffers(config: Config, learners: Mapping[str, Learner]) -> None:
    """Refuse replay buffers that this machine could not hold once they are full."""
    bytes_by_policy = {name: learner.buffer_bytes() for name, learner in learners.items() if learner.buffer_bytes()}
    settings = sorted({f"{config.algorithm_of(name)}.buffer_steps" for name in bytes_by_policy})
    what = "The replay buffer" if len(bytes_by_policy) == 1 else f"Keeping {len(bytes_by_policy)} replay buffers"
    require_memory(sum(bytes_by_policy.values()), what, f"Lower {' or '.join(settings)}.")


def require_room_for_demonstrations(env_steps: int, policies: Collection[NetworkPolicy]) -> None:
    """Refuse more steps from `imitate.source` than this machine can hold. Joining a round to them takes a copy."""
    observation_bytes = min((_observation_bytes(policy) for policy in policies), default=0)
    needed_bytes = 2 * env_steps * (_STEP_BYTES + observation_bytes)
    require_memory(needed_bytes, f"Cloning {env_steps:,} steps", "Lower imitate.steps.")


def _observation_bytes(policy: NetworkPolicy) -> int:
    one_row = policy.observations.allocate(1)
    return sum(column.nbytes for column in one_row.values())


class SummedReturnGuard:
    """Refuses to rank or stop by the summed return, once episodes have shown that it is always zero."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._evidence = ZeroSumEvidence()

    def check(self, records: Sequence[EpisodeRecord], store: PolicyStore) -> None:
        """Look at an iteration's episodes, and raise ConfigError if they settle it."""
        names = store.names()
        keys = keys_of_summed_return(self._config, sole_policy=names[0] if len(names) == 1 else None)
        if keys:
            self._evidence.add(records)
        if keys and self._evidence.is_certain:
            has_fixed_rivals = len(store.learners) == 1 < len(names)
            raise summed_return_error(self._config, keys, next(iter(store.learners)) if has_fixed_rivals else None)


def require_learning(config: Config, learned_policies: Collection[str], env_steps: int) -> None:
    """Refuse a `fit()` in which no weight could change, where that cannot be what was meant."""
    has_frozen = any(isinstance(spec, Frozen) for spec in config.policies.values())
    has_learned = any(isinstance(spec, Learned) for spec in config.policies.values())
    if has_frozen and not has_learned and not config.step_log.every:
        raise ConfigError(
            "No policy learns: one that is given a path is frozen. To train on from saved weights, set init_from. "
            "To score them, use rs.evaluate, and to log their steps, set step_log.every."
        )
    end_by_policy = {name: algorithm_for(config, name).last_learning_step() for name in learned_policies}
    if not end_by_policy:
        return
    last_to_end = max(end_by_policy, key=end_by_policy.__getitem__)
    end = end_by_policy[last_to_end]
    if env_steps >= end:
        raise ConfigError(
            f"The schedule of {config.algorithm_of(last_to_end)}.lr has reached 0, at {end:,.0f} env steps, so "
            "training would change nothing. Give it another rate, or start a new run from these weights with init_from."
        )
