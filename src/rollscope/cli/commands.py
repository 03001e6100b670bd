"""What `--help` says of each command. This imports nothing of the engine, so that it answers at once."""

from typing import NamedTuple


class Command(NamedTuple):
    """One command. Settings are given by dotted name, and a section's name stands for all that it holds."""

    summary: str
    examples: tuple[str, ...]
    common: tuple[str, ...] = ()
    """The settings that are listed first."""
    settings: tuple[str, ...] = ()
    """The others that it uses."""
    ignored: tuple[str, ...] = ()
    """Exceptions to `settings`."""
    trains: bool = False
    """Whether it uses settings that only training does."""


EVERY_SETTING = ("",)
_ENV = ("env", "env_config", "preset", "wrappers", "agent_groups")
_PLAYERS = ("seed", "callbacks", "device", "trust_code", "policies", "policy_for", "teams")
_OWN_MODULE = ("model.module", "model.module_config")
_SCORING = (*_ENV, *_PLAYERS, *_OWN_MODULE, "rollout", "metrics", "evaluation")
_VIDEO_FILE = ("video.scale", "video.fps", "video.format")
_NEW_RUN = ("run_dir", "stop.env_steps", "algorithm", "env_config", "seed", "rollout.workers")
_WATCHING = ("evaluation.every", "evaluation.baselines", "video.every", "metrics.info_keys", "callbacks")

COMMANDS = {
    "train": Command(
        "Train on an env.",
        ("CartPole-v1 --watch", "my_env.py:MyEnv --env-config.wind 3 --stop.env-steps 500000 --video.every 20"),
        common=(*_NEW_RUN, *_WATCHING),
        settings=EVERY_SETTING,
        ignored=("env",),
        trains=True,
    ),
    "resume": Command(
        "Go on from a run's latest checkpoint.",
        ("runs/mine --stop.env-steps 1000000", "runs/mine/checkpoints/000010 --ppo.lr 1e-4"),
        common=("stop.env_steps", "rollout.workers", "env_config", *_WATCHING),
        settings=(*EVERY_SETTING, *_OWN_MODULE, "model.sequence_length", "model.train_mode", "model.precision"),
        ignored=("run_dir", "init_from", "model", "algorithm"),
        trains=True,
    ),
    "watch": Command("Serve a live page about runs, with the episode inspector.", ("runs/mine", "runs --port 8000")),
    "evaluate": Command(
        "Score a policy, alone or paired with baselines.",
        ("runs/mine --episodes 100", "runs/mine --against random --against rules.py:by_hand --video"),
        common=("env_config", "seed", "evaluation.sample", "rollout.workers"),
        settings=(*_SCORING, *_VIDEO_FILE, "video.episodes"),
        ignored=("evaluation.function",),
    ),
    "sweep": Command(
        "Train several settings on several seeds, and say which is best.",
        (
            "CartPole-v1 --vary ppo.lr=1e-5,1e-3 --stop.env-steps 20000 --run-dir runs/lr",
            "CartPole-v1 --vary ppo.lr=1e-5:1e-2:log --trials 20 --run-dir runs/search",
        ),
        common=_NEW_RUN,
        settings=EVERY_SETTING,
        ignored=("env", "checkpoint.at_end"),
        trains=True,
    ),
    "compare": Command(
        "Say which of some runs' settings is best, over their seeds.",
        ("runs/lr", "runs/old-* runs/new-* --metric success --episodes 100"),
        common=("env_config", "seed", "evaluation.sample"),
        settings=_SCORING,
        ignored=("evaluation.function", "evaluation.episodes", "evaluation.seed"),
    ),
    "match": Command(
        "Play a game against opponents, for scores and ratings.",
        ("runs/new runs/old random players.py:minimax --episodes 200",),
        common=("evaluation.opening_moves", "evaluation.sample", "evaluation.seats", "seed"),
        settings=(*_SCORING, *_VIDEO_FILE, "evaluation.seed", "evaluation.max_steps", "evaluation.env_config"),
        ignored=("evaluation",),
    ),
    "replay": Command(
        "Render a past episode to a video, or to a page that shows each step.",
        ("runs/mine best", "runs/mine worst --iteration latest --html --against random"),
        settings=("env", "env_config", "wrappers", *_VIDEO_FILE),
    ),
    "report": Command(
        "Write one offline HTML page about one or more runs.", ("runs/mine", "runs/lr --output comparison.html")
    ),
    "export": Command(
        "Write a run's policy as ONNX, or its logs as CSV.",
        ("runs/mine onnx", "runs/game onnx --unity", "runs/mine episodes --output episodes.csv"),
    ),
    "check": Command(
        "Say what is wrong with an env before training on it.",
        ("my_env.py:MyEnv --env-config.wind 3",),
        common=("env_config", "wrappers"),
        settings=(
            "preset",
            "agent_groups",
            "algorithm",
            "model.inputs",
            "rollout.max_episode_steps",
            "rollout.timeout_s",
        ),
        trains=True,
    ),
    "diagnose": Command(
        "Say why a run does not learn, and what to try.",
        ("runs/mine", "runs/mine --budget 0"),
        common=("env_config", "seed"),
        settings=(
            *_ENV,
            *_PLAYERS,
            *_OWN_MODULE,
            *("rollout.max_episode_steps", "rollout.timeout_s"),
            *("evaluation.env_config", "evaluation.sample", "evaluation.max_steps", "evaluation.envs"),
        ),
    ),
    "rllib": Command("Run an RLlib program, unchanged, on rollscope.", ("train.py --your-flag 3", "--check train.py")),
}
