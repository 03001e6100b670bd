"""Choosing the pool for an env, which may turn out to be a vector env."""

from dataclasses import replace

from gymnasium.vector import VectorEnv

from rollscope.envs.factory import EnvFactory
from rollscope.envs.pools.base import EnvRequest, Pool, make_env
from rollscope.envs.pools.local import LocalPool
from rollscope.envs.pools.vector import VectorPool
from rollscope.envs.timeouts import CallTimeout


def open_pool(factory: EnvFactory, guard: CallTimeout, orders: list[EnvRequest], *, remote: bool = False) -> Pool:
    """Make the ordered envs. A vector env stands in for all of a worker's training envs, with its own count."""
    if remote:
        from rollscope.envs.pools.subprocess import RemotePool

        return RemotePool(factory, guard, orders)
    first = make_env(factory, guard, orders[0])
    if not isinstance(first, VectorEnv):
        return LocalPool(factory, guard, orders, [factory.adapt(first)])
    context = orders[0].context
    if context.evaluation:
        return VectorPool(factory, guard, orders[0], first, 1)
    context = replace(context, env_index=max(context.worker_index - 1, 0) * first.num_envs)
    return VectorPool(factory, guard, replace(orders[0], context=context), first, first.num_envs)
