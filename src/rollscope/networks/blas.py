"""Arrays and matrix products, laid out as BLAS runs them fastest."""

import functools
import math
from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_info

# With AVX-512, OpenBLAS has kernels that skip its copying step, and are up to half as fast again. It uses them up to
# this many multiplications, and where the right side is transposed, up to this many results.
_SMALL_WORK, _SMALL_RESULTS = 1_000_000, 1200
_SMALL_KERNELS = ("SkylakeX", "Cooperlake", "SapphireRapids")


def aligned(shape: tuple[int, ...], values: float) -> np.ndarray:
    """Return an array that starts on a cache line. NumPy's own need not, which costs matrix products a tenth."""
    size = math.prod(shape)
    # Zeros take no memory until they are written, which spares a network that only acts its optimiser's.
    spare = np.zeros(size + 16, np.float32)
    array = spare[-spare.ctypes.data % 64 // 4 :][:size].reshape(shape)
    if values:
        array[...] = values
    return array


@functools.cache
def _has_small_kernels() -> bool:
    return any(library.get("architecture") in _SMALL_KERNELS for library in threadpool_info())


def _blocks(left: np.ndarray, right: np.ndarray) -> int:
    """Return into how many blocks of rows to split a product so that each is small, or 1 if a few are not enough."""
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    transposed = right.strides[-1] > right.strides[-2]
    most_results = min(_SMALL_WORK // max(inner, 1), _SMALL_RESULTS if transposed else _SMALL_WORK)
    fitting = (count for count in (1, 2, 4) if rows % count == 0 and rows // count * columns <= most_results)
    return next(fitting, 1) if _has_small_kernels() else 1


def product(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> Callable[[], object]:
    """For stacks of matrices, return a function that writes `left @ right` into `out`, from what they hold by then."""
    count = _blocks(left, right)
    # Splitting one axis never copies, so these stay views.
    left, out = (each.reshape(len(each), count, each.shape[1] // count, each.shape[2]) for each in (left, out))
    return functools.partial(np.matmul, left, right[:, None], out)
