"""`AlgorithmConfig`: its keys, its stored form, and its translation to the core's config."""
