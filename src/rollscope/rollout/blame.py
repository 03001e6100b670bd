"""Saying where an error happened: in which worker, env, episode and step, and for which agent."""

from collections.abc import Hashable, Mapping
from typing import NoReturn

from rollscope.envs.adapters.base import Step
from rollscope.errors import EnvError
from rollscope.rollout.running_env import RunningEnv, RunningEpisode
from rollscope.utils.copying import can_copy

IN_THE_ANSWER = "In the answer"


def describe_env(env: RunningEnv) -> str:
    """Return words such as "worker 2, env 5"."""
    if env.worker_index:
        return f"worker {env.worker_index}, env {env.env_index}"
    return f"env {env.env_index}"


def raise_located(
    error: Exception,
    episode: RunningEpisode,
    when: str,
    *,
    agent: Hashable = None,
    step: int | None = None,
    hint: str = "",
) -> NoReturn:
    """Raise an error as itself, with its place added.

    Args:
        error: What was raised. An EnvError gets the place in its message, and any other in a note.
        episode: Where it happened.
        when: The words before the place, such as "Raised in on_episode_end".
        agent: Whom it concerns, if it is one agent.
        step: The episode's step, if that is not its length so far.
        hint: A sentence for the end of the note.
    """
    view = episode.view
    if step is None:
        step = view.length
    place = f"{when}: {describe_env(episode.env)}, episode {view.id}"
    if view.seed is not None:
        place += f" (seed {view.seed})"
    place += f", step {step}"
    if step == 0:
        place += " (the reset)"
    if agent is not None and episode.adapter.multi_agent:
        place += f", agent {agent!r}"
    if type(error) is EnvError:
        error.args = (f"{error} {place}.",)
    else:
        error.add_note(f"{place}. {hint}".strip())
    raise error


def endless_nesting_error(step: Step) -> EnvError:
    """Name the part of an env's answer that cannot be copied, since it holds itself."""
    events, _, extra = step
    infos = [info for _, _, _, info, _ in events]
    if extra is not None:
        infos.append(extra.info)
    keys = []
    for info in infos:
        if isinstance(info, Mapping):
            keys += [key for key, value in info.items() if not can_copy(value)]
    part = f"info[{keys[0]!r}]" if keys else "The observation"
    return EnvError(f"{part} holds itself, or nests hundreds of levels deep. Leave it out, or flatten it.")
