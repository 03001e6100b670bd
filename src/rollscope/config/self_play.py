"""The settings of self-play."""

from typing import Self

from pydantic import model_validator

from rollscope.config.section import Count, Fraction, Section, Size


class SelfPlayConfig(Section):
    """Training against the policy's own past copies: the `self_play` section.

    In each episode the learner takes one seat at random. The other seats go to its present self, or to a copy from
    the pool, preferably one that it loses to.

    Example:
        rs.Config(env=make_game, self_play={"every": 10}, evaluation={"every": 10, "opponents": {"random": "random"}})
    """

    every: Count = 0
    """A copy of each learned policy joins its pool every N iterations. 0 turns self-play off."""
    keep: Size = 20
    """The most copies in one pool. When it is full, the one that is beaten most easily leaves."""
    against_self: Fraction = 0.5
    """The share of episodes in which the present policy takes every seat, and so learns from all of them."""

    @model_validator(mode="after")
    def _check_the_pool_plays(self) -> Self:
        if self.every and self.against_self == 1:
            raise ValueError("with against_self = 1 the pool would never play. Lower it, or leave self_play out.")
        if self.model_fields_set and "every" not in self.model_fields_set:
            raise ValueError("self-play is off until self_play.every is set. Set it, as in every = 10.")
        return self
