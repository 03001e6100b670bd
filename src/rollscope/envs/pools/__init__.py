"""Pools: each runs several envs, behind the contract in `base`.

- `local`: envs in this process, one after another.
- `subprocess`: each env in a process of its own, by way of `remote_env` and `env_proxy`.
- `vector`: the copies of one Gymnasium vector env, with `vector_infos`.
"""

from gymnasium.vector import VectorEnv

from rollscope.envs.factory import EnvFactory
from rollscope.envs.pools.base import EnvRequest, Pool, make_env
from rollscope.envs.pools.local import LocalPool
from rollscope.envs.pools.vector import VectorPool
from rollscope.envs.timeouts import CallTimeout


def open_pool(factory: EnvFactory, timeout: CallTimeout, requests: list[EnvRequest], *, remote: bool = False) -> Pool:
    """Make the requested envs, and return the pool that suits them.

    Args:
        factory: Makes each env.
        timeout: The time limit on each call to an env.
        requests: One for each env. If the first env turns out to be a vector env, its copies take the place of all
            these, however many it has.
        remote: Whether each env gets a process of its own.
    """
    if remote:
        from rollscope.envs.pools.subprocess import RemotePool

        return RemotePool(factory, timeout, requests)

    first_request = requests[0]
    first_env = make_env(factory, timeout, first_request)
    if not isinstance(first_env, VectorEnv):
        return LocalPool(factory, timeout, requests, [factory.adapt(first_env)])

    if first_request.context.evaluation:
        return VectorPool(factory, timeout, first_request, first_env, copies=1)
    # Every worker has a vector env of the same size, so this numbers the copies of the whole run without a gap.
    earlier_workers = max(first_request.context.worker_index - 1, 0)
    first_request = first_request.with_env_index(earlier_workers * first_env.num_envs)
    return VectorPool(factory, timeout, first_request, first_env, copies=first_env.num_envs)
