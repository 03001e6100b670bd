"""Is this setting better? `rollscope sweep` trains each setting on several seeds, and `compare` judges any runs.

- `sweeping`: `rs.sweep`. `variations` reads what is varied, `search` samples ranges, and `folder` keeps the record.
- `comparing`: `rs.compare`. `scoring` scores one run, `statistics` has the maths, and `comparison` is the answer.
- `jobs`: what a process does for either. `scheduler` runs those side by side, in `processes` here or on Ray.
"""
