"""Batches of random numbers, for testing the maths."""

import itertools

import numpy as np
from hypothesis import strategies as st

from rollscope.batch import RUNNING, TERMINATED, TRUNCATED, Batch

# For hypothesis: the length of each life in a batch, and how it ends.
LIVES = st.lists(
    st.tuples(st.integers(1, 40), st.sampled_from([RUNNING, TERMINATED, TRUNCATED])), min_size=1, max_size=6
)


def make_batch(lives, rng):
    """Return a batch of lives, each given as (length, end). Rows are scattered, and a row's state is its index."""
    row_count = sum(length + 1 for length, _ in lives)
    unused_rows = iter(rng.permutation(row_count))
    rows = []
    successors = []
    ends = []
    life_numbers = []
    for number, (length, end) in enumerate(lives):
        own_rows = list(itertools.islice(unused_rows, length + 1))
        rows += own_rows[:-1]
        successors += own_rows[1:]
        ends += [RUNNING] * (length - 1) + [end]
        life_numbers += [number] * length
    return Batch(
        obs={},
        action=np.zeros((row_count, 0)),
        state=np.arange(row_count)[:, None],
        mask=None,
        outputs={"value": rng.normal(size=row_count)},
        rows=np.array(rows),
        successor=np.array(successors),
        reward=rng.normal(size=len(rows)),
        end=np.array(ends),
        life=np.array(life_numbers),
    )
