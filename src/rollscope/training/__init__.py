"""The trainer: what happens in an iteration, what is saved, and when a run ends.

Read `run.py` first. `TrainingRun.train` is one iteration from top to bottom, and the rest serves it:

- `trainer.py`: `Trainer`, the public face of a `TrainingRun`.
- `state.py`: the parts that a checkpoint saves: policies, workers, callbacks, `counters.py` and `patience.py`.
- `iteration.py`: sampling, learning and summarising. `learning.py` has the order of one policy's update.
- `evaluating.py`: evaluations and their videos, with the hooks around them.
- `hooks.py`: calls the callbacks' trainer-side hooks.
- `result_writer.py`: where each result goes. `saving.py`: when a checkpoint is written.
- `starting.py`: the settings for a resume or for `init_from`. `refusals.py`: runs that cannot fit or cannot learn.
- `signals.py`, `watched_keys.py`, `stopwatch.py`, `threads.py`: Ctrl-C, misspelt metrics, timing, and thread limits.

To add a result key, write it where its kind is made. Every log and logger then gets it.

- Lifetime counts, such as `env_steps`: `Counters.result_keys`.
- `train/` and `eval/` keys about episodes: `summarize` in `metrics/summary.py`.
- A further statistic of every metric, such as a median: `statistics` in `metrics/collector.py`. Also add it to
  `METRIC_STATS` in `config/direction.py`, so that ranking knows its direction and the report groups it.
- `learn/<policy>/` keys: the stats that the algorithm's `Learner.update` returns.
- `time/` keys: `Stopwatch.result_keys`, or a new `Stopwatch.phase` block.
- Any other key of an iteration: `IterationPhases.summarize`.
"""
