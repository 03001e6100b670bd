"""What an iteration or an evaluation reports."""

import pickle
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rollscope.errors import suggest
from rollscope.metrics.collector import Histogram
from rollscope.metrics.ratings import CrossTable
from rollscope.metrics.result_html import result_tables
from rollscope.utils import notebook_html
from rollscope.utils.readable_json import key_text

# A notebook shows this many of a result's videos and images.
_MAX_SHOWN_MEDIA = 4


class Side(NamedTuple):
    """How one team did in an episode. An agent that is in no team is a side by itself."""

    team: str
    policies: tuple[str, ...]
    mean_return: float
    """Over its agents."""
    points: tuple[float, ...]
    """1 for a win, 0.5 for a draw and 0 for a loss. There is one entry, or in a scene one for each life."""


@dataclass(eq=False)
class EpisodeRecord(Mapping[str, Any]):
    """A finished episode. Read as a mapping, it is the episode's line in `episodes.jsonl`, plus `data`."""

    id: str
    iteration: int
    evaluation: bool
    seed: int | None
    length: int
    total_reward: float
    metrics: dict[str, float]
    env_index: int
    worker_index: int
    terminated: bool
    # Multi-agent envs only: the return of each agent, and the policy and return of each life.
    returns: dict[Hashable, float] = field(default_factory=dict)
    lives: list[tuple[str, float]] = field(default_factory=list)
    # Multi-agent envs only: how each team did, in the order of their seats.
    sides: list[Side] = field(default_factory=list, repr=False)
    # Whether `rollscope replay` has what it needs.
    replayable: bool = False
    # The evaluation suite that it belongs to, if it is not the main one.
    suite: str = ""
    # Whom the policy played against, if it is a game of a match.
    opponent: str = ""
    # Whether its metric "success" is the env's own word.
    success_from_info: bool = False
    # `episode.data`, with each value pickled by itself.
    pickled_data: dict[Any, bytes] | None = field(default=None, repr=False)
    # Orders an iteration's records in a way that workers do not affect.
    finished_at: int = field(default=0, repr=False)

    @property
    def data(self) -> dict[Any, Any]:
        """A copy of `episode.data` as it was at the end, without the keys that start with an underscore."""
        return {key: pickle.loads(value) for key, value in (self.pickled_data or {}).items()}

    def named_returns(self) -> dict[str, float]:
        """Return `returns` by text. Where the agents 1 and "1" both play, the first is "1 (int)"."""
        return {key_text(agent, self.returns): value for agent, value in self.returns.items()}

    def line(self) -> dict[str, Any]:
        """Return what `episodes.jsonl` holds."""
        line = {
            "id": self.id,
            "iteration": self.iteration,
            "evaluation": self.evaluation,
            "seed": self.seed,
            "length": self.length,
            "return": self.total_reward,
            "metrics": self.metrics,
            "env_index": self.env_index,
            "worker_index": self.worker_index,
            "terminated": self.terminated,
            "replayable": self.replayable,
        }
        if self.returns:
            line["returns"] = self.named_returns()
        if self.suite:
            line["suite"] = self.suite
        if self.opponent:
            line["opponent"] = self.opponent
        return line

    def __getitem__(self, key: str) -> Any:
        return self.data if key == "data" else self.line()[key]

    def __iter__(self) -> Iterator[str]:
        return iter([*self.line(), "data"])

    def __len__(self) -> int:
        return len(self.line()) + 1


@dataclass(frozen=True)
class MediaFile:
    """A finished video or image in the run folder."""

    key: str
    path: Path
    iteration: int
    env_steps: int
    episode_id: str | None = None

    @property
    def is_video(self) -> bool:
        """False for an image."""
        return self.path.suffix != ".png"


class Result(dict[str, Any]):
    """What an iteration or an evaluation reports: a flat dict, with keys such as `train/return/mean`.

    What does not fit in a number, such as the episodes and the videos, is in its attributes.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.episodes: list[EpisodeRecord] = []
        """The episodes that finished: training ones from `train`, evaluation ones from `evaluate`."""
        self.histograms: dict[str, Histogram] = {}
        """By key, such as `train/<name>`."""
        self.media: list[MediaFile] = []
        """The videos and images that were saved with this result."""
        self.attachments: dict[str, list[Any]] = {}
        """What hooks gave to `metrics.attach`, by name."""
        self.evaluation: Result | None = None
        """The evaluation of this iteration, if there was one."""
        self.baseline_episodes: dict[str, list[EpisodeRecord]] = {}
        """From `evaluate`: each baseline's episodes, in the order of `episodes`."""
        self.games: dict[str, list[EpisodeRecord]] = {}
        """From `evaluate` and `match`: the games against each opponent. Their metrics hold `seat` and `score`."""
        self.cross_tables: list[CrossTable] = []
        """Who has scored what against whom, in a match or in the pool of self-play."""

    def _repr_html_(self) -> str:
        return result_tables(self) + "".join(notebook_html.media(file.path) for file in self.media[:_MAX_SHOWN_MEDIA])

    def __missing__(self, key: str) -> Any:
        raise MissingKeyError(
            f"The result has no {key!r}. {suggest(key, self)} A metric has no keys in an iteration in which it "
            "has no values, so read it with result.get(key) if episodes are long."
        )


def cross_table_lines(result: Result) -> list[dict[str, Any]]:
    """Return what a result adds to `cross_tables.jsonl`."""
    counts = {"iteration": result["iteration"], "env_steps": result["env_steps"]}
    return [counts | asdict(table) for table in result.cross_tables]


def is_unbiased(result: Mapping[str, Any], key: str) -> bool:
    """Say whether a key can be relied on. An evaluation that dropped episodes, or values of that metric, is biased."""
    parts = key.split("/")
    section = parts[0]
    if section == "train":
        return True
    if section != "eval":
        # A hook may have computed this key from the evaluation's.
        return not result.get("eval/dropped")
    if "vs" in parts[:-2]:
        # `eval/vs/<baseline>/crashes/diff` is as whole as `eval/crashes`.
        place = parts.index("vs")
        del parts[place : place + 2]
    prefixes = ["/".join(parts[:length]) for length in range(1, len(parts) + 1)]
    return not any(result.get(f"{prefix}/dropped") for prefix in prefixes)


class MissingKeyError(KeyError):
    """A KeyError whose message is shown as a sentence, not as a repr."""

    def __str__(self) -> str:
        return str(self.args[0])
