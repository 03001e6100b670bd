"""The proxy that hooks get for an env in another process."""

import copy
import pickle

import pytest
from toys import Counter

from rollscope.envs.adapters.base import Adapter
from rollscope.envs.pools.env_proxy import EnvProxy


class Shelf:
    """Acts like a list without being plain data, so it stays behind a proxy."""

    def __init__(self, *items):
        self.items = list(items)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]

    def __setitem__(self, index, item):
        self.items[index] = item

    def __float__(self):
        return float(sum(self.items))

    def add(self, item, *, times=1):
        self.items += [item] * times
        return len(self.items)


class AsIfRemote(Adapter):
    """Copies each result, as sending it between processes would."""

    def apply(self, function):
        return pickle.loads(pickle.dumps(function(self.env)))


@pytest.fixture
def env():
    env = Counter()
    env.shelf = Shelf(1, 2)
    return env


@pytest.fixture
def proxy(env):
    return EnvProxy(AsIfRemote(env))


def test_plain_data_comes_back_as_a_copy(env, proxy):
    items = proxy.shelf.items

    assert items == [1, 2]
    assert items is not env.shelf.items


def test_another_object_comes_back_as_a_proxy(proxy):
    assert repr(proxy.shelf) == "<proxy for env.shelf in another process>"


def test_an_assignment_reaches_the_env(env, proxy):
    proxy.length = 9
    proxy.shelf.items = [3]

    assert env.length == 9
    assert env.shelf.items == [3]


def test_a_method_runs_in_the_env(env, proxy):
    assert proxy.shelf.add(7, times=2) == 4
    assert env.shelf.items == [1, 2, 7, 7]


def test_special_methods_are_passed_on(proxy):
    shelf = proxy.shelf

    shelf[0] = 5

    assert shelf[0] == 5
    assert list(shelf) == [5, 2]
    assert len(shelf) == 2
    assert 2 in shelf
    assert float(shelf) == 7.0
    assert shelf


def test_a_missing_attribute_is_missing_on_the_proxy(proxy):
    assert not hasattr(proxy, "no_such_attribute")


def test_a_copy_of_a_proxy_stands_for_the_same_env(proxy):
    assert copy.copy(proxy).length == 5
