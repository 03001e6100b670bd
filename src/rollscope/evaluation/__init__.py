"""Scoring policies on fixed seeds, alone or paired with baselines.

- `evaluator.py` runs one evaluation. `dispatcher.py` shares its episodes among the workers.
- `suite_summary.py`, `comparison.py` and `intervals.py` turn those episodes into `eval/` keys.
- `saved_run.py`, `replay.py` and `env_check/` are behind the commands `evaluate`, `replay` and `check`.
"""
