"""Putting demonstrations in order, and bringing their recurrent state up to date."""

import dataclasses

import numpy as np

from rollscope.batch import RUNNING, TRUNCATED, Batch, take
from rollscope.policies.network import NetworkPolicy


def as_whole_lives(rounds: Batch) -> Batch:
    """Return the joined batches of several rounds with each life in one linked piece, which has an end."""
    batch = rounds.by_life()
    may_go_on = (batch.life[:-1] == batch.life[1:]) & (batch.end[:-1] == RUNNING)
    goes_on = batch.continues()[:-1]
    # A rebuilt worker numbers its lives from 0 again, so the number alone does not prove a link between two rounds.
    for place in np.flatnonzero(may_go_on & ~goes_on):
        last_row = batch.successor[place]
        first_row = batch.rows[place + 1]
        goes_on[place] = all(np.array_equal(column[last_row], column[first_row]) for column in batch.obs.values())

    is_last = np.append(~goes_on, True)
    return dataclasses.replace(
        batch,
        successor=np.where(is_last, batch.successor, np.roll(batch.rows, -1)),
        end=np.where(is_last & (batch.end == RUNNING), TRUNCATED, batch.end).astype(np.int8),
        life=np.append(0, np.cumsum(~goes_on)),
    )


def refresh_states(policy: NetworkPolicy, lives: Batch) -> None:
    """Replace the recurrent state of whole lives by what the present weights give, running all lives side by side."""
    if not policy.initial_state.size:
        return
    continues = lives.continues()
    places = np.flatnonzero(~np.roll(continues, 1))
    lives.state[lives.rows[places]] = policy.initial_state
    while places.size:
        rows = lives.rows[places]
        outputs = policy.network.act(policy.prepare(take(lives.obs, rows)), lives.state[rows])
        lives.state[lives.successor[places]] = outputs.state
        places = places[continues[places]] + 1


def last_transitions(lives: Batch, count: int) -> Batch:
    """Return a copy of the last transitions of whole lives, with only the rows that they use."""
    chosen = slice(-count, None)
    rows, places = np.unique(np.stack([lives.rows[chosen], lives.successor[chosen]]), return_inverse=True)
    own_rows, own_successors = places.reshape(2, -1)
    return Batch(
        obs=take(lives.obs, rows),
        action=lives.action[rows],
        state=lives.state[rows],
        mask=None if lives.mask is None else lives.mask[rows],
        outputs=take(lives.outputs, rows),
        rows=own_rows,
        successor=own_successors,
        reward=lives.reward[chosen].copy(),
        end=lives.end[chosen],
        life=lives.life[chosen],
    )
