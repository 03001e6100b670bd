"""Looking inside one episode: what each agent saw and did at each step, and what a checkpoint makes of it.

`inspection.Inspection` is the entry point. It gives *courses*, as JSON for `report/assets/inspector.js`. A course is
one way that an episode went: as it really did, under a baseline, or after a "what if". It is recorded from a replay
(`recording.py`) or from the step log (`step_log.py`). `opinions.py` asks a policy about each observation.
"""
