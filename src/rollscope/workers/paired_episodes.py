"""A worker's share of an evaluation: the trained policies and each baseline, on the same episode."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rollscope.config import Config, EvaluationConfig
from rollscope.envs.adapters.base import Adapter, Context
from rollscope.episode import BASELINE_PREFIX, Episode
from rollscope.errors import ConfigError
from rollscope.policies.base import Policy, PolicyOutput
from rollscope.policies.fixed import RandomPolicy, ScriptedPolicy
from rollscope.policies.kinds import restore_policy
from rollscope.policies.mapping import mismatch_message
from rollscope.policies.network import PolicySnapshot
from rollscope.policies.run_policies import RunPolicies
from rollscope.rollout.sampler import Fault
from rollscope.rollout.single_episode import EpisodeFailed, EpisodePlayer, EpisodeRequest, EpisodeResult
from rollscope.spaces import Spaces, signature
from rollscope.utils import seeding
from rollscope.utils.imports import resolve
from rollscope.video.recorder import compare
from rollscope.workers.probing import Pairing

TRAINED = "trained"


@dataclass(frozen=True, eq=False)
class SavedPolicies:
    """A baseline from a run or a checkpoint."""

    snapshots: Mapping[str, PolicySnapshot]
    sample: bool


# "random", a function or its reference, or a saved run's policies.
Baseline = str | Callable[..., Any] | SavedPolicies


@dataclass(frozen=True)
class PairedEpisode:
    """One seed to be played by the trained policies and by every baseline."""

    id: str
    seed: int
    env_index: int
    iteration: int
    film: bool
    known: frozenset[str] = frozenset()
    """The baselines whose outcome is known already, and that need not play."""


@dataclass
class PairedResult:
    """Each player's outcome."""

    trained: EpisodeResult
    baselines: dict[str, EpisodeResult] = field(default_factory=dict)
    played_someone: set[str] = field(default_factory=set)
    """The baselines that took some agent's place."""
    played_alone: set[str] = field(default_factory=set)
    """Those that took every agent's."""
    can_be_replayed: bool = True

    def faults(self) -> list[Fault]:
        """Return the restarts that any player's env needed."""
        return [fault for outcome in (self.trained, *self.baselines.values()) for fault in outcome.faults]


class _IsolatedRngPolicy(ScriptedPolicy):
    """A baseline function with global generators of its own, so that its draws do not shift the env's."""

    _state: Any = None

    def choose(self, obs: Any, mask: Any, state: Any, noise: Any, slots: Any) -> PolicyOutput:
        theirs = seeding.global_state()
        if self._state is None:
            seeding.seed_globals(seeding.derive("baseline", slots[0].episode.seed or 0))
        else:
            seeding.set_global_state(self._state)
        try:
            return super().choose(obs, mask, state, noise, slots)
        finally:
            self._state = seeding.global_state()
            seeding.set_global_state(theirs)


class EvaluationMapper:
    """The run's own casting, greedy unless told otherwise, with a baseline in some agents' places."""

    def __init__(
        self, roster: RunPolicies, config: Config, settings: EvaluationConfig, baseline: Baseline | None
    ) -> None:
        self._roster, self._config, self._settings, self._baseline = roster, config, settings, baseline
        agents = settings.baseline_agents
        self._agents = resolve(agents) if isinstance(agents, str) and ":" in agents else agents
        self._built: dict[str, Policy] = {}
        self.substituted = False
        self.left_someone = False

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
            self.left_someone = True
            return name
        self.substituted = True
        return BASELINE_PREFIX + name

    def policy(self, name: str, agent: Hashable, adapter: Adapter) -> Policy:
        if not name.startswith(BASELINE_PREFIX):
            return self._roster.policy(name, agent, adapter)
        if name not in self._built:
            self._built[name] = self._stand_in(name.removeprefix(BASELINE_PREFIX), agent, adapter.spaces(agent))
        return self._built[name]

    def _stand_in(self, name: str, agent: Hashable, spaces: Spaces) -> Policy:
        baseline, model = self._baseline, self._config.model_for(name)
        if baseline == "random":
            return RandomPolicy(spaces, model)
        if not isinstance(baseline, SavedPolicies):
            return _IsolatedRngPolicy(spaces, model, resolve(baseline))
        fitting = {key: each for key, each in baseline.snapshots.items() if signature(each.spaces) == signature(spaces)}
        if not fitting:
            raise ConfigError(
                mismatch_message("The baseline", next(iter(baseline.snapshots.values())).spaces, agent, spaces)
            )
        if name not in fitting and len(fitting) > 1:
            raise ConfigError(f"The baseline has no policy {name!r}. Pick one with rs.Frozen(path, policy=...).")
        return restore_policy(fitting.get(name) or next(iter(fitting.values())))

    def greedy(self, name: str) -> bool:
        if name.startswith(BASELINE_PREFIX):
            return isinstance(self._baseline, SavedPolicies) and not (self._settings.sample or self._baseline.sample)
        return not self._settings.sample if self._roster.learns(name) else self._roster.greedy(name)


@dataclass
class PairedPlayer:
    """Plays matches."""

    stage: EpisodePlayer
    roster: RunPolicies
    settings: EvaluationConfig
    baselines: Mapping[str, Baseline]
    worker_index: int

    def play(
        self, matches: Sequence[PairedEpisode], pairing: Pairing, *, new_env_for_each_player: bool
    ) -> list[PairedResult | list[Fault]]:
        """Play matches, and leave each video with the trained policies' metrics. A broken one gives its faults."""
        results = [self._play_trained(match, pairing) for match in matches]
        # With copies, the baselines have played already, each right after its copy was made.
        for name in self.baselines if pairing != "copy" else ():
            if new_env_for_each_player:
                self.stage.close_env()
            results = [self._play_baseline(name, match, result) for match, result in zip(matches, results, strict=True)]
        for match, result in zip(matches, results, strict=True):
            if isinstance(result, PairedResult):
                self._deliver_video(match, result, pairing)
        return results

    def _game(self, match: PairedEpisode) -> EpisodeRequest:
        context = Context(self.worker_index, match.env_index, evaluation=True, seed=match.seed)
        return EpisodeRequest(match.id, context, self.settings.max_steps, match.iteration, film=match.film)

    def _play_trained(self, match: PairedEpisode, pairing: Pairing) -> PairedResult | list[Fault]:
        casting = EvaluationMapper(self.roster, self.stage.config, self.settings, None)
        copies = len(self.baselines) if pairing == "copy" else 0
        try:
            result: PairedResult | list[Fault] = PairedResult(
                self.stage.play(self._game(match), casting, copies=copies)
            )
        except EpisodeFailed as broken:
            return broken.faults
        for name in self.baselines if copies else ():
            result = self._play_baseline(name, match, result)
        return result

    def _play_baseline(
        self, name: str, match: PairedEpisode, result: PairedResult | list[Fault]
    ) -> PairedResult | list[Fault]:
        if not isinstance(result, PairedResult) or name in match.known:
            return result
        casting = EvaluationMapper(self.roster, self.stage.config, self.settings, self.baselines[name])
        game = replace(self._game(match), id=f"{match.id}-{name}", baseline=name)
        try:
            twin = self.stage.twins.pop() if self.stage.twins else None
            result.baselines[name] = self.stage.play(game, casting, twin=twin)
        except EpisodeFailed as broken:
            return result.faults() + broken.faults
        if casting.substituted:
            result.played_someone.add(name)
        if casting.substituted and not casting.left_someone:
            result.played_alone.add(name)
        return result

    def _deliver_video(self, match: PairedEpisode, result: PairedResult, pairing: Pairing) -> None:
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
