"""Runs that are refused before any time is spent, because they cannot fit or cannot learn."""

from collections.abc import Collection

from rollscope.config import Config, Frozen, Learned
from rollscope.errors import ConfigError
from rollscope.policies.network import NetworkPolicy
from rollscope.utils.memory import require_memory

# The least that one of each takes.
_STEP_BYTES = 64
_PROCESS_BYTES = 30e6


def require_room(config: Config, policies: Collection[NetworkPolicy] = ()) -> None:
    """Refuse a batch, or a number of processes, that this machine cannot hold."""
    rollout = config.rollout
    observation_bytes = min(
        (sum(column.nbytes for column in each.observations.allocate(1).values()) for each in policies), default=0
    )
    require_memory(
        rollout.batch_steps * (_STEP_BYTES + observation_bytes),
        f"A batch of {rollout.batch_steps:,} steps",
        "Lower rollout.batch_steps.",
    )
    if rollout.backend == "local":
        require_memory(
            rollout.workers * _PROCESS_BYTES, f"Running {rollout.workers:,} workers", "Lower rollout.workers."
        )
    if rollout.remote_envs and (rollout.backend == "local" or not rollout.workers):
        require_memory(
            rollout.envs * _PROCESS_BYTES, f"A process for each of {rollout.envs:,} envs", "Lower rollout.envs."
        )


def require_learning(config: Config, learners: Collection[str], env_steps: int) -> None:
    """Refuse a `fit()` in which no weight could change, where that cannot be what was meant."""
    specs = config.policies.values()
    only_frozen = any(isinstance(spec, Frozen) for spec in specs) and not any(isinstance(s, Learned) for s in specs)
    if only_frozen and not config.step_log.every:
        raise ConfigError(
            "No policy learns: one that is given a path is frozen. To train on from saved weights, set init_from. "
            "To score them, use rs.evaluate, and to log their steps, set step_log.every."
        )
    ends = [_end_of_learning(config.ppo_for(name).lr) for name in learners]
    if ends and env_steps >= max(ends):
        raise ConfigError(
            f"The schedule of ppo.lr has reached 0, at {max(ends):,.0f} env steps, so training would change nothing. "
            "Give it another rate, or start a new run from these weights with init_from."
        )


def _end_of_learning(rate: float | tuple[tuple[float, float], ...]) -> float:
    """Return the env step from which a schedule stays at 0, or infinity."""
    end = float("inf")
    if isinstance(rate, tuple) and any(value for _, value in rate):
        for step, value in reversed(rate):
            if value:
                break
            end = step
    return end
