"""What a run keeps on disk: its settings, logs and checkpoints.

`layout` names the files. `run_folder` writes a run, and `run_reader` reads one back. `checkpoints` writes and reads
one checkpoint, `ranking` decides which are kept, and `finding` leads from a user's path to one of them.
"""
