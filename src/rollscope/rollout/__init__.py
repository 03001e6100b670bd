"""The one loop that plays envs. It knows no algorithm and no kind of env.

Workers see it as a `Sampler` (`sampler.py`). Start with `loop.py`, which runs rounds of these steps:

1. Each policy chooses actions for all its waiting agents at once (`buffer.py`), and they are sent to the envs.
2. The envs' answers become rows (`linker.py`), on the record of each life (`life.py`) and env (`running_env.py`).
3. Hooks run (`hook_calls.py`), and finished episodes are recorded (`episode_records.py`, `action_log.py`).

When the batch has its steps, each policy's buffer is flushed into a `Batch`. A failed env is rebuilt by `recovery.py`.
"""
