"""Which of RLlib's API stacks and eras a program was written for."""

import os
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Stack:
    """A program's API stack. Unless the program `pinned` it, episodes and results have both stacks' members."""

    new: bool
    pinned: bool
    # Whether the program was written for RLlib 1, where some settings meant something else.
    early: bool = False


# Tells Ray's workers what `is_early` found in the program's own process.
EARLY_VARIABLE = "ROLLSCOPE_EARLY_RLLIB"


def is_early() -> bool:
    """Say whether the program imports `ray.rllib.agents`, and so was written for an RLlib from before Gymnasium."""
    return "ray.rllib.agents" in sys.modules or EARLY_VARIABLE in os.environ
