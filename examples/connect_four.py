"""PettingZoo's connect four, and a player to measure against. `connect_four.toml` trains on it by self-play.

It needs: pip install pettingzoo
"""

import random

import numpy as np
import pettingzoo

ROWS = 6
COLUMNS = 7


def make_env(render_mode=None):
    return pettingzoo.make("aec", "classic/connect_four_v3", render_mode=render_mode)


def win_or_block(obs):
    """Complete four if that is possible, else stop the rival from doing so, and else move at random."""
    board = obs["observation"]
    open_columns = np.flatnonzero(obs["action_mask"]).tolist()
    # The first plane has the player's own pieces, and the second the rival's.
    for plane in (0, 1):
        for column in open_columns:
            row = ROWS - 1 - int(board[:, column].sum())
            if makes_four(board[:, :, plane], row, column):
                return column
    return random.choice(open_columns)


def makes_four(pieces, row, column):
    for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)):
        if run_length(pieces, row, column, down, right) + run_length(pieces, row, column, -down, -right) >= 3:
            return True
    return False


def run_length(pieces, row, column, down, right):
    """Count the pieces in a line that starts next to a cell."""
    row, column = row + down, column + right
    if 0 <= row < ROWS and 0 <= column < COLUMNS and pieces[row, column]:
        return 1 + run_length(pieces, row, column, down, right)
    return 0
