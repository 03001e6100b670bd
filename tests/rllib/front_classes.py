"""Programs whose configs name the front's own classes. They wrote the checkpoints in `fixtures/front_classes/`."""

import json
from pathlib import Path

from rllib.format_1 import outputs, own_policy
from rllib.kit import Pair, Steps, small

from rollscope import rllib


def old_stack():
    model = {"custom_model": rllib.FullyConnectedNetwork, "fcnet_hiddens": [2]}
    policies = {"a": rllib.PolicySpec(config={"model": model}), "b": rllib.PolicySpec(rllib.RandomPolicy)}
    config = small(Pair, callbacks=rllib.DefaultCallbacks, new=False)
    return config.multi_agent(policies=policies, policy_mapping_fn=own_policy, policies_to_train=["a"])


def new_stack():
    specs = {"default_policy": rllib.RLModuleSpec(model_config={"fcnet_hiddens": [2]})}
    config = small(Steps, new=True)
    config.env_runners(env_to_module_connector=rllib.FlattenObservations)
    return config.rl_module(rl_module_spec=rllib.MultiRLModuleSpec(rl_module_specs=specs))


CONFIGS = {"old_stack": old_stack, "new_stack": new_stack}


def learned_outputs(algorithm):
    """Return what `outputs` does, without the random policy."""
    return {policy: values for policy, values in outputs(algorithm).items() if policy != "b"}


def write_checkpoints():
    """Write a checkpoint of each program into the working folder, and `outputs.json` with what its policy does."""
    expected = {}
    for name, make_config in CONFIGS.items():
        algorithm = make_config().build()
        algorithm.train()
        algorithm.save_to_path(name)
        expected[name] = learned_outputs(algorithm)
        algorithm.stop()
    Path("outputs.json").write_text(json.dumps(expected, indent=1))
