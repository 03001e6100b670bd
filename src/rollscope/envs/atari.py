"""`preset = "atari"`: the usual preprocessing, in which an episode is a whole game and rewards are its points."""

from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from rollscope.envs.adapters.base import unwrapped
from rollscope.errors import ConfigError, import_extra

# The preprocessing skips frames itself, since it must see the last two. It reads grey frames, which are cheaper.
EMULATOR_ARGUMENTS = {"frameskip": 1, "obs_type": "grayscale"}
# More than the 27,000 steps (108,000 frames) at which ALE ends a game, so that evaluation cuts none short.
MAX_GAME_STEPS = 30_000
_STACKED_FRAMES = 4
_FIRE_ACTION = 1


def is_ale_spec(source: object) -> bool:
    """Say whether the source of an env is the registered id of an ale-py game."""
    return isinstance(source, EnvSpec) and str(source.entry_point).startswith("ale_py")


def preprocess(env: Any, max_episode_steps: int | None = None) -> gymnasium.Env:
    """Return an ALE env with no-op starts, 4 frames a step, and observations of shape (4, 84, 84) in grey.

    Args:
        env: An ale-py game that was made with `frameskip=1`.
        max_episode_steps: A time limit, which counts steps and not frames.

    Raises:
        ConfigError: If the env is not such a game.
    """
    problem = _why_unsuitable(env)
    if problem is not None:
        raise ConfigError(f'preset = "atari" preprocesses one ale-py game, but {problem}.')
    import_extra("cv2", "atari", 'preset = "atari"')

    env = gymnasium.wrappers.AtariPreprocessing(env, noop_max=30, frame_skip=4, screen_size=84)
    if unwrapped(env).get_action_meanings()[_FIRE_ACTION] == "FIRE":
        env = FireToStart(env)
    env = gymnasium.wrappers.FrameStackObservation(env, _STACKED_FRAMES)
    if max_episode_steps:
        env = gymnasium.wrappers.TimeLimit(env, max_episode_steps)
    return env


def _why_unsuitable(env: Any) -> str | None:
    """Say why an env cannot be preprocessed and what to do about it, or return None if it can be."""
    game = unwrapped(env)
    if isinstance(env, VectorEnv):
        return (
            "this is a vector env. Name one game, such as ALE/Pong-v5, "
            "or remove the preset if the env preprocesses for itself, as EnvPool does"
        )
    if not (isinstance(env, gymnasium.Env) and hasattr(game, "ale")):
        return f"{type(game).__name__} is not one. Remove the preset, or name a game such as ALE/Pong-v5"
    observes_pictures = len(env.observation_space.shape or ()) >= 2
    if not observes_pictures or env.observation_space != game.observation_space:
        return "this one does not observe the plain screen. Remove the preset, or the obs_type or wrappers of the env"
    if not isinstance(env.action_space, gymnasium.spaces.Discrete):
        return "this one has continuous actions. Remove the preset, or `continuous`"
    if getattr(game, "_frameskip", None) != 1:
        return "this one skips frames already, and the preset would skip again. Make it with frameskip=1"
    return None


class FireToStart(gymnasium.Wrapper):
    """Presses FIRE at the start of each life.

    Games such as Breakout wait for that, and a greedy policy might never press it.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._lives = 0
        # A reset has no reward, so any points from its press of FIRE are added to the first step.
        self._points_from_reset = 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        _, first_info = self.env.reset(seed=seed, options=options)
        obs, reward, _, _, info = self.env.step(_FIRE_ACTION)
        self._points_from_reset = float(reward)
        self._lives = info["lives"]
        return obs, first_info | info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        points = self._points_from_reset + float(reward)
        self._points_from_reset = 0.0
        lost_life = info["lives"] < self._lives
        if lost_life and not (terminated or truncated):
            obs, reward, terminated, truncated, info = self.env.step(_FIRE_ACTION)
            points += float(reward)
        self._lives = info["lives"]
        return obs, points, terminated, truncated, info
