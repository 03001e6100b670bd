"""Envs of every kind behind one contract: an adapter drives one env, and a pool runs several."""
