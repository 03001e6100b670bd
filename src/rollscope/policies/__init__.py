"""Policies choose actions, and a mapper says which policy acts for which agent."""
