"""Starting a policy as a clone of a controller. `training/imitating.py` runs the steps in order.

*Demonstrations* are a `Batch` with one more column, `LABEL`: the action to be cloned in each row. They come from a
function that labels the rows of the usual loop, or from recorded steps (`step_logs.py`, `minari.py`). `cloning.py` fits
the policy to them. The policy's own learner then warms its value up on them, and is held by an `Anchor` for a while.
"""
