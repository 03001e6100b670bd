"""A worker's share of an evaluation: the trained policies and each baseline, on the same episodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from rollscope.config import EvaluationConfig
from rollscope.envs.adapters.base import Context
from rollscope.policies.run_policies import RunPolicies
from rollscope.rollout.sampler import Fault
from rollscope.rollout.single_episode import EpisodeFailed, EpisodePlayer, EpisodeRequest, EpisodeResult
from rollscope.video.recorder import Clip, log_side_by_side
from rollscope.workers.evaluation_mapper import Baseline, EvaluationMapper
from rollscope.workers.probing import Pairing

# What the trained policies are called beside the baselines, as in a video's captions.
TRAINED = "trained"


@dataclass(frozen=True)
class PairedEpisode:
    """One seed to be played by the trained policies and by every baseline."""

    id: str
    seed: int
    env_index: int
    iteration: int
    record_video: bool
    cached_baselines: frozenset[str] = frozenset()
    """The baselines whose result is known from an earlier evaluation, and that need not play."""


@dataclass
class PairedResult:
    """How the trained policies and each baseline did on one seed."""

    trained: EpisodeResult
    baselines: dict[str, EpisodeResult] = field(default_factory=dict)
    acted_for_some: set[str] = field(default_factory=set)
    """The baselines that acted for at least one agent."""
    acted_for_all: set[str] = field(default_factory=set)
    """Those that acted for every agent, so that their result does not depend on the trained policies."""
    can_be_replayed: bool = True

    def all_results(self) -> list[EpisodeResult]:
        """Return the result of the trained policies, and then those of the baselines."""
        return [self.trained, *self.baselines.values()]

    def faults(self) -> list[Fault]:
        """Return the restarts that any of these episodes needed."""
        return [fault for result in self.all_results() for fault in result.faults]

    def starts_alike(self, baseline: str) -> bool:
        """Say whether a baseline got the same first observations as the trained policies."""
        return self.baselines[baseline].start_hash == self.trained.start_hash


# A seed on which the env failed twice is dropped, and gives only its faults.
ResultOrFaults = PairedResult | list[Fault]


@dataclass
class PairedPlayer:
    """Plays each seed with the trained policies, and again with each baseline."""

    player: EpisodePlayer
    policies: RunPolicies
    settings: EvaluationConfig
    baselines: Mapping[str, Baseline]
    worker_index: int

    def play(
        self, episodes: Sequence[PairedEpisode], pairing: Pairing, *, new_env_for_each_baseline: bool
    ) -> list[ResultOrFaults]:
        """Play the episodes, and return what came of each. A video is left in the metrics of the trained result."""
        if pairing == "copy":
            results = [self._play_with_clones(episode) for episode in episodes]
        else:
            results = [self._play_trained(episode) for episode in episodes]
            for name in self.baselines:
                if new_env_for_each_baseline:
                    self.player.close_env()
                for index, episode in enumerate(episodes):
                    results[index] = self._add_baseline(name, episode, results[index])

        for episode, result in zip(episodes, results, strict=True):
            if isinstance(result, PairedResult):
                self._log_video(episode, result, pairing)
        return results

    def _request(self, episode: PairedEpisode) -> EpisodeRequest:
        context = Context(self.worker_index, episode.env_index, evaluation=True, seed=episode.seed)
        return EpisodeRequest(
            episode.id, context, self.settings.max_steps, episode.iteration, record_video=episode.record_video
        )

    def _play_with_clones(self, episode: PairedEpisode) -> ResultOrFaults:
        """Play the trained policies, and then each baseline in a copy of the env as it was after the reset."""
        result = self._play_trained(episode, make_clones=len(self.baselines))
        for name in self.baselines:
            result = self._add_baseline(name, episode, result)
        return result

    def _play_trained(self, episode: PairedEpisode, make_clones: int = 0) -> ResultOrFaults:
        mapper = EvaluationMapper(self.policies, self.player.config, self.settings, baseline=None)
        try:
            trained = self.player.play(self._request(episode), mapper, make_clones=make_clones)
        except EpisodeFailed as failure:
            return failure.faults
        return PairedResult(trained)

    def _add_baseline(self, name: str, episode: PairedEpisode, result: ResultOrFaults) -> ResultOrFaults:
        """Play one baseline, in a clone if one is waiting, and return `result` with that added."""
        if not isinstance(result, PairedResult) or name in episode.cached_baselines:
            return result
        mapper = EvaluationMapper(self.policies, self.player.config, self.settings, self.baselines[name], name)
        request = replace(self._request(episode), id=f"{episode.id}-{name}", baseline=name)
        clone = self.player.clones.pop() if self.player.clones else None
        try:
            result.baselines[name] = self.player.play(request, mapper, in_clone=clone)
        except EpisodeFailed as failure:
            return result.faults() + failure.faults
        if mapper.baseline_has_acted:
            result.acted_for_some.add(name)
            if not mapper.own_policy_has_acted:
                result.acted_for_all.add(name)
        return result

    def _log_video(self, episode: PairedEpisode, result: PairedResult, pairing: Pairing) -> None:
        """Turn a result's clips into one video. The clips are removed, so that they do not travel to the trainer."""
        by_caption = {TRAINED: result.trained}
        for name, baseline_result in result.baselines.items():
            is_paired = pairing != "none" and result.starts_alike(name)
            by_caption[name if is_paired else f"{name} (unpaired)"] = baseline_result

        clips: dict[str, Clip] = {}
        for caption, episode_result in by_caption.items():
            if episode_result.clip is not None:
                clips[caption] = episode_result.clip
                episode_result.clip = None

        if len(clips) > 1:
            log_side_by_side(clips, result.trained.metrics, self.player.config.video, episode.id)
        elif clips:
            clips[TRAINED].video.close()
