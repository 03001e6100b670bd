"""Loading baselines from their settings, and remembering their results from one evaluation to the next."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rollscope.config import EvaluationConfig, Frozen, Scripted
from rollscope.errors import ConfigError, brief
from rollscope.evaluation.function_inputs import outside_inputs
from rollscope.rollout.single_episode import EpisodeResult
from rollscope.storage.finding import find_checkpoint
from rollscope.utils.imports import parameters, resolve
from rollscope.workers.evaluation_mapper import Baseline, SavedPolicies
from rollscope.workers.paired_episodes import TRAINED, PairedEpisode, PairedResult


def load_baseline(name: str, spec: Any, trust_code: bool, setting: str = "baselines") -> Baseline:
    """Check one entry of `evaluation.baselines`, or of another such `setting`, and read its weights if it has any."""
    role = setting.removesuffix("s")
    if not name or name == TRAINED or "/" in name:
        raise ConfigError(
            f"The {role} cannot be named {name!r}. Choose a name without a slash, other than {TRAINED!r}."
        )
    if isinstance(spec, Mapping):
        spec = Scripted(**spec) if "function" in spec else Frozen(**spec)
    if isinstance(spec, Scripted):
        spec = spec.function

    if callable(spec):
        return spec
    if isinstance(spec, Frozen):
        return _load_saved(spec, trust_code)
    if isinstance(spec, os.PathLike):
        return _load_saved(Frozen(spec), trust_code)
    if isinstance(spec, str):
        if spec.strip().lower() == "random":
            return "random"
        if Path(spec).exists():
            return _load_saved(Frozen(spec), trust_code)
        # A colon in the first two characters belongs to a Windows drive.
        if ":" in spec[2:]:
            # Workers get the string. It is resolved here only so that a wrong one is refused at once.
            resolve(spec)
            return spec
    raise ConfigError(
        f"The {role} {name!r} is {brief(spec, 200)}, which is not 'random', a function, file.py:name, "
        f"or a run or checkpoint that exists. To resume without it, add --evaluation.{setting}.{name} none."
    )


def _load_saved(spec: Frozen, trust_code: bool) -> SavedPolicies:
    checkpoint = find_checkpoint(spec.path, spec.policy)
    names = checkpoint.learned_ids if spec.policy is None else [checkpoint.pick(spec.policy)]
    snapshots = {name: checkpoint.snapshot(name, trust_code=trust_code) for name in names}
    return SavedPolicies(snapshots, spec.sample)


def _what_decides(baseline: Baseline) -> list[object] | None:
    """Return all on which a baseline's actions depend, besides the episode's course. None if that cannot be told."""
    if baseline == "random" or isinstance(baseline, SavedPolicies):
        return []
    function = resolve(baseline)
    if "episode" in parameters(function):
        # It may read the iteration.
        return None
    return outside_inputs(function)


class BaselineCache:
    """The results of fixed baselines on episodes that repeat, so that none is played twice.

    One cache serves one value of `task_key`.
    """

    def __init__(self) -> None:
        self._results_by_name_and_seed: dict[tuple[str, int], EpisodeResult] = {}
        self._deciding_values: dict[str, list[object] | None] = {}

    def check_baseline(self, name: str, baseline: Baseline) -> bool:
        """Forget a baseline's results if it may have changed since, and say whether new ones are worth keeping."""
        values = _what_decides(baseline)
        if values is None or values != self._deciding_values.get(name):
            results = self._results_by_name_and_seed
            self._results_by_name_and_seed = {key: result for key, result in results.items() if key[0] != name}
        self._deciding_values[name] = values
        return values is not None

    def cached(self, episode: PairedEpisode, names: Sequence[str]) -> frozenset[str]:
        """Return those of the named baselines that need not play an episode. For a video, all must play."""
        if episode.record_video:
            return frozenset()
        return frozenset(name for name in names if (name, episode.seed) in self._results_by_name_and_seed)

    def fill_in(self, episode: PairedEpisode, result: PairedResult) -> None:
        """Add to a result the baselines that did not play, as if they had."""
        for name in episode.cached_baselines:
            earlier = self._results_by_name_and_seed[name, episode.seed]
            record = replace(earlier.record, id=f"{episode.id}-{name}", iteration=episode.iteration)
            result.baselines[name] = replace(earlier, record=record, faults=[])
            result.acted_for_some.add(name)

    def remember(self, episode: PairedEpisode, result: PairedResult, names: Sequence[str]) -> None:
        """Keep the results of the named baselines, except where a policy of the run played beside them."""
        for name in names:
            if name in result.acted_for_all:
                self._results_by_name_and_seed[name, episode.seed] = result.baselines[name]


def task_key(settings: EvaluationConfig) -> str:
    """Return, as text, the settings on which a baseline's result for a seed depends."""
    return repr((settings.env_config, settings.max_steps, settings.sample, settings.baseline_agents))
