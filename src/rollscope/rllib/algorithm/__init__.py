"""`Algorithm`: training, results and checkpoints."""
