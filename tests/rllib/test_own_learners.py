"""A program's own Learner, schedulers of the learning rate, and `foreach_learner`."""

import functools

import pytest
import torch
from rllib.kit import Choice, small, train
from rllib.own_modules import Copy
from toys import same_weights

from rollscope.rllib import NotSupportedError, PPOTorchLearner


class AgainstOne(PPOTorchLearner):
    def compute_loss_for_module(self, *, module_id, config, batch, fwd_out):
        loss = super().compute_loss_for_module(module_id=module_id, config=config, batch=batch, fwd_out=fwd_out)
        chance = fwd_out["action_dist_inputs"].softmax(-1)[:, 1].mean()
        self.metrics.log_value((module_id, "chance"), chance, window=1)
        return loss + config.learner_config_dict["weight"] * chance


class ValueOnly(PPOTorchLearner):
    def configure_optimizers_for_module(self, module_id, config=None):
        parameters = self.get_parameters(self.module[module_id].vf)
        optimizer = torch.optim.SGD(parameters, lr=1)
        self.register_optimizer(module_id=module_id, optimizer=optimizer, params=parameters, lr_or_lr_schedule=0.1)


class Halving(PPOTorchLearner):
    def compute_loss_for_module(self, **arguments):
        return super().compute_loss_for_module(**arguments) / 2


def with_learner(learner_class, env=Choice, **settings):
    return small(env, new=True, batch=64).training(lr=0.05, num_epochs=4, learner_class=learner_class, **settings)


@pytest.mark.parametrize(("weight", "chance"), [(0, 1), (100, 0)])
def test_an_added_term_pulls_against_the_reward(weight, chance):
    _, results = train(with_learner(AgainstOne, learner_config_dict={"weight": weight}), 6)

    assert results[-1]["learners"]["default_policy"]["chance"] == pytest.approx(chance, abs=0.1)


def test_only_the_parameters_of_registered_optimisers_move():
    algorithm = with_learner(ValueOnly).build()
    before = algorithm.get_module().get_state()

    algorithm.train()

    after = algorithm.get_module().get_state()
    algorithm.stop()
    assert {name.partition(".")[0] for name in before if (before[name] != after[name]).any()} == {"vf"}


def test_a_loss_that_scales_ppos_own_is_refused():
    with pytest.raises(NotSupportedError, match="scales or replaces"):
        train(with_learner(Halving))


def test_torch_schedulers_move_the_rate_and_go_on_after_a_restore(tmp_path):
    halve = functools.partial(torch.optim.lr_scheduler.ExponentialLR, gamma=0.5)
    config = small(Copy, new=True).training(lr=0.08).experimental(_torch_lr_scheduler_classes=[halve])
    first = config.build()
    rates = [first.train()["learners"]["default_policy"]["default_optimizer_learning_rate"] for _ in range(2)]
    first.save_to_path(tmp_path / "saved")
    first.stop()

    second = config.build()
    second.restore_from_path(tmp_path / "saved")
    rates.append(second.train()["learners"]["default_policy"]["default_optimizer_learning_rate"])
    second.stop()

    assert rates == pytest.approx([0.04, 0.02, 0.01])


def test_foreach_learner_reaches_the_optimiser_and_the_weights():
    def stop_learning(learner):
        for group in learner.get_optimizer().param_groups:
            group["betas"] = tuple(beta.item() for beta in group["betas"])
            group["lr"] = 1e-30
        return learner.module["default_policy"].get_state()

    algorithm = small(Copy, new=True).build()
    algorithm.train()

    [answer] = algorithm.learner_group.foreach_learner(stop_learning)
    algorithm.train()

    assert same_weights(answer.get(), algorithm.get_module().get_state())
    algorithm.stop()
