"""Workers: each owns some envs and plays them, in this process, in a local process or on Ray. They know no algorithm.

The trainer holds a `WorkerGroup` (`group.py`), and calls the methods of `Worker` (`worker.py`) through it. Each call
carries the weights and callback attributes that have changed since that worker's last (`messages.py`).

- `backends/`: where a worker runs.
- `shares.py`: which envs, steps and videos are each worker's.
- `sampling_position.py`: what new workers need to go on as the old ones would have.
- `callback_sync/`: keeps the workers' copies of the callbacks up to date.
- `extension.py`: how a front, such as RLlib's, takes part in a worker.
- `evaluation_envs.py`, `evaluation_mapper.py`, `probing.py`, `paired_episodes.py`: a worker's share of an evaluation.
"""
