"""The algorithms, by the name that `config.algorithm` gives.

To add one:

1. Give it a section of settings in `config/`. In `config/schema.py`, add its name to `AlgorithmName`, and its section
   to `Config` and `Learned`, as for `ppo`, with a method like `ppo_for` that `_check_policies` calls. Its defaults for
   other sections go in `config/algorithm_defaults.py`. Export the section's class in `rollscope/__init__.py`.
2. If its policy acts in a new way, derive that from `NetworkPolicy`, and list it in `policies/kinds.py`. The policy
   declares in `outputs` which columns it wants kept with each row. Keep the constructor's arguments: a resume and a
   worker rebuild a policy from its snapshot, without `make_policy`. So all that acting needs must be in the `model`
   settings or in `weights()`. That is also how a value that changes during training, such as epsilon, reaches workers.
3. Implement `AlgorithmSpec` and `Learner` (`base.py`) in a package beside `ppo/`, and list the spec in `ALGORITHMS`.
   For networks of its own, `networks/dense.py` and `networks/adam.py` need no torch.

The loop, the workers and checkpoints need no change. `dqn/` is the shortest example, and `off_policy/` has a replay
buffer and a learner to derive from.
"""

from collections.abc import Callable

from rollscope.callbacks.batch_editor import AdvantageFn, BatchEditors
from rollscope.config import Config
from rollscope.learners.base import AlgorithmSpec
from rollscope.learners.dqn.spec import DQNSpec
from rollscope.learners.ppo.spec import PPOSpec
from rollscope.learners.sac.spec import SACSpec
from rollscope.networks.limits import require_room_for_rows
from rollscope.policies.network import NetworkPolicy
from rollscope.policies.run_policies import is_learned
from rollscope.spaces import Spaces
from rollscope.utils.seeding import derive

ALGORITHMS: dict[str, type[AlgorithmSpec]] = {"ppo": PPOSpec, "sac": SACSpec, "dqn": DQNSpec}


def algorithm_for(config: Config, name: str) -> AlgorithmSpec:
    """Return the algorithm that trains one policy."""
    return ALGORITHMS[config.algorithm_of(name)](config, name)


def new_policy(config: Config, name: str, spaces: Spaces, device: str) -> NetworkPolicy:
    """Build a learned policy. Its first weights depend on the run's seed and its id, so every process agrees."""
    steps = config.rollout.batch_steps
    require_room_for_rows(spaces, steps, f"a batch of {steps:,}", "Or lower rollout.batch_steps.")
    return algorithm_for(config, name).make_policy(spaces, derive(config.seed, "weights", name), device)


def batch_editors(current_config: Callable[[], Config]) -> BatchEditors:
    """Return what lets hooks read and edit training batches, with each policy's own algorithm behind it."""

    def advantage_fn_for(name: str) -> AdvantageFn | None:
        config = current_config()
        return algorithm_for(config, name).advantage_fn if is_learned(config, name) else None

    return BatchEditors(advantage_fn_for)
