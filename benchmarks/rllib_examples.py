"""RLlib's own examples, run unchanged from the installed Ray: python benchmarks/rllib_examples.py [NAME...]"""

import argparse
import importlib.util
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from peers import environment

ONCE = "--no-tune --stop-iters 1 --num-env-runners 0"
# It has no flag that shortens it, so it is ended after its first iteration.
ENDLESS = None
EXAMPLES = {
    "_old_api_stack/centralized_critic": "--stop-iters 1",
    "_old_api_stack/parametric_actions_cartpole": "--stop-iters 1",
    "algorithms/vpg_custom_algorithm": ONCE,
    "connectors/flatten_observations_dict_space": ONCE,
    "connectors/frame_stacking": ONCE,
    "connectors/mean_std_filtering": ONCE,
    "connectors/multi_agent_observation_preprocessor": ONCE,
    "connectors/prev_actions_prev_rewards": ONCE,
    "connectors/single_agent_observation_preprocessor": ONCE,
    "envs/agents_act_in_sequence": ONCE,
    "envs/agents_act_simultaneously": ONCE,
    "envs/async_gym_env_vectorization": f"{ONCE} --num-envs-per-env-runner 2",
    "envs/custom_env_render_method": ONCE,
    "envs/custom_gym_env": "--stop-iters 1 --num-env-runners 1",
    "envs/env_rendering_and_recording": f"{ONCE} --env CartPole-v1",
    "envs/env_w_protobuf_observations": ONCE,
    "learners/ppo_with_custom_loss_fn": ONCE,
    "learners/ppo_with_torch_lr_schedulers": ONCE,
    "learners/separate_vf_lr_and_optimizer": ONCE,
    "multi_agent/custom_heuristic_policy": f"{ONCE} --num-agents 2",
    "multi_agent/different_spaces_for_agents": ONCE,
    "multi_agent/multi_agent_cartpole": f"{ONCE} --num-agents 2",
    "multi_agent/multi_agent_pendulum": f"{ONCE} --num-agents 2",
    "multi_agent/rock_paper_scissors_heuristic_vs_learned": f"{ONCE} --num-agents 2",
    "multi_agent/rock_paper_scissors_learned_vs_learned": f"{ONCE} --num-agents 2",
    "multi_agent/self_play_with_open_spiel": ONCE,
    "multi_agent/shared_encoder_cartpole": f"{ONCE} --num-agents 2",
    "multi_agent/two_step_game_with_grouped_agents": f"{ONCE} --num-agents 2",
    "ray_tune/custom_experiment": ENDLESS,
    "ray_tune/custom_logger": ENDLESS,
    "ray_tune/custom_progress_reporter": ENDLESS,
    "rl_modules/action_masking_rl_module": ONCE,
    "rl_modules/custom_lstm_rl_module": ONCE,
    "rl_modules/migrate_modelv2_to_new_api_stack_by_config": "",
    "rl_modules/pretraining_single_agent_training_multi_agent": (
        "--stop-iters 1 --num-env-runners 0 --num-agents 2 --stop-reward-pretraining 1"
    ),
}
SECONDS_FOR_ONE = 600
REFUSAL = "rollscope does not support"


def has_trained(home):
    return any(file.stat().st_size for file in home.rglob("metrics.jsonl"))


def end_with_children(process):
    for member in [*psutil.Process(process.pid).children(recursive=True), process]:
        try:
            member.kill()
        except psutil.NoSuchProcess:
            continue


def failure_of(script, flags, home):
    """Run an example, and return the cause if it has not finished an iteration."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    command = [sys.executable, "-m", "rollscope", "rllib", script, *(flags or "").split()]
    settings = environment() | {"HOME": str(home), "TMPDIR": str(home), "RAY_TMPDIR": str(home)}
    deadline = time.monotonic() + SECONDS_FOR_ONE
    with (home / "output").open("w") as output:
        process = subprocess.Popen(command, cwd=home, env=settings, stdout=output, stderr=subprocess.STDOUT)
        while process.poll() is None:
            is_done = flags is ENDLESS and has_trained(home)
            if is_done or time.monotonic() > deadline:
                end_with_children(process)
                return None if is_done else "It took too long."
            time.sleep(0.5)
    if process.returncode == 0 and has_trained(home):
        return None
    lines = (home / "output").read_text().strip().splitlines()
    refusals = [line[line.index(REFUSAL) :] for line in lines if REFUSAL in line]
    return (refusals or lines or ["It ended without training."])[-1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="run only the examples whose path holds one of these")
    wanted = parser.parse_args().names or [""]
    folder = Path(importlib.util.find_spec("ray").origin).parent / "rllib" / "examples"
    chosen = {name: flags for name, flags in EXAMPLES.items() if any(part in name for part in wanted)}
    passed = 0
    for name, flags in chosen.items():
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            failure = failure_of(folder / f"{name}.py", flags, Path(scratch))
        passed += failure is None
        print(f"{name}: {failure or 'trains'}", flush=True)
    print(f"{passed} of {len(chosen)} finish an iteration.")
