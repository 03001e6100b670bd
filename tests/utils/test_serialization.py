"""The stored form of users' data. Runs on disk hold it, so each expected value here is part of the format."""

import dataclasses
import datetime
import decimal
import enum
import fractions
import json
import random
import types
from collections import Counter, OrderedDict, defaultdict, deque
from pathlib import Path

import numpy as np
import pytest

import rollscope as rs
from rollscope.utils.imports import Missing
from rollscope.utils.serialization import MAX_INLINE_ARRAY, Secret, any_code, decode, encode, find_missing

NONE = {"$none": True}
STORED_FORMS = [
    (False, False),
    (0, 0),
    ("", ""),
    (None, NONE),
    (float("-inf"), {"$float": "-inf"}),
    ("\udcff", {"$text": '"\\udcff"'}),
    (b"ab", {"$bytes": "YWI="}),
    (1j, {"$complex": "1j"}),
    (decimal.Decimal("0.10"), {"$decimal": "0.10"}),
    (fractions.Fraction(1, 3), {"$fraction": "1/3"}),
    (Path("a/b"), {"$path": "a/b"}),
    (range(1, 7, 2), {"$range": [1, 7, 2]}),
    (datetime.date(2020, 1, 2), {"$date": "2020-01-02"}),
    (datetime.time(3, 4), {"$time": "03:04:00"}),
    (datetime.datetime(2020, 1, 2, 3), {"$datetime": "2020-01-02T03:00:00"}),
    (datetime.timedelta(1, 2, 3), {"$timedelta": [1, 2, 3]}),
    ((1, [2]), {"$tuple": [1, [2]]}),
    ({"b", "a"}, {"$set": ["a", "b"]}),
    (frozenset([1]), {"$frozenset": [1]}),
    (deque([1], maxlen=3), {"$deque": [[1], 3]}),
    ({1: "a"}, {"$items": [[1, "a"]]}),
    ({"$tuple": [1]}, {"$items": [["$tuple", [1]]]}),
    (OrderedDict(a=1), {"$ordered": {"a": 1}}),
    (Counter("aa"), {"$counter": [NONE, {"a": 2}]}),
    (defaultdict(list, a=[]), {"$defaultdict": [{"$code": "builtins:list"}, {"a": []}]}),
    (types.SimpleNamespace(a=1), {"$namespace": {"a": 1}}),
    (np.array([[1, 2]], np.int8), {"$array": ["int8", [1, 2], [1, 2]]}),
    (np.timedelta64(3, "s"), {"$scalar": {"$array": ["timedelta64[s]", [3], []]}}),
]


def through_json(value, **options):
    return decode(json.loads(json.dumps(encode(value))), **options)


@pytest.mark.parametrize(("value", "stored"), STORED_FORMS)
def test_each_type_is_written_in_its_stored_form(value, stored):
    assert encode(value) == stored


@pytest.mark.parametrize(("value", "stored"), STORED_FORMS)
def test_each_stored_form_is_read_back_with_its_type(value, stored):
    decoded = decode(stored)

    assert type(decoded) is type(value)
    np.testing.assert_equal(decoded, value)


@pytest.mark.parametrize("make_generator", [random.Random, np.random.default_rng, np.random.RandomState])
def test_a_random_generator_goes_on_where_it_was(make_generator):
    generator = make_generator(3)
    generator.random()

    restored = through_json(generator)

    assert restored.random() == generator.random()


def test_arrays_are_put_aside_as_copies_if_there_is_a_place_for_them():
    array = np.arange(3)
    arrays = {}

    stored = encode({"counts": array}, arrays=arrays)
    array[:] = 0

    assert stored == {"counts": {"$stored": "array.0"}}
    assert decode(stored, arrays)["counts"].tolist() == [0, 1, 2]


def test_a_large_array_with_no_place_is_recorded_by_name_only():
    assert through_json(np.zeros(MAX_INLINE_ARRAY + 1)) == Missing("ndarray object")


class Level(enum.Enum):
    EASY = 1


@dataclasses.dataclass(frozen=True)
class Task:
    level: Level


def test_users_classes_come_back_if_code_may_be_imported():
    assert through_json(Task(Level.EASY), code=any_code) == Task(Level.EASY)


def test_by_default_users_classes_come_back_as_placeholders():
    [(path, placeholder)] = find_missing(through_json({"env": {"task": Task(Level.EASY)}}))

    assert path == "env.task"
    assert placeholder.name.endswith(":Task")


def test_a_secret_leaves_only_its_place():
    assert through_json({"api_key": "abc", "size": 3}) == {"api_key": Secret("(hidden)"), "size": 3}


def test_a_value_that_holds_itself_is_refused():
    loop = []
    loop.append(loop)

    with pytest.raises(rs.ConfigError, match="holds itself"):
        encode(loop)


@pytest.mark.parametrize("stored", [{"$range": "abc"}, {"$date": 3}, {"$generator": {"bit_generator": "seed"}}])
def test_a_damaged_mark_is_refused(stored):
    with pytest.raises(rs.ConfigError, match="not a value that rollscope wrote"):
        decode(stored)
