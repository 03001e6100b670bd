"""How a batch is split for an epoch."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from learners.batches import LIVES, make_batch

from rollscope.learners.minibatches import shuffle_sequences


@given(LIVES, st.integers(1, 30), st.integers(1, 8))
def test_sequences_cover_every_transition_once(lives, size, length):
    batch = make_batch(lives, np.random.default_rng(0))

    epoch = shuffle_sequences(batch, size, length, np.random.default_rng(1))

    covered = np.concatenate([epoch.transitions[minibatch.span] for minibatch in epoch.minibatches])
    assert sorted(covered) == list(range(len(batch)))


@given(LIVES, st.integers(1, 30), st.integers(1, 8))
def test_a_sequence_is_consecutive_steps_of_one_life_with_the_state_of_its_first(lives, size, length):
    batch = make_batch(lives, np.random.default_rng(0))

    epoch = shuffle_sequences(batch, size, length, np.random.default_rng(1))

    for span, sequences in epoch.minibatches:
        ends = sequences.filled.sum(axis=1).cumsum()
        by_sequence = np.split(epoch.transitions[span], ends[:-1])
        for state, transitions in zip(sequences.state, by_sequence, strict=True):
            assert len(transitions) <= length
            assert len(set(batch.life[transitions])) == 1
            assert (np.diff(transitions) == 1).all()
            assert state == batch.rows[transitions[0]]
