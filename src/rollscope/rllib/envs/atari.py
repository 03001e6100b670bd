"""The preprocessing of Mnih et al. (2015), which RLlib's old API stack gives an Atari game unasked."""

from collections import deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rollscope.batch import RUNNING, TERMINATED
from rollscope.envs.adapters.base import ANY_AGENT, SOLE_AGENT, Adapter, AdapterWrapper, Step, unwrapped
from rollscope.rllib.data.model_keys import MODEL_DEFAULTS
from rollscope.rllib.envs.images import resize, rgb2gray
from rollscope.spaces import Spaces

_NOOP = 0
# Games that wait for the player begin after these two actions.
_OPENING = (1, 2)
_MOST_NOOPS = 30


@dataclass(frozen=True)
class AtariSettings:
    """What a config says about the preprocessing."""

    preprocesses: bool
    size: int
    stacked_frames: int
    # Whether the program says that the env is a game, whatever it looks like. Its rewards are then clipped.
    declared: bool

    @classmethod
    def of(cls, config: Any) -> "AtariSettings":
        """Read an `AlgorithmConfig`."""
        model = MODEL_DEFAULTS | config.model
        return cls(
            preprocesses=config.preprocessor_pref == "deepmind",
            size=model["dim"],
            stacked_frames=4 if model["framestack"] is True else 1,
            declared=bool(config.is_atari),
        )


def emulator_of(env: Any) -> Any:
    """Return the Atari env inside any wrappers if the observations are still its colour screen, and otherwise None."""
    shape: Any = getattr(getattr(env, "observation_space", None), "shape", None) or ()
    if len(shape) != 3 or shape[2] != 3:
        return None
    inner = unwrapped(env)
    return inner if hasattr(inner, "ale") else None


class Game(NamedTuple):
    """A whole game's score, and its length in the env's own steps."""

    score: float
    steps: int


class _Answer(NamedTuple):
    screen: np.ndarray
    reward: float
    info: Any
    end: int


class Preprocessed(AdapterWrapper):
    """Random no-op starts, small grey frames in a stack, and in training an episode for each life."""

    def __init__(self, inner: Adapter, settings: AtariSettings, *, repeat: int, ends_with_life: bool) -> None:
        super().__init__(inner)
        self._emulator = emulator_of(inner.env)
        self._size = settings.size
        self._repeat = repeat
        self._ends_with_life = ends_with_life
        self._opening = _OPENING if "FIRE" in self._emulator.get_action_meanings() else ()
        self._frames: deque[np.ndarray] = deque(maxlen=settings.stacked_frames)
        stack = gymnasium.spaces.Box(0, 255, (settings.size, settings.size, settings.stacked_frames), np.uint8)
        self._spaces = Spaces(stack, inner.spaces(SOLE_AGENT).action)
        self._lives = 0
        self.game = Game(0.0, 0)
        # Whether the last episode ended with a life, and the next one is part of the same game.
        self.game_goes_on = False

    def declared_spaces(self) -> dict[Hashable, Spaces]:
        return {ANY_AGENT: self._spaces}

    def spaces(self, agent: Hashable) -> Spaces:
        return self._spaces

    def reset(self, seed: int | None) -> Step:
        answer = self._next_life() if self.game_goes_on else self._new_game(seed)
        while answer.end:
            answer = self._new_game(None)
        self.game_goes_on = False
        return ((SOLE_AGENT, self._stacked(answer.screen, anew=True), 0.0, answer.info, RUNNING),), RUNNING, None

    def step(self, actions: Mapping[Hashable, Any]) -> Step:
        answer = self._act(actions[SOLE_AGENT])
        lives = self._emulator.ale.lives()
        life_lost = 0 < lives < self._lives and not answer.end
        self._lives = lives
        if life_lost and self._ends_with_life:
            self.game_goes_on = True
            answer = answer._replace(end=TERMINATED)
        elif life_lost:
            answer = self._next_life()._replace(reward=answer.reward)
        obs = self._stacked(answer.screen, anew=life_lost and not self._ends_with_life)
        return ((SOLE_AGENT, obs, answer.reward, answer.info, answer.end),), answer.end, None

    def _new_game(self, seed: int | None) -> _Answer:
        self.inner.reset(seed)
        self.game = Game(0.0, 0)
        for _ in range(self._emulator.np_random.integers(1, _MOST_NOOPS + 1)):
            answer = self._advance(_NOOP)
        return self._open(answer)

    def _next_life(self) -> _Answer:
        return self._open(self._act(_NOOP))

    def _open(self, answer: _Answer) -> _Answer:
        for action in self._opening:
            answer = answer if answer.end else self._act(action)
        self._lives = self._emulator.ale.lives()
        return answer

    def _act(self, action: Any) -> _Answer:
        """Repeat an action. Some sprites are drawn only on every other frame, so the last two frames are merged."""
        answers = [self._advance(action)]
        while len(answers) < self._repeat and not answers[-1].end:
            answers.append(self._advance(action))
        screen = np.max([each.screen for each in answers[-2:]], axis=0)
        return answers[-1]._replace(screen=screen, reward=sum(each.reward for each in answers))

    def _advance(self, action: Any) -> _Answer:
        ((_, screen, reward, info, end),) = self.inner.step({SOLE_AGENT: action})[0]
        self.game = Game(self.game.score + float(reward), self.game.steps + 1)
        return _Answer(screen, float(reward), info, end)

    def _stacked(self, screen: np.ndarray, *, anew: bool) -> np.ndarray:
        frame = resize(rgb2gray(screen), self._size, self._size)
        self._frames.extend([frame] * ((self._frames.maxlen or 1) if anew else 1))
        return np.stack(self._frames, axis=2)


def preprocessing_in(adapter: Adapter) -> Preprocessed | None:
    """Return the layer that preprocesses a game, if an adapter has one."""
    while isinstance(adapter, AdapterWrapper):
        if isinstance(adapter, Preprocessed):
            return adapter
        adapter = adapter.inner
    return None
