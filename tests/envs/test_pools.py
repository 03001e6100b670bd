"""The contract of a pool, for envs in this process and for envs in processes of their own."""

import time

import pytest
from toys import Counter, Scripted

from rollscope.batch import RUNNING, TERMINATED
from rollscope.envs.adapters.base import SOLE_AGENT, Context
from rollscope.envs.factory import EnvFactory
from rollscope.envs.pools import open_pool
from rollscope.envs.pools.base import EnvRequest, came_from_constructor
from rollscope.envs.timeouts import CallTimeout
from rollscope.errors import EnvTimeoutError


@pytest.fixture(params=["local", pytest.param("remote", marks=pytest.mark.slow)])
def pool_of(request):
    """A function that opens a pool of one env. The pool is closed after the test."""
    pools = []

    def open_one(env, timeout_s=None, **env_config):
        factory = EnvFactory(env, env_config)
        pool = open_pool(factory, CallTimeout(timeout_s), [EnvRequest(Context())], remote=request.param == "remote")
        pools.append(pool)
        return pool

    yield open_one
    for pool in pools:
        pool.close()


def only_answer(pool):
    answers = []
    while pool.busy:
        answers += [answer for _, answer in pool.recv()]
    (answer,) = answers
    return answer


def reset(pool):
    pool.reset(0, seed=0)
    return only_answer(pool)


def test_resets_and_steps_are_answered_with_plain_tuples(pool_of):
    pool = pool_of(Counter, length=1)

    first = reset(pool)
    pool.send(0, {SOLE_AGENT: 0})
    last = only_answer(pool)

    assert type(first) is tuple
    assert type(last) is tuple
    assert first == (((SOLE_AGENT, [0], 0.0, {"t": 0}, RUNNING),), RUNNING, None)
    assert last == (((SOLE_AGENT, [1], 1.0, {"t": 1}, TERMINATED),), TERMINATED, None)


def test_a_call_to_the_env_between_send_and_recv_loses_no_answer(pool_of):
    pool = pool_of(Counter, length=1)
    reset(pool)

    pool.send(0, {SOLE_AGENT: 0})
    assert pool.adapters[0].env.length == 1
    _, end, _ = only_answer(pool)

    assert end == TERMINATED


def test_the_first_reset_can_show_that_an_env_has_many_agents(pool_of):
    pool = pool_of(Scripted, script=[("ab", {}, "", "")])
    assert not pool.adapters[0].multi_agent

    reset(pool)

    assert pool.adapters[0].multi_agent


@pytest.mark.slow
def test_an_env_that_hangs_answers_with_a_timeout(pool_of):
    class Hangs(Counter):
        def reset(self, **arguments):
            time.sleep(60)

    answer = reset(pool_of(Hangs, timeout_s=2))

    assert isinstance(answer, EnvTimeoutError)
    assert "reset() of env 0" in str(answer)


def test_a_rebuilt_env_knows_that_it_is_a_restart(pool_of):
    pool = pool_of(Counter)

    assert pool.rebuild(0) == [0]
    assert pool.adapters[0].env.context.restarts == 1


def test_an_error_in_the_constructor_is_marked_as_such(pool_of):
    def broken():
        raise OSError("no licence")

    with pytest.raises(OSError, match="no licence") as caught:
        pool_of(broken)

    assert came_from_constructor(caught.value)
