"""The whole-array sampler, which plays a vector env with no Python work for each copy and step.

It gives what the general loop gives for the same env, and a test holds the two equal.

- `loop`: the steps of the vector env.
- `choice`: when it can stand in for the general loop.
- `rows`: observations and actions, and the transitions that link them.
- `episodes`: each copy's episode, and the records of those that end.
- `info_log`, `masks`: what is read from the infos.
- `noise`: every copy's random numbers.
"""
