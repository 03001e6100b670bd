"""From a baseline's setting to what plays it, and remembering the episodes that it has played."""

import os
import types
from collections.abc import Hashable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rollscope.config import Frozen, Scripted
from rollscope.errors import ConfigError, brief
from rollscope.rollout.single_episode import EpisodeResult
from rollscope.storage.finding import find
from rollscope.utils.imports import resolve
from rollscope.workers.paired_episodes import TRAINED, Baseline, PairedEpisode, PairedResult, SavedPolicies


def load_baseline(name: str, spec: Any, trust_code: bool) -> Baseline:
    """Check a baseline, and read its weights if it has any."""
    if not name or name == TRAINED or "/" in name:
        raise ConfigError(
            f"A baseline cannot be named {name!r}. Choose a name without a slash, other than {TRAINED!r}."
        )
    if isinstance(spec, Mapping):
        spec = Scripted(**spec) if "function" in spec else Frozen(**spec)
    if isinstance(spec, Scripted):
        spec = spec.function
    if isinstance(spec, str) and spec.strip().lower() == "random":
        return "random"
    if callable(spec) or (isinstance(spec, str) and not Path(spec).exists() and ":" in spec[2:]):
        resolve(spec)
        return spec
    if not isinstance(spec, Frozen | str | os.PathLike) or (isinstance(spec, str) and not Path(spec).exists()):
        raise ConfigError(
            f"The baseline {name!r} is {brief(spec, 200)}, which is not 'random', a function, file.py:name, "
            f"or a run or checkpoint that exists. To resume without it, add --evaluation.baselines.{name} none."
        )
    frozen = spec if isinstance(spec, Frozen) else Frozen(spec)
    source = find(frozen.path, frozen.policy)
    names = source.learned_ids if frozen.policy is None else [source.pick(frozen.policy)]
    return SavedPolicies({each: source.snapshot(each, trust_code=trust_code) for each in names}, frozen.sample)


class PlayedEpisodes:
    """What fixed baselines scored on episodes that repeat, so that none is played twice."""

    def __init__(self) -> None:
        self._outcomes: dict[tuple[Hashable, str, int], EpisodeResult] = {}

    def known(self, task: Hashable, match: PairedEpisode, names: list[str]) -> frozenset[str]:
        """Return the baselines that need not play a match. For a video, all must."""
        return frozenset(name for name in names if not match.film and (task, name, match.seed) in self._outcomes)

    def fill_and_remember(self, task: Hashable, match: PairedEpisode, result: PairedResult, fixed: list[str]) -> None:
        """Add the known outcomes to a match's result, and keep its new ones."""
        for name in match.known:
            known = self._outcomes[task, name, match.seed]
            record = replace(known.record, id=f"{match.id}-{name}", iteration=match.iteration)
            result.baselines[name] = replace(known, record=record, faults=[])
            result.played_someone.add(name)
        for name in fixed:
            if name in result.played_alone:
                self._outcomes[task, name, match.seed] = result.baselines[name]


def is_fixed(baseline: Baseline) -> bool:
    """Say whether a baseline plays the same every time. An object, a method or a closure may change in mid-run."""
    if isinstance(baseline, types.FunctionType):
        return baseline.__closure__ is None
    return isinstance(baseline, str | SavedPolicies)
