"""The optimisers that a program's Learner has registered for one module, as the core's `Optimizer`."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from rollscope.learners.schedules import scheduled
from rollscope.networks.base import Arrays
from rollscope.networks.torch.tensors import to_numpy
from rollscope.rllib.algorithm.learners import Registered

# Among an optimiser's arrays: how often its schedulers have stepped.
_SCHEDULER_STEPS = "scheduler_steps"


class OwnOptimizers:
    """Each follows its own learning rate, and its gradient is clipped by itself, as in RLlib."""

    def __init__(self, registered: Mapping[str, Registered], schedulers_for: Callable[[str], Sequence[Any]]) -> None:
        """`schedulers_for` gives, for an optimiser's name, the classes of its torch schedulers."""
        self._registered = registered
        self._schedulers_for = schedulers_for
        self._first_rates = {name: _rates(entry) for name, entry in registered.items()}
        self._restart_schedulers()

    def _restart_schedulers(self) -> None:
        self._scheduler_steps = 0
        self._schedulers = []
        for name, entry in self._registered.items():
            classes = self._schedulers_for(name)
            if classes:
                for group, rate in zip(entry.optimizer.param_groups, self._first_rates[name], strict=True):
                    group["lr"] = rate
            self._schedulers += [make(entry.optimizer) for make in classes]

    def step(self, lr: float, max_norm: float | None, eps: float) -> float:
        norms = []
        for entry in self._registered.values():
            norms.append(float(torch.nn.utils.clip_grad_norm_(entry.parameters, max_norm or math.inf)))
            entry.optimizer.step()
        return math.hypot(*norms)

    def rates(self) -> dict[str, float]:
        """Return each optimiser's learning rate, by its name."""
        return {name: _rates(entry)[0] for name, entry in self._registered.items()}

    def after_update(self, env_steps: int) -> None:
        """Move the schedules on."""
        for entry in self._registered.values():
            if isinstance(entry.rate, list | tuple):
                entry.set_rate(scheduled(tuple(map(tuple, entry.rate)), env_steps))
        self._step_schedulers()

    def _step_schedulers(self) -> None:
        self._scheduler_steps += 1
        for scheduler in self._schedulers:
            scheduler.step()

    def state(self) -> Arrays:
        state = {_SCHEDULER_STEPS: np.array(self._scheduler_steps)}
        for place, entry in enumerate(self._registered.values()):
            for index, moments in entry.optimizer.state_dict()["state"].items():
                for name, moment in moments.items():
                    if moment is not None:
                        state[f"{place}.{index}.{name}"] = to_numpy(torch.as_tensor(moment)).copy()
        return state

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        if _SCHEDULER_STEPS not in state:
            # It was saved under the core's own Adam, whose moments may be of other parameters.
            return
        for place, entry in enumerate(self._registered.values()):
            moments_by_index: dict[int, dict[str, torch.Tensor]] = {}
            for key, array in state.items():
                if key.startswith(f"{place}."):
                    _, index, name = key.split(".", 2)
                    moments_by_index.setdefault(int(index), {})[name] = torch.tensor(array)
            entry.optimizer.load_state_dict({**entry.optimizer.state_dict(), "state": moments_by_index})
        if int(state[_SCHEDULER_STEPS]) != self._scheduler_steps:
            self._restart_schedulers()
            with warnings.catch_warnings(action="ignore"):
                for _ in range(int(state[_SCHEDULER_STEPS])):
                    self._step_schedulers()


def _rates(entry: Registered) -> list[float]:
    return [float(group["lr"]) for group in entry.optimizer.param_groups]
