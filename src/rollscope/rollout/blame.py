"""Saying where an error happened: in which worker, env, episode and step, and for which agent."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple, NoReturn

from rollscope.envs.adapters.base import Step
from rollscope.errors import EnvError
from rollscope.rollout.running_env import RunningEnv, RunningEpisode
from rollscope.spaces import MASK_KEY
from rollscope.utils.copying import can_copy

IN_THE_ANSWER = "In the answer"
NO_LEGAL_ACTION = f"{MASK_KEY} allows no action, yet the agent must act. Allow one, or end the agent's episode."


class Place(NamedTuple):
    """Where something happened."""

    env: RunningEnv
    episode_id: str
    seed: int | None
    step: int
    agent: Hashable = None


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
    named_agent = agent if episode.adapter.multi_agent else None
    place = Place(episode.env, view.id, view.seed, view.length if step is None else step, named_agent)
    raise_at(error, when, place, hint)


def raise_at(error: Exception, when: str, place: Place, hint: str = "") -> NoReturn:
    """Do as `raise_located` does, for a place that is given in its parts."""
    words = f"{when}: {describe_env(place.env)}, episode {place.episode_id}"
    if place.seed is not None:
        words += f" (seed {place.seed})"
    words += f", step {place.step}"
    if place.step == 0:
        words += " (the reset)"
    if place.agent is not None:
        words += f", agent {place.agent!r}"
    if type(error) is EnvError:
        error.args = (f"{error} {words}.",)
    else:
        error.add_note(f"{words}. {hint}".strip())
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
