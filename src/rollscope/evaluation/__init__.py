"""Scoring policies on fixed seeds, alone or paired with baselines."""
