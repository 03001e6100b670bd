"""RLlib's env classes, the old `gym`, and making a config's envs."""
