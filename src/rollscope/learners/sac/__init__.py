"""Soft actor-critic (Haarnoja et al., 2018), with twin critics, a tuned temperature and n-step returns."""
