"""What a piece of code does with the attribute that it is loading."""

import dis
import functools
import types
from typing import Literal

_MUTATORS = frozenset("append extend insert add update clear pop remove discard setdefault fill appendleft".split())  # noqa: SIM905


@functools.lru_cache(maxsize=1024)
def attribute_use(code: types.CodeType, offset: int) -> Literal["write", "alias", "read"]:
    """Tell `self.flags["on"] = True` (write) and `flags = self.flags` (alias) from `len(self.flags)` (read).

    An expression that goes on from the attribute, as a subscript or a method call does, starts at the same place
    in the source.
    """
    instructions = list(dis.get_instructions(code))
    index = max(place for place, each in enumerate(instructions) if each.offset <= offset)
    loading, later = instructions[index], instructions[index + 1 :]
    for each in later:
        writes = each.opname in ("STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "DELETE_SUBSCR")
        mutates = each.opname in ("LOAD_METHOD", "LOAD_ATTR") and each.argval in _MUTATORS
        if (writes or mutates) and _start(each) == _start(loading):
            return "write"
    return "alias" if later and later[0].opname.startswith("STORE_") else "read"


def _start(instruction: dis.Instruction) -> tuple[int | None, int | None]:
    place = instruction.positions or dis.Positions()
    return place.lineno, place.col_offset
