"""Search native settings with Ray Tune: python examples/tune_native.py [ENV_STEPS]"""

import sys
from pathlib import Path

from ray import tune

import rollscope as rs


class ReportToTune(rs.Callback):
    def on_train_result(self, result):
        tune.report({key: value for key, value in result.items() if isinstance(value, int | float)})


def trial(settings):
    run_dir = Path(settings.pop("runs"), tune.get_context().get_trial_name())
    with rs.Trainer(rs.Config(**settings, run_dir=run_dir, callbacks=[ReportToTune()], progress=False)) as trainer:
        trainer.fit()


if __name__ == "__main__":
    runs = Path("runs").resolve()
    search = {
        "env": "CartPole-v1",
        "runs": str(runs),
        "ppo": {"lr": tune.grid_search([1e-5, 1e-3])},
        "stop": {"env_steps": int(sys.argv[1]) if sys.argv[1:] else 40_000},
    }
    results = tune.Tuner(trial, param_space=search, run_config=tune.RunConfig(storage_path=str(runs), verbose=0)).fit()
    best = results.get_best_result("train/return/recent", "max")
    rate, score = best.config["ppo"]["lr"], best.metrics["train/return/recent"]
    print(f"The best learning rate is {rate}, for a return of {score:.0f}.")
