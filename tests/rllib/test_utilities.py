"""The helpers of `ray.rllib.utils`."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from rollscope.rllib import check, convert_to_numpy, flatten_space
from rollscope.rllib.envs.images import resize


def test_weights_that_were_read_stay_as_they_were():
    weights = torch.zeros(2)
    before = convert_to_numpy(weights)

    weights += 1

    check(before, weights, false=True)


@pytest.mark.parametrize(
    ("other", "options", "equal"),
    [
        ({"a": [1.000001, "x"], "b": np.ones(2)}, {}, True),
        ({"a": [1.01, "x"], "b": np.ones(2)}, {}, False),
        ({"a": [1.01, "x"], "b": np.ones(2)}, {"rtol": 0.1}, True),
        ({"a": [1.0, "y"], "b": np.ones(2)}, {}, False),
        ({"a": [1.0, "x"], "b": np.ones(3)}, {}, False),
    ],
)
def test_check_compares_nested_values(other, options, equal):
    value = {"a": [1.0, "x"], "b": torch.ones(2)}

    check(value, other, false=not equal, **options)
    with pytest.raises(AssertionError):
        check(value, other, false=equal, **options)


def test_a_space_is_flattened_in_the_order_of_its_keys():
    two, three, four = map(spaces.Discrete, (2, 3, 4))

    assert flatten_space(spaces.Dict([("z", two), ("a", spaces.Tuple([three, four]))])) == [three, four, two]


def test_resizing_weighs_each_pixel_by_the_part_that_is_covered():
    picture = np.array([[0, 30, 90]] * 2, np.uint8)

    assert resize(picture, 1, 2).tolist() == [[10, 70]]
