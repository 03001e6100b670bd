"""Unity for RLlib programs: `Unity3DEnv`, and the parts of `mlagents_envs` that copies of it import."""
