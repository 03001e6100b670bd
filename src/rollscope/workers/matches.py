"""A worker's share of an evaluation: the trained policies and each baseline, on the same episode."""

import contextlib
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from rollscope import seeds
from rollscope.config import Config, EvaluationConfig
from rollscope.envs.adapter import Adapter, Context
from rollscope.episode import STAND_IN, Episode
from rollscope.errors import ConfigError
from rollscope.playing import Game, Outcome, Stage, Unplayable
from rollscope.policies import Choice, NetworkPolicy, Policy, RandomPolicy, ScriptedPolicy, Snapshot
from rollscope.recording.camera import compare
from rollscope.references import resolve
from rollscope.rollout.casting import Roster, mismatch
from rollscope.rollout.loop import Fault
from rollscope.spaces import Spaces, signature

# How two plays get the same episode: fresh envs with one seed, deep copies after the reset, or not at all.
Pairing = Literal["seed", "copy", "none"]
# "random", a function or its reference, or a saved run's policies.
Baseline = str | Callable[..., Any] | Mapping[str, Snapshot]
TRAINED = "trained"
_PROBE_SEEDS, _PROBE_STEPS = 2, 300


@dataclass(frozen=True)
class Match:
    """One seed to be played by the trained policies and by every baseline."""

    id: str
    seed: int
    env_index: int
    iteration: int
    film: bool


@dataclass
class MatchResult:
    """Each player's outcome."""

    trained: Outcome
    baselines: dict[str, Outcome] = field(default_factory=dict)


class _Apart(ScriptedPolicy):
    """A baseline function with global generators of its own, so that its draws do not shift the env's."""

    _state: Any = None

    def choose(self, obs: Any, mask: Any, state: Any, noise: Any, slots: Any) -> Choice:
        theirs = seeds.global_state()
        if self._state is None:
            seeds.seed_globals(seeds.derive("baseline", slots[0].episode.seed or 0))
        else:
            seeds.set_global_state(self._state)
        try:
            return super().choose(obs, mask, state, noise, slots)
        finally:
            self._state = seeds.global_state()
            seeds.set_global_state(theirs)


class EvaluationCasting:
    """The run's own casting, greedy unless told otherwise, with a baseline in some agents' places."""

    def __init__(self, roster: Roster, config: Config, settings: EvaluationConfig, baseline: Baseline | None) -> None:
        self._roster, self._config, self._settings, self._baseline = roster, config, settings, baseline
        agents = settings.baseline_agents
        self._agents = resolve(agents) if isinstance(agents, str) and ":" in agents else agents
        self._built: dict[str, Policy] = {}
        self.substituted = False

    def _replaces(self, agent: Hashable, policy: str) -> bool:
        if self._agents is None:
            return self._roster.learns(policy)
        if callable(self._agents):
            return bool(self._agents(agent))
        listed = self._agents if isinstance(self._agents, list | tuple | set) else [self._agents]
        return agent in listed or str(agent) in map(str, listed)

    def choose(self, agent: Hashable, episode: Episode) -> str:
        name = self._roster.choose(agent, episode)
        if self._baseline is None or not self._replaces(agent, name):
            return name
        self.substituted = True
        return STAND_IN + name

    def policy(self, name: str, agent: Hashable, adapter: Adapter) -> Policy:
        if not name.startswith(STAND_IN):
            return self._roster.policy(name, agent, adapter)
        if name not in self._built:
            self._built[name] = self._stand_in(name.removeprefix(STAND_IN), agent, adapter.spaces(agent))
        return self._built[name]

    def _stand_in(self, name: str, agent: Hashable, spaces: Spaces) -> Policy:
        baseline, model = self._baseline, self._config.model_for(name)
        if baseline == "random":
            return RandomPolicy(spaces, model)
        if not isinstance(baseline, Mapping):
            return _Apart(spaces, model, resolve(baseline))
        fitting = {key: each for key, each in baseline.items() if signature(each.spaces) == signature(spaces)}
        if not fitting:
            raise ConfigError(mismatch("The baseline", next(iter(baseline.values())).spaces, agent, spaces))
        if name not in fitting and len(fitting) > 1:
            raise ConfigError(f"The baseline has no policy {name!r}. Pick one with rs.Frozen(path, policy=...).")
        return NetworkPolicy.restore(fitting.get(name) or next(iter(fitting.values())))

    def greedy(self, name: str) -> bool:
        if name.startswith(STAND_IN):
            return isinstance(self._baseline, Mapping) and not self._settings.sample
        return not self._settings.sample if self._roster.learns(name) else self._roster.greedy(name)


def find_pairing(stage: Stage, context: Context, try_seed: bool = True) -> Pairing:
    """Find out, by playing the same random actions twice, how an episode of this env can be repeated."""
    stage = stage.without_episode_hooks()
    games = [
        Game("probe", replace(context, seed=context.seed + index), _PROBE_STEPS, expect_end=False)
        for index in range(_PROBE_SEEDS)
    ]

    def play(game: Game, **how: Any) -> Outcome:
        return stage.play(game, stage.random_casting(), **how)

    with contextlib.suppress(Unplayable):
        if try_seed and all(play(game).same_as(play(game)) for game in games):
            return "seed"
    # Some envs copy without complaint and then fail, or quietly go another way.
    with contextlib.suppress(Exception):
        if all(play(game, copies=1).same_as(play(game, twin=stage.twins.pop())) for game in games):
            return "copy"
    return "none"


@dataclass
class Referee:
    """Plays matches."""

    stage: Stage
    roster: Roster
    settings: EvaluationConfig
    baselines: Mapping[str, Baseline]
    worker_index: int

    def play(self, match: Match, pairing: Pairing) -> MatchResult | list[Fault]:
        """Play one match, and leave its video with the trained policies' metrics. A broken one gives its faults."""
        try:
            return self._play(match, pairing)
        except Unplayable as broken:
            return broken.faults

    def _play(self, match: Match, pairing: Pairing) -> MatchResult:
        config, stage = self.stage.config, self.stage
        context = Context(self.worker_index, match.env_index, evaluation=True, seed=match.seed)
        game = Game(match.id, context, self.settings.max_steps, match.iteration, film=match.film)
        own = EvaluationCasting(self.roster, config, self.settings, None)
        result = MatchResult(stage.play(game, own, copies=len(self.baselines) if pairing == "copy" else 0))
        for name, baseline in self.baselines.items():
            casting = EvaluationCasting(self.roster, config, self.settings, baseline)
            twin = stage.twins.pop() if stage.twins else None
            outcome = stage.play(replace(game, id=f"{match.id}-{name}", baseline=name), casting, twin=twin)
            result.baselines[name] = outcome
            if not casting.substituted:
                outcome.metrics.warn(f"The baseline {name!r} played no agent. Check evaluation.baseline_agents.")
        self._deliver_video(match, result, pairing)
        return result

    def _deliver_video(self, match: Match, result: MatchResult, pairing: Pairing) -> None:
        trained, takes = result.trained, {}
        for name, outcome in (("", trained), *result.baselines.items()):
            paired = outcome is trained or (pairing != "none" and outcome.start == trained.start)
            if outcome.take is not None:
                takes[f"{name}{'' if paired else ' (unpaired)'}" if name else TRAINED] = outcome.take
                outcome.take = None
        if len(takes) > 1:
            compare(takes, trained.metrics, self.stage.config.video, match.id)
        elif takes:
            takes[TRAINED].video.close()
