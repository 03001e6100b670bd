"""What each result key holds, for the reference. A test holds this list against the keys of real runs.

In a key, `<name>` stands for any name, `*` for the six statistics of a metric, and `{a,b}` for each of a and b.
"""

STATISTICS = ("mean", "min", "max", "std", "sum", "count")

KEYS = {
    "Counts": {
        "{iteration,env_steps,agent_steps,episodes}": "Counts of training, over the run's whole life",
        "{restarts,broken_episodes}": "Envs and workers that were rebuilt, and their episodes, if restarts are allowed",
        "eval_env_steps": "Every step that the run's evaluations have taken",
        "imitate_env_steps": "The steps that `imitate.source` played to be cloned",
        "stop/since_best": "Values of `stop.metric` since its best, with `stop.patience`",
    },
    "Training episodes": {
        "train/{return,length}/*": "The episodes that ended in this iteration. A return is the sum over agents.",
        "train/return/recent": "The mean of the last 100 episodes: the only smoothed key",
        "train/policy/<policy>/return/*": "With many agents: one value for each agent's life",
        "train/agent/<agent>/return/*": "For the first `metrics.max_agents` agents. The rest share `(others)`.",
        "train/<metric>/*": "A [metric of your own](../metrics.md)",
        "train/<metric>/dropped": "Its values that were NaN or infinite",
    },
    "Evaluation": {
        "eval/{return,length}/*": "As under `train/`, in iterations that [evaluate](../evaluation.md)",
        "eval/{policy,agent}/<name>/return/*": "As under `train/`",
        "eval/<metric>/*": "As under `train/`. A suite has all keys of this table under `eval/<suite>/`.",
        "eval/<metric>/dropped": "As under `train/`",
        "eval/{cut_off,dropped}": "Episodes that reached `evaluation.max_steps`, and those whose env failed twice",
        "eval/vs/<baseline>/paired": "1 if the baseline played the same episodes",
        "eval/vs/<baseline>/<metric>/{mean,trained_mean,count}": "The baseline's mean, the policy's, and the pairs",
        "eval/vs/<baseline>/<metric>/{diff,ci_low,ci_high}": "Trained minus baseline, and its 95% interval",
        "eval/vs/<baseline>/<metric>/win_rate": "The share of episodes in which the policy did better",
        "eval/vs/<baseline>/<metric>/direction": "1 if higher is better, -1 if lower is, and 0 if that is not known",
    },
    "Games": {
        "eval/match/<opponent>/{wins,draws,losses,games,dropped}": "Counts of a [match](../games.md#matches)",
        "eval/match/<opponent>/{score,ci_low,ci_high}": "From 0 to 1, where a draw counts half, and its 95% interval",
        "eval/match/<opponent>/seat/<n>/score": "The score in each seat",
        "eval/match/<opponent>/{return,opponent_return}": "The mean return of either side",
        "eval/match/<opponent>/metrics/<metric>": "The mean of a metric of your own",
        "eval/match/<opponent>/repeated": "1 if every seed gave the same games",
        "self_play/{rating,pool}": "The learner's rating against its past copies, and how many there are",
    },
    "Learning": {
        "learn/<policy>/{lr,grad_norm}": "The learning rate, and the gradient's norm before it is clipped",
        "learn/<policy>/entropy": "How undecided the policy is, with PPO and SAC",
        "learn/<policy>/reward_scale": "What rewards are divided by for learning",
        "learn/<policy>/auxiliary_loss": "That of [your own module](../models.md#your-own-module)",
        "learn/<policy>/{anchor,anchor_kl}": "With `imitate`: the pull towards the clone, and the distance from it",
    },
    "PPO": {
        "learn/<policy>/{policy_loss,value_loss}": "Means over the last epoch",
        "learn/<policy>/{kl,clip_fraction}": "How far the policy has moved, and the share of rows that were clipped",
        "learn/<policy>/explained_variance": "How well the value foretells returns. 1 is perfect, and 0 is no use.",
        "learn/<policy>/{rows,epochs}": "The agent steps in the batch, and the passes over them",
        "learn/<policy>/{clip,entropy_weight,kl_penalty}": "The present values of these settings",
        "learn/<policy>/{action_std,actions_at_bounds}": "Box actions' mean deviation, and the share that were clipped",
        "learn/<policy>/{update_kl,update_kept,lr_factor}": "The [guard](../models.md#keeping-what-was-learnt) on KL",
        "learn/<policy>/{idle_batches,outlying_rewards}": "The other two guards",
    },
    "SAC and DQN": {
        "learn/<policy>/{updates,buffer_rows}": "The updates made, and the rows in the replay buffer",
        "learn/<policy>/q": "The mean Q-value, in the env's reward units. SAC's has the entropy bonus.",
        "learn/<policy>/{td_error,q_loss}": "Its mean distance from the targets, and the loss",
        "learn/<policy>/{temperature,epsilon}": "How much SAC and DQN explore",
    },
    "Time": {
        "time/{sample,learn,evaluate,video,iteration}_s": "Seconds in this iteration",
        "time/total_s": "Seconds over the run's whole life",
        "time/env_steps_per_s": "The speed of this iteration",
    },
}
