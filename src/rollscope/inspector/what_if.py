"""Playing an episode as it was up to some step, and another way from there."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rollscope.episode import AgentState, Episode, state_of
from rollscope.evaluation.kept_episode import KeptEpisode
from rollscope.inspector.actions import checked_action, is_legal, is_same_action
from rollscope.inspector.opinions import LifeOpinions, mask_for
from rollscope.inspector.players import Players
from rollscope.policies.base import Policy, PolicyOutput
from rollscope.policies.mapping import SamePolicyForAll
from rollscope.policies.network import NetworkPolicy
from rollscope.spaces import Columns, Spaces
from rollscope.utils import seeding


@dataclass(frozen=True)
class WhatIf:
    """A change to an episode."""

    step: int
    """The first step that may differ."""
    life: int
    """Whose action changes, by order of arrival."""
    action: Sequence[float] | None = None
    """That life's flat action at the step. None leaves it to the player."""
    player: Literal["checkpoint", "baseline", "recording"] = "checkpoint"
    """Who plays on. A recording falls back on the checkpoint where it has run out or its action is not allowed."""
    baseline: str = ""
    whole_policy: bool = False
    """Whether a baseline takes over every agent that learns, and not only the one whose life is named."""


class _StandBy:
    """The policy that stands ready to take over one life."""

    def __init__(self, policy: Policy, is_greedy: bool, seed: int) -> None:
        self._policy = policy
        self._rng = np.random.default_rng(seed) if policy.samples and not is_greedy else None
        self._of_life = LifeOpinions(policy) if isinstance(policy, NetworkPolicy) else None

    def watch(self, life: AgentState) -> None:
        """Let a network see an observation that it does not act on, since it may remember it."""
        if self._of_life is not None and (self._policy.initial_state.size or self._policy.previous):
            self.act(life)

    def act(self, life: AgentState) -> np.ndarray:
        """Return a flat action in the env's units."""
        policy = self._policy
        noise = None if self._rng is None else policy.distribution.noise(self._rng, 1)
        if self._of_life is None:
            output = policy.choose({}, mask_for(policy, life.obs, life.info), None, noise, [life])
        else:
            last_reward = life.history.rewards[-1] if life.history and life.history.rewards else 0.0
            output = self._of_life.forward(life.obs, life.info, life.action, last_reward, noise).output
        return policy.to_sent(output.action)[0]


class WhatIfMapper(SamePolicyForAll):
    """The `PolicyMapper` of one such episode. It needs a callback that keeps history.

    An action that equals the recorded one changes nothing, so the recording goes on to the end.
    """

    def __init__(self, kept: KeptEpisode, players: Players, what_if: WhatIf, *, keep_action: bool = False) -> None:
        """With `keep_action`, the step's actions stay as they were, and the player takes over after it."""
        super().__init__(lambda spaces: _DirectedPolicy(spaces, kept, self))
        self.has_branched = False
        self._kept = kept
        self._players = players
        self._what_if = what_if
        self._keeps_action = keep_action
        self._stand_bys: dict[int, _StandBy] = {}
        self._actions_taken: Counter[int] = Counter()

    def act(self, policy: Policy, life: AgentState, mask: np.ndarray | None) -> np.ndarray:
        """Return one life's flat action in the env's units."""
        what_if = self._what_if
        assert life.episode is not None
        step = life.episode.length
        recorded = self._next_recorded(life.number_in_env)
        stand_by = self._stand_by_of(life, life.episode)

        if step == what_if.step and life.number_in_env == what_if.life and what_if.action is not None:
            action = checked_action(policy.actions, what_if.action, mask)
            is_other_action = recorded is None or not is_same_action(policy.actions, action, recorded)
            self.has_branched = is_other_action or self._keeps_action
            stand_by.watch(life)
            return recorded if self._keeps_action and recorded is not None else action
        if what_if.action is None and step >= what_if.step:
            self.has_branched = True
        # Beside a changed action, the other agents do at that step what they did.
        first_free_step = what_if.step if what_if.action is None else what_if.step + 1
        is_free = self.has_branched and step >= first_free_step and what_if.player != "recording"
        if is_free or recorded is None or recorded.size != policy.actions.size:
            return stand_by.act(life)
        if self.has_branched and not is_legal(policy.actions, recorded, mask):
            return stand_by.act(life)
        stand_by.watch(life)
        return recorded

    def _next_recorded(self, life_number: int) -> np.ndarray | None:
        actions_by_life = self._kept.action_log.actions
        taken = self._actions_taken[life_number]
        self._actions_taken[life_number] += 1
        if life_number >= len(actions_by_life) or taken >= len(actions_by_life[life_number]):
            return None
        action: np.ndarray = actions_by_life[life_number][taken]
        return action

    def _stand_by_of(self, life: AgentState, episode: Episode) -> _StandBy:
        if life.number not in self._stand_bys:
            # A mapping or a torch module may draw random numbers, which the env must not miss.
            env_generators = seeding.global_state()
            policy, is_greedy = self._policy_for(life, episode)
            seeding.set_global_state(env_generators)
            seed = seeding.derive("what if", episode.seed or 0, life.number_in_env)
            self._stand_bys[life.number] = _StandBy(policy, is_greedy, seed)
        return self._stand_bys[life.number]

    def _policy_for(self, life: AgentState, episode: Episode) -> tuple[Policy, bool]:
        what_if = self._what_if
        players = self._players
        name = players.usual_name(life.agent, episode, self._kept.line.get("policies", {}).get(str(life.agent)))
        is_chosen = life.number_in_env == what_if.life or (what_if.whole_policy and players.learns(name))
        if what_if.player == "baseline" and is_chosen:
            return players.baseline_policy(what_if.baseline, name, life.agent, state_of(episode).adapter)
        return players.own_policy(name, life.agent, episode)


class _DirectedPolicy(Policy):
    """Asks its mapper about each life."""

    def __init__(self, spaces: Spaces, kept: KeptEpisode, mapper: WhatIfMapper) -> None:
        super().__init__(spaces, kept.config.model)
        self._mapper = mapper

    def choose(
        self,
        obs: Columns,
        mask: np.ndarray | None,
        state: np.ndarray | None,
        noise: np.ndarray | None,
        lives: Sequence[AgentState],
    ) -> PolicyOutput:
        masks = [None] * len(lives) if mask is None else list(mask)
        actions = [self._mapper.act(self, life, row_mask) for life, row_mask in zip(lives, masks, strict=True)]
        return PolicyOutput(np.array(actions, float))
