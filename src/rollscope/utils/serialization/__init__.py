"""Users' data in a form that TOML and strict JSON can hold, with no pickle and no secrets.

A type that those formats lack is written as a table with one key, which is called a mark: `(1, 2)` becomes
`{"$tuple": [1, 2]}`. Stored runs hold these marks, so neither their names nor their contents may change.
"""

from rollscope.utils.serialization.decoder import CodeFinder, any_code, decode, no_code
from rollscope.utils.serialization.encoder import MAX_INLINE_ARRAY, Arrays, encode
from rollscope.utils.serialization.marks import MAX_DEPTH, has_mark
from rollscope.utils.serialization.missing import Secret, find_missing

__all__ = [
    "MAX_DEPTH",
    "MAX_INLINE_ARRAY",
    "Arrays",
    "CodeFinder",
    "Secret",
    "any_code",
    "decode",
    "encode",
    "find_missing",
    "has_mark",
    "no_code",
]
