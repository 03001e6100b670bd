"""Arrays and matrix products, laid out as BLAS runs them fastest."""

import functools
import math
from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_info

_CACHE_LINE_BYTES = 64
_FLOAT32_BYTES = 4

# On these processors, which have AVX-512, OpenBLAS has kernels for small products. They skip its copying step, and are
# up to half as fast again.
_ARCHITECTURES_WITH_SMALL_KERNELS = ("SkylakeX", "Cooperlake", "SapphireRapids")
# A product is small up to this many multiplications, and if its right side is transposed, up to this many results.
_MAX_SMALL_MULTIPLICATIONS = 1_000_000
_MAX_SMALL_TRANSPOSED_RESULTS = 1200

Product = Callable[[], object]


def aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Return float32 zeros that start on a cache line. NumPy's own need not, which costs matrix products a tenth.

    Zeros take no memory until they are written, so a network that only acts pays nothing for its gradient.
    """
    size = math.prod(shape)
    padded = np.zeros(size + _CACHE_LINE_BYTES // _FLOAT32_BYTES, np.float32)
    bytes_to_next_line = -padded.ctypes.data % _CACHE_LINE_BYTES
    start = bytes_to_next_line // _FLOAT32_BYTES
    return padded[start : start + size].reshape(shape)


def aligned_ones(shape: tuple[int, ...]) -> np.ndarray:
    """Return float32 ones that start on a cache line."""
    array = aligned_zeros(shape)
    array[...] = 1.0
    return array


@functools.cache
def has_small_kernels() -> bool:
    """Say whether this machine's BLAS has faster kernels for small products."""
    return any(library.get("architecture") in _ARCHITECTURES_WITH_SMALL_KERNELS for library in threadpool_info())


def count_splits(left: np.ndarray, right: np.ndarray) -> int:
    """Return into how many parts to split the rows of `left` so that each product is small, or 1 if that takes many."""
    if not has_small_kernels():
        return 1
    rows, inner = left.shape[-2:]
    columns = right.shape[-1]

    max_results = _MAX_SMALL_MULTIPLICATIONS // max(inner, 1)
    right_is_transposed = right.strides[-1] > right.strides[-2]
    if right_is_transposed:
        max_results = min(max_results, _MAX_SMALL_TRANSPOSED_RESULTS)

    # Each part reads all of `right` again. Up to 32 parts still gain a fifth, unless `right` is transposed.
    for splits in (1, 2, 4) if right_is_transposed else (1, 2, 4, 8, 16, 32):
        if rows % splits == 0 and rows // splits * columns <= max_results:
            return splits
    return 1


def prepare_product(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> Product:
    """Return a function that writes `left @ right` into `out`, from what the arrays hold when it is called.

    Args:
        left: A stack of matrices, shape [stack, rows, inner].
        right: Shape [stack or 1, inner, columns].
        out: Shape [stack, rows, columns].
    """
    splits = count_splits(left, right)
    return functools.partial(np.matmul, _split_rows(left, splits), right[:, None], _split_rows(out, splits))


def _split_rows(matrices: np.ndarray, splits: int) -> np.ndarray:
    # Splitting one axis never copies, so this is a view.
    stack, rows, columns = matrices.shape
    return matrices.reshape(stack, splits, rows // splits, columns)
