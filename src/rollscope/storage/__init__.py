"""What a run keeps on disk: its settings, logs and checkpoints."""
