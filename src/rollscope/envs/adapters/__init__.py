"""Adapters: each drives one kind of env behind the contract in `base`."""
