"""The new stack's `Learner` and `LearnerGroup`, as views of the core's learners."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from rollscope.rllib.config.algorithm_config import AlgorithmConfig, refuse_change
from rollscope.rllib.data.constants import DEFAULT_POLICY_ID
from rollscope.rllib.data.metrics_logger import MetricsLogger
from rollscope.rllib.data.unsupported import Partial, refuse
from rollscope.rllib.models.policy_modules import MultiRLModule
from rollscope.rllib.names import load

DEFAULT_OPTIMIZER = "default_optimizer"

# By the way forward: the methods that RLlib would call on a Learner, and the core's update does not.
UNCALLED_METHODS = {
    "Add your term to what super().compute_loss_for_module returns.": """
        _update _update_module_kl_coeff _uncompiled_update _make_module additional_update additional_update_for_module
        compute_loss compute_losses rl_module_required_apis update update_from_batch update_from_episodes
        """,
    "Set grad_clip, or register an optimiser whose step does that.": """
        apply_gradients compute_gradients postprocess_gradients postprocess_gradients_for_module
        """,
    "Override configure_optimizers_for_module.": "configure_optimizers",
    "Keep that state in the module.": "get_state set_state",
}


class Learner(Partial):
    """Subclass it to add a term to PPO's loss, or to choose the optimisers."""

    _shown_as = "Learner"
    framework = "torch"

    def __init__(self, *, config: AlgorithmConfig, module_spec: Any = None, module: Any = None) -> None:
        self.config = config
        self.metrics = MetricsLogger()
        self._module: MultiRLModule = module
        self._device = "cpu"
        self.registered: dict[str, dict[str, Registered]] = {}
        """By module and then by name: the optimisers."""
        self.algorithms_loss: Any = None
        """What stands for PPO's own loss, during a gradient step."""

    @property
    def module(self) -> MultiRLModule:
        """Every module, by id."""
        return self._module

    def build(self) -> None:
        """Called once, when the modules exist."""

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Any, fwd_out: Any) -> Any:
        """Return PPO's loss, to which an override adds. Its value is zero here, and the core supplies its gradient."""
        return self.algorithms_loss

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        """Register one Adam for all of a module's parameters."""
        parameters = self.get_parameters(self.module[module_id])
        optimizer = load("torch.optim:Adam")(parameters)
        self.register_optimizer(
            module_id=module_id, optimizer=optimizer, params=parameters, lr_or_lr_schedule=config.lr
        )

    def register_optimizer(
        self,
        *,
        module_id: str,
        optimizer_name: str = DEFAULT_OPTIMIZER,
        optimizer: Any,
        params: Any,
        lr_or_lr_schedule: Any = None,
    ) -> None:
        """Have a torch optimiser step some of a module's parameters."""
        self.registered.setdefault(module_id, {})[optimizer_name] = Registered(optimizer, params, lr_or_lr_schedule)

    def get_parameters(self, module: Any) -> list[Any]:
        """Return the parameters of a module, or of a part of one."""
        return list(module.parameters())

    def get_optimizer(self, module_id: str = DEFAULT_POLICY_ID, optimizer_name: str = DEFAULT_OPTIMIZER) -> Any:
        """Return one of a module's optimisers."""
        return self.registered[module_id][optimizer_name].optimizer

    def get_optimizers_for_module(self, module_id: str = DEFAULT_POLICY_ID) -> list[tuple[str, Any]]:
        """Return a module's optimisers, each with its name."""
        return [(name, entry.optimizer) for name, entry in self.registered.get(module_id, {}).items()]

    @property
    def _named_optimizers(self) -> dict[str, Any]:
        return {
            f"{module_id}_{name}": optimizer
            for module_id in self.registered
            for name, optimizer in self.get_optimizers_for_module(module_id)
        }

    @property
    def _optimizer_parameters(self) -> dict[Any, list[Any]]:
        return {entry.optimizer: entry.parameters for own in self.registered.values() for entry in own.values()}

    def before_gradient_based_update(self, *, timesteps: Mapping[str, Any]) -> None:
        """Called before each update."""

    def after_gradient_based_update(self, *, timesteps: Mapping[str, Any]) -> None:
        """Called after each update."""


class PPOTorchLearner(Learner):
    """PPO's Learner."""


class Registered:
    """An optimiser with its parameters, and its learning rate or the schedule of that."""

    def __init__(self, optimizer: Any, parameters: Any, rate: Any) -> None:
        self.optimizer = optimizer
        self.parameters = list(parameters)
        self.rate = rate
        if rate is not None:
            self.set_rate(rate[0][1] if isinstance(rate, list | tuple) else rate)

    def set_rate(self, rate: float) -> None:
        """Set the learning rate of all its parameters."""
        for group in self.optimizer.param_groups:
            group["lr"] = rate


class CoreOptimizerView(Partial):
    """The core's own Adam, for programs that look at an optimiser's `param_groups`."""

    _shown_as = "the built-in optimiser"

    def __init__(self, policy: Any) -> None:
        self.param_groups = [_ParameterGroup(policy)]


class _ParameterGroup(Mapping[str, Any]):
    """A new `lr` is followed. The other entries can only be given the values that they have."""

    def __init__(self, policy: Any) -> None:
        self._policy = policy
        # Programs mend the betas of a restored optimiser with `item()`, which NumPy's numbers have too.
        self._fixed: dict[str, Any] = {"betas": (np.float64(0.9), np.float64(0.999)), "eps": 1e-8, "weight_decay": 0}

    def __getitem__(self, key: str) -> Any:
        return self._policy.cur_lr if key == "lr" else self._fixed[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "lr":
            self._policy.cur_lr = float(value)
        elif key not in ("foreach", "capturable", "fused") and not np.array_equal(self._fixed.get(key, ()), value):
            refuse(
                f"changing the optimiser's {key}", "Register your own, in a Learner's configure_optimizers_for_module."
            )

    def __iter__(self) -> Iterator[str]:
        return iter(["lr", *self._fixed])

    def __len__(self) -> int:
        return 1 + len(self._fixed)


class _Answer:
    """One Learner's entry in what `foreach_learner` returns."""

    ok = True

    def __init__(self, value: Any) -> None:
        self._value = value

    def get(self) -> Any:
        """Return what the function returned."""
        return self._value

    result_or_error = property(lambda self: self)


class _Answers(list[_Answer]):
    def ignore_errors(self) -> "_Answers":
        return self

    result_or_errors = property(lambda self: self)


class LearnerGroup:
    """The new stack's `learner_group`. It has one Learner, in the algorithm's process."""

    is_local = True
    is_remote = False

    def __init__(self, algorithm: Any, learner: Callable[[], Learner]) -> None:
        self._algorithm = algorithm
        self._get_learner = learner
        self.get_weights = algorithm.get_weights
        self.set_weights = algorithm.set_weights

    @property
    def _learner(self) -> Learner:
        return self._get_learner()

    def foreach_learner(self, func: Callable[..., Any], **kwargs: Any) -> _Answers:
        """Call a function on the Learner. Each entry of the result has `get()`."""
        for name in ("healthy_only", "remote_actor_ids", "timeout_seconds", "return_obj_refs", "mark_healthy"):
            kwargs.pop(name, None)
        learner = self._get_learner()
        before = learner.config.copy()
        answer = func(learner, **kwargs)
        for name, value in learner.config.items():
            if name != "policies_to_train" and repr(value) != repr(before.get(name)):
                refuse_change(f"learner.config.{name}")
        if learner.config.policies_to_train is not before.policies_to_train:
            self._algorithm.config["policies_to_train"] = learner.config.policies_to_train
        return _Answers([_Answer(answer)])

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return the weights, where the new stack keeps them."""
        return {"learner": {"rl_module": self.get_weights()}}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Take all or part of what `get_state` returned."""
        self.set_weights(state["learner"]["rl_module"])

    def __getattr__(self, name: str) -> NoReturn:
        refuse(f"learner_group.{name}", "It offers the weights and foreach_learner.")
