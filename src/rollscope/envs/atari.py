"""`preset = "atari"`: the usual preprocessing, in which an episode is a whole game and rewards are its points."""

from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from rollscope.envs.adapters.base import unwrapped
from rollscope.errors import ConfigError, import_extra

# The preprocessing skips frames itself, since it must see the last two. It reads grey frames, which are cheaper.
EMULATOR_ARGUMENTS = {"frameskip": 1, "obs_type": "grayscale"}
# More than the 27,000 steps (108,000 frames) at which ALE ends a game, so that evaluation cuts none short.
MAX_GAME_STEPS = 30_000
_STACKED_FRAMES = 4
_FIRE = 1


def preprocess(env: Any, max_episode_steps: int | None = None) -> gymnasium.Env:
    """Return an ALE env with no-op starts, 4 frames a step, and observations of shape (4, 84, 84) in grey."""
    _refuse_unfit(env)
    import_extra("cv2", "atari", 'preset = "atari"')
    env = gymnasium.wrappers.AtariPreprocessing(env, noop_max=30, frame_skip=4, screen_size=84)
    if unwrapped(env).get_action_meanings()[_FIRE] == "FIRE":
        env = FireToStart(env)
    env = gymnasium.wrappers.FrameStackObservation(env, _STACKED_FRAMES)
    return gymnasium.wrappers.TimeLimit(env, max_episode_steps) if max_episode_steps else env


def _refuse_unfit(env: Any) -> None:
    game = unwrapped(env)
    if isinstance(env, VectorEnv):
        fault = (
            "this is a vector env. Name one game, such as ALE/Pong-v5, "
            "or remove the preset if the env preprocesses for itself, as EnvPool does"
        )
    elif not (isinstance(env, gymnasium.Env) and hasattr(game, "ale")):
        fault = f"{type(game).__name__} is not one. Remove the preset, or name a game such as ALE/Pong-v5"
    elif len(env.observation_space.shape or ()) < 2 or env.observation_space != game.observation_space:
        fault = "this one does not observe the plain screen. Remove the preset, or the obs_type or wrappers of the env"
    elif not isinstance(env.action_space, gymnasium.spaces.Discrete):
        fault = "this one has continuous actions. Remove the preset, or `continuous`"
    elif getattr(game, "_frameskip", None) != 1:
        fault = "this one skips frames already, and the preset would skip again. Make it with frameskip=1"
    else:
        return
    raise ConfigError(f'preset = "atari" preprocesses one ale-py game, but {fault}.')


class FireToStart(gymnasium.Wrapper):
    """Presses FIRE at the start of each life. Games such as Breakout wait for it, and a greedy policy may never."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self._lives = 0
        # Points from the press at the reset, which has no reward to put them in.
        self._unpaid = 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        _, first_info = self.env.reset(seed=seed, options=options)
        obs, reward, _, _, info = self.env.step(_FIRE)
        self._unpaid = float(reward)
        self._lives = info["lives"]
        return obs, first_info | info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        points = self._unpaid + float(reward)
        self._unpaid = 0.0
        if info["lives"] < self._lives and not (terminated or truncated):
            obs, reward, terminated, truncated, info = self.env.step(_FIRE)
            points += float(reward)
        self._lives = info["lives"]
        return obs, points, terminated, truncated, info
