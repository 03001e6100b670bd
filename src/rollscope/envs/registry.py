"""Gymnasium's registry in other processes, where the script that filled it does not run."""

import contextlib
import pickle
from collections.abc import Sequence
from dataclasses import replace

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rollscope import transport
from rollscope.references import resolve


def self_contained(spec: EnvSpec) -> EnvSpec:
    """Return a spec that holds its class, if that is in the running script and so cannot be imported."""
    entry = spec.entry_point
    return replace(spec, entry_point=resolve(entry)) if str(entry).startswith("__main__:") else spec


def pack_registry() -> tuple[bytes, ...]:
    """Return every spec that can be pickled."""
    packed = []
    for spec in gymnasium.registry.values():
        with contextlib.suppress(Exception):
            packed.append(transport.dumps(self_contained(spec)))
    return tuple(packed)


def register_missing(packed: Sequence[bytes]) -> bool:
    """Add the specs that this process lacks, and say whether there were any."""
    before = len(gymnasium.registry)
    for each in packed:
        with contextlib.suppress(Exception):
            spec = pickle.loads(each)
            gymnasium.registry.setdefault(spec.id, spec)
    return len(gymnasium.registry) > before
