"""Batches, episodes and metrics as RLlib programs see them, and the errors for what is not supported."""
