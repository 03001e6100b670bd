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

NOOP = 0
# Games that wait for the player begin after these two actions.
OPENING = (1, 2)
MOST_NOOPS = 30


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
    space = getattr(env, "observation_space", None)
    shape: tuple[int, ...] = getattr(space, "shape", None) or ()
    is_colour_screen = len(shape) == 3 and shape[2] == 3
    if not is_colour_screen:
        return None
    inner = unwrapped(env)
    return inner if hasattr(inner, "ale") else None


class Game(NamedTuple):
    """A whole game's score, and its length in the env's own steps."""

    score: float
    steps: int


class _Answer(NamedTuple):
    """What the game gives back for an action."""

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
        self._stack_size = settings.stacked_frames
        self._repeat = repeat
        self._ends_with_life = ends_with_life
        self._opening = OPENING if "FIRE" in self._emulator.get_action_meanings() else ()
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
        obs = self._stacked(answer.screen, anew=True)
        event = (SOLE_AGENT, obs, 0.0, answer.info, RUNNING)
        return (event,), RUNNING, None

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
        event = (SOLE_AGENT, obs, answer.reward, answer.info, answer.end)
        return (event,), answer.end, None

    def _new_game(self, seed: int | None) -> _Answer:
        self.inner.reset(seed)
        self.game = Game(0.0, 0)
        noops = self._emulator.np_random.integers(1, MOST_NOOPS + 1)
        for _ in range(noops):
            answer = self._advance(NOOP)
        return self._start_play(answer)

    def _next_life(self) -> _Answer:
        return self._start_play(self._act(NOOP))

    def _start_play(self, answer: _Answer) -> _Answer:
        """Take the actions that start play, if the game waits for them."""
        for action in self._opening:
            if not answer.end:
                answer = self._act(action)
        self._lives = self._emulator.ale.lives()
        return answer

    def _act(self, action: Any) -> _Answer:
        """Repeat an action. Some sprites are drawn only on every other frame, so the last two frames are merged."""
        answers = [self._advance(action)]
        while len(answers) < self._repeat and not answers[-1].end:
            answers.append(self._advance(action))
        screen = np.max([answer.screen for answer in answers[-2:]], axis=0)
        reward = sum(answer.reward for answer in answers)
        return answers[-1]._replace(screen=screen, reward=reward)

    def _advance(self, action: Any) -> _Answer:
        """Take one step of the env itself."""
        (event,), _, _ = self.inner.step({SOLE_AGENT: action})
        _, screen, reward, info, end = event
        self.game = Game(self.game.score + float(reward), self.game.steps + 1)
        return _Answer(screen, float(reward), info, end)

    def _stacked(self, screen: np.ndarray, *, anew: bool) -> np.ndarray:
        """Add a screen to the stack of frames, or with `anew` fill the stack with it, and return the stack."""
        frame = resize(rgb2gray(screen), self._size, self._size)
        copies = self._stack_size if anew else 1
        self._frames.extend([frame] * copies)
        return np.stack(self._frames, axis=2)


def preprocessing_in(adapter: Adapter) -> Preprocessed | None:
    """Return the layer that preprocesses a game, if an adapter has one."""
    while isinstance(adapter, AdapterWrapper):
        if isinstance(adapter, Preprocessed):
            return adapter
        adapter = adapter.inner
    return None
