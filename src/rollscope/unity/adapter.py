"""How the loop drives a Unity scene."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rollscope.batch import RUNNING, TERMINATED, TRUNCATED
from rollscope.envs.adapters.base import UNSCORED, Adapter, Event, Extra, Step
from rollscope.spaces import Spaces

if TYPE_CHECKING:
    from rollscope.unity.scene import Report, Scene


class SceneAdapter(Adapter):
    """An episode is the scene between two resets. In training it lasts until the horizon, if there is one.

    In evaluation it scores the lives that began before any ended, and lasts until they all have. Counting later
    lives too would favour the short ones, as more of them fit in.
    """

    kind = "Unity scene"
    reports_lives = True
    env: "Scene"

    def __init__(self, scene: "Scene") -> None:
        super().__init__(scene)
        # Those in which some agent acted. An exchange that brought only endings is answered with no action.
        self._steps = 0
        # For evaluation: the agents whose scored lives are still going on, and whether any life has ended.
        self._scored_agents: set[str] = set()
        self._any_life_ended = False

    def declared_spaces(self) -> dict[Hashable, Spaces]:
        # Unity describes an agent only once it has asked for a decision.
        return {}

    def spaces(self, agent: Hashable) -> Spaces:
        return self.env.spaces(agent)

    def policy_name(self, agent: Hashable) -> str | None:
        return self.env.policy_name(agent)

    def never_ends(self) -> bool:
        return not (self.env.episode_horizon or self.env.evaluation)

    def reset(self, seed: int | None) -> Step:
        self._steps = 0
        self._scored_agents = set()
        self._any_life_ended = False
        return self._to_step(self.env.reset())

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        if actions:
            self._steps += 1
        return self._to_step(self.env.step(actions))

    def render(self) -> np.ndarray:
        return self.env.render()

    def _to_step(self, reports: "list[Report]") -> Step:
        scene = self.env
        if scene.evaluation:
            self._mark_unscored(reports)

        events: list[Event] = []
        for report in reports:
            if report.terminated:
                end = TERMINATED
            elif report.truncated:
                end = TRUNCATED
            else:
                end = RUNNING
            events.append((report.agent, report.obs, report.reward, report.info, end))

        scored_lives_are_over = self._any_life_ended and not self._scored_agents
        # What the last actions earned comes with the agents' next decisions, and endings may arrive before those.
        has_decisions = not all(report.ended for report in reports)
        reached_horizon = has_decisions and scene.episode_horizon is not None and self._steps >= scene.episode_horizon
        episode_end = TRUNCATED if scored_lives_are_over or reached_horizon else RUNNING
        extra = Extra(statistics=scene.statistics) if scene.statistics else None
        return events, episode_end, extra

    def _mark_unscored(self, reports: "list[Report]") -> None:
        """Put UNSCORED in the info of each life that began after some life had ended."""
        for report in reports:
            if not self._any_life_ended:
                self._scored_agents.add(report.agent)
            if report.agent not in self._scored_agents:
                report.info[UNSCORED] = True
            if report.ended:
                self._scored_agents.discard(report.agent)
                self._any_life_ended = True
