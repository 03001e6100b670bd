"""The preprocessing that programs on the new API stack put round an Atari game."""

from collections import deque
from typing import Any

import gymnasium
import numpy as np

from rollscope.errors import ConfigError, brief
from rollscope.rllib.envs.atari import MOST_NOOPS, NOOP, OPENING
from rollscope.rllib.envs.images import resize, rgb2gray

# Half an hour of play.
_MOST_FRAMES = 108_000

_Answer = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


def wrap_atari_for_new_api_stack(
    env: Any, dim: int = 64, frameskip: int = 4, framestack: int | None = None, grayscale: bool = True
) -> gymnasium.Env:
    """Return a game with random no-op starts, small frames from -1 to 1, and an episode for each life.

    Args:
        env: An Atari game that shows its colour screen. Make it with `frameskip=1`.
        dim: The height and width of a frame.
        frameskip: How often each action is repeated.
        framestack: How many frames an observation holds along its last axis. None is one.
        grayscale: Whether a frame has one channel, and not three.
    """
    if not hasattr(env.unwrapped, "ale"):
        raise ConfigError(f"wrap_atari_for_new_api_stack needs an Atari game, but got {brief(env)}.")
    return _Game(gymnasium.wrappers.TimeLimit(env, _MOST_FRAMES), dim, frameskip, framestack or 1, grayscale)


class _Game(gymnasium.Wrapper):
    def __init__(self, env: Any, size: int, repeat: int, stack_size: int, grayscale: bool) -> None:
        super().__init__(env)
        emulator: Any = env.unwrapped
        self._emulator = emulator
        self._size = size
        self._repeat = repeat
        self._stack_size = stack_size
        self._grayscale = grayscale
        self._opening = OPENING if "FIRE" in emulator.get_action_meanings() else ()
        self._frames: deque[np.ndarray] = deque(maxlen=stack_size)
        self._lives = 0
        # Whether the last episode ended with a life, and the next one is part of the same game.
        self._game_goes_on = False
        channels = stack_size * (1 if grayscale else 3)
        self.observation_space = gymnasium.spaces.Box(-1.0, 1.0, (size, size, channels), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        noops = 1 if self._game_goes_on and seed is None else self._new_game(seed, options)
        while (start := self._start_play(noops)) is None:
            noops = self._new_game(None, options)
        frame, info = start
        self._lives = self._emulator.ale.lives()
        self._game_goes_on = False
        self._frames.extend([frame] * self._stack_size)
        return np.concatenate(self._frames, axis=2), info

    def _new_game(self, seed: int | None, options: Any) -> int:
        """Reset the game, and return how many no-ops it starts with."""
        self.env.reset(seed=seed, options=options)
        return int(self._emulator.np_random.integers(1, MOST_NOOPS + 1))

    def _start_play(self, noops: int) -> tuple[np.ndarray, dict[str, Any]] | None:
        """Wait, and take the actions that start play. Returns the frame and info, or None if that ended the game."""
        for action in (*[NOOP] * noops, *self._opening):
            frame, _, terminated, truncated, info = self._act(action)
            if terminated or truncated:
                return None
        return frame, info

    def step(self, action: Any) -> _Answer:
        frame, reward, terminated, truncated, info = self._act(action)
        lives = self._emulator.ale.lives()
        life_lost = 0 < lives < self._lives
        self._game_goes_on = life_lost and not (terminated or truncated)
        self._lives = lives
        self._frames.append(frame)
        return np.concatenate(self._frames, axis=2), reward, terminated or life_lost, truncated, info

    def _act(self, action: Any) -> _Answer:
        """Repeat an action. Some sprites are drawn only on every other frame, so the last two frames are merged."""
        screens: deque[np.ndarray] = deque(maxlen=2)
        total_reward = 0.0
        for _ in range(max(self._repeat, 1)):
            screen, reward, terminated, truncated, info = self.env.step(action)
            screens.append(screen)
            total_reward += float(reward)
            if terminated or truncated:
                break
        frame = np.max([self._shrunk(screen) for screen in screens], axis=0)
        return frame.astype(np.float32) / 128 - 1, total_reward, terminated, truncated, info

    def _shrunk(self, screen: np.ndarray) -> np.ndarray:
        picture = rgb2gray(screen)[..., None] if self._grayscale else screen
        return resize(picture, self._size, self._size)
