"""Callbacks and helpers that several of the storage tests share."""

from toys import Counter, config, vector

import rollscope as rs


class PeakAtFour(rs.Callback):
    """Adds the result key `score`, which is highest in iteration 4."""

    def on_train_result(self, result):
        result["score"] = -abs(result["iteration"] - 4)


def best_at_four(**settings):
    """Return the config of a run that keeps its best checkpoint, which is that of iteration 4, and its latest."""
    return config(Counter, PeakAtFour(), checkpoint={"best_by": "score", "keep": 1}, **settings)


def train_for(trainer, iterations):
    """Train some iterations, and return the last result."""
    results = [trainer.train() for _ in range(iterations)]
    return results[-1]


def force_action(trainer, action, policy=None):
    """Set a policy's weights so that it always picks `action`, which is 0 or 1."""
    bias = vector(-9, 9) if action == 1 else vector(9, -9)
    trainer.set_weights(policy, {"policy_head.bias": bias})


def run_that_always_picks(action, run_dir):
    """Make a run whose policy always picks one action, and return its folder."""
    with rs.Trainer(config(Counter, run_dir=run_dir)) as trainer:
        force_action(trainer, action)
    return run_dir


def callback_with(hook_name, function):
    """Return a callback class whose one hook is `function`."""
    return type("OneHook", (rs.Callback,), {hook_name: function})


def always_zero(obs):
    return 0
