"""Policies, RLModules and ModelV2 networks."""
