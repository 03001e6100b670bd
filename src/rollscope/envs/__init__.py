"""Envs of every kind, behind one contract.

An env reaches the loop through three parts:

1. `factory` makes a copy of the user's env, inside its preset and wrappers.
2. An *adapter* (`adapters/`) drives that one env, and turns its answers into steps that look alike for every kind.
3. A *pool* (`pools/`) runs several adapters, in this process or in others. The loop talks to the pool.

To add a kind of env:

1. Write a subclass of `Adapter` in a new module of `adapters/`. `adapters/base.py` states the contract, and has an
   example.
2. Teach `adapters/detect.py` to recognise the env, in `_adapter_class`. An env class inside rollscope can instead
   define `__rollscope_adapter__`, which returns its adapter, as Unity scenes do. Such an env takes no `wrappers`.
3. Test it in `tests/envs/`, and add it to the table of kinds in `docs/envs.md`.

The pools, the loop and the hooks need no change. To give such envs a short name, like "unity:PATH", add a scheme to
`factory.SCHEMES`.

The other modules support these:

- Making an env: `registry`, `arguments`, `argument_copies`, `wrappers`, `running_statistics`, `stored_code`.
- Particular libraries: `atari`, `envpool_tasks`, `numpy_compat`.
- Rendering: `rendering`, `headless`, `mujoco_contexts`.
- Envs that hang: `timeouts`, `stalls`.
- Looking inside users' code: `wrapper_chain`, `signatures`.
"""
