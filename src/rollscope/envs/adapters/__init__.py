"""Adapters: each drives one kind of env, behind the contract in `base`.

- `single_agent`: Gymnasium and the old gym.
- `multi_agent`: dict-style envs and PettingZoo's parallel interface.
- `reset_step`: what those two modules share.
- `aec`: PettingZoo's turn-based interface.
- `vector_copy`: one copy inside a Gymnasium vector env.
- `groups`: wraps another adapter, so that several agents act as one.
- `agent_spaces`: finding the agents and spaces of a multi-agent env.
- `detect`: picking the adapter for an env.

The docstring of `rollscope.envs` gives the steps for adding a kind.
"""
