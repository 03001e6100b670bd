"""Where results go besides the run folder's JSON logs.

- `base`: `Logger`, the class to subclass for a new destination. Start there.
- `background`: the thread on which each `Logger` runs.
- `wandb`: the Weights & Biases logger, which is a full example of one.
- `tensorboard`: the event files that every run writes.
- `terminal`, `live_view` and `text`: the progress that people watch.

A user passes an instance in `Config.loggers`, and nothing needs to list it. To ship a logger with rollscope, add it to
`_MODULE_OF` and to the imports above that in `rollscope/__init__.py`, and to `_SHORT_NAMES` in `config/plugins.py`.

The trainer builds the loggers that `Config.loggers` names. `ResultWriter`, in `training/result_writer.py`, then starts
them, hands them each result and closes them. It also makes and calls the TensorBoard writer and the progress display,
which are no `Logger`s: every run has them, and they run on the trainer's own thread.
"""
