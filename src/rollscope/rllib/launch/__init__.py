"""Running an unchanged RLlib program: its import paths, and patches to Ray."""
