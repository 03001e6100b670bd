"""RLlib's connectors: those that change observations, and the pipelines that programs run themselves."""
