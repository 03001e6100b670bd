"""Writing the inspector's view of one episode as an offline page."""

import html
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollscope.config.overrides import refuse_training_settings
from rollscope.errors import ConfigError
from rollscope.evaluation.replay_lines import IterationChoice, NotKept, find_line
from rollscope.inspector.inspection import Inspection
from rollscope.report.markup import episode_markup
from rollscope.storage.files import output_path, safe_name, text_output
from rollscope.storage.stored_settings import stored_settings


@dataclass(frozen=True)
class EpisodePage:
    """An offline page with which to step through one episode. A notebook shows it in place."""

    id: str
    path: Path

    def _repr_html_(self) -> str:
        page = html.escape(self.path.read_text(encoding="utf-8"))
        style = "width: 100%; height: 760px; border: 0"
        return f'<div><iframe sandbox="allow-scripts" srcdoc="{page}" style="{style}"></iframe></div>'


def inspect_episode(
    run: str | os.PathLike[str],
    episode: str = "worst",
    *,
    iteration: IterationChoice = None,
    evaluation: bool = False,
    checkpoint: str | None = None,
    against: str | os.PathLike[str] | Callable[..., Any] | None = None,
    first_step: int = 0,
    output: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> EpisodePage:
    """Play a past episode again, and write a page that shows each of its steps. Failing that, the step log is read.

    Args:
        run: The run's folder.
        episode: An id from `episodes.jsonl`, or "best", "worst" or "latest", as for `replay`.
        iteration: Picks only among the episodes of this iteration, or with "latest", of the last that has any.
        evaluation: Picks only among evaluation episodes.
        checkpoint: The name of the checkpoint whose probabilities and values are shown. The default is the one nearest
            to the episode.
        against: A baseline to show beside the episode, on the same seed: the name of one of the run's own, "random",
            a function, `file.py:name`, or a run or checkpoint.
        first_step: Frames and observations are kept from this step on, up to 40 MB.
        output: The file to write, or a folder. The default is `episode-<id>.html` in the run folder.
        **settings: Changes to the run's, as in `env=MyEnv`.

    Returns:
        The episode's id, and the page's path.

    Raises:
        ConfigError: If the run has neither the episode's actions nor its steps.
        EnvError: If the env does not repeat the episode, and its steps were not logged.
    """
    refuse_training_settings(settings, "a replay")
    run = Path(run).expanduser()
    # This refuses a folder that holds no run.
    stored_settings(run)
    try:
        episode_id = find_line(run, episode, iteration, evaluation)["id"]
    except NotKept:
        episode_id = episode.strip()
    path = output_path(output, run, f"episode-{safe_name(episode_id)}.html")

    inspection = Inspection(run, episode_id, checkpoint and Path(checkpoint).name, settings)
    real = inspection.real_course(first_step)
    data = {"run_name": run.resolve().name, "episode": real, "beside": None}
    if against is not None:
        name, spec = _name_and_spec(against, inspection.baseline_names())
        if real["source"] != "replay":
            raise ConfigError(
                f"{episode_id} cannot be played again, so {name} would meet another episode. Leave out --against."
            )
        data["beside"] = {"baseline": name, "course": inspection.baseline_course(name, first_step, spec)}
    with text_output(path) as page:
        page.write(episode_markup(f"{episode_id} · rollscope", data))
    return EpisodePage(episode_id, path)


def _name_and_spec(against: Any, own_names: list[str]) -> tuple[str, Any]:
    """Return a baseline's name, and what makes it. One that is given by its name alone has only that."""
    if callable(against):
        return getattr(against, "__name__", "baseline"), against
    text = str(against)
    if text in own_names or not (":" in text or os.path.exists(text)):
        return text, None
    return Path(text.rpartition(":")[2]).name or "baseline", against
