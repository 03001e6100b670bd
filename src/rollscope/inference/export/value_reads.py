"""Finding where a module's work depends on a number that Python has read from a tensor, as in `if x.max() > 5:`.

A trace keeps only the branch that was taken, and trying the file cannot show that unless a sample takes the other.
So each such read is answered with other values. It is harmless if the module then does the same, as when it only logs
the number, or if it raises, as when it asserts something.
"""

import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# The methods by which values leave torch.
_READS = {"__bool__", "__int__", "__float__", "__index__", "__array__", "item", "tolist", "numpy", "is_nonzero"}
_OTHER_VALUES = (0, 1, -30_000, 30_000)
# A loop may read a great many, and each costs several calls of the module.
_MAX_READS_TRIED = 32


def _tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping):
        yield from _tensors_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)


class _Watch(TorchFunctionMode):
    """Notes the torch calls in its `with` block, and the reads of what came from the inputs. It may falsify one."""

    def __init__(self, inputs: Sequence[Tensor], false_read: int | None = None, false_value: int = 0) -> None:
        super().__init__()
        self.calls: list[str] = []
        self.places_of_reads: list[str] = []
        self._false_read = false_read
        self._false_value = false_value
        # By id. The tensors are held so that no other gets the id of one.
        self._from_inputs = {id(tensor): tensor for tensor in inputs}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        self.calls.append(name)
        takes_only_shape = name.startswith("new_") or name.endswith("_like")
        if takes_only_shape or not any(id(tensor) in self._from_inputs for tensor in _tensors_in([args, kwargs])):
            return func(*args, **(kwargs or {}))

        if name in _READS:
            if len(self.places_of_reads) == self._false_read:
                args = (torch.full(args[0].shape, self._false_value).to(args[0].dtype), *args[1:])
            self.places_of_reads.append(_caller())
        result = func(*args, **(kwargs or {}))
        written = args[0] if name == "__setitem__" else result
        self._from_inputs.update((id(tensor), tensor) for tensor in _tensors_in(written))
        return result


def _caller() -> str:
    """Return the file and line of the innermost call that is neither torch's nor this module's."""
    torch_folder = Path(torch.__file__).parent
    for frame in reversed(traceback.extract_stack()):
        if frame.filename != __file__ and not Path(frame.filename).is_relative_to(torch_folder):
            break
    return f"{Path(frame.filename).name}, line {frame.lineno}"


def find_value_read(step: Callable[..., Sequence[Tensor]], make_inputs: Callable[[], Sequence[Tensor]]) -> str | None:
    """Return the place of a read that changes what `step(*make_inputs())` does, or None if there is none."""
    inputs = make_inputs()
    with _Watch(inputs) as honest:
        true_outputs = step(*inputs)

    for read, place in enumerate(honest.places_of_reads[:_MAX_READS_TRIED]):
        for value in _OTHER_VALUES:
            inputs = make_inputs()
            try:
                with _Watch(inputs, read, value) as misled:
                    outputs = step(*inputs)
            except LookupError:
                # The value picks something, as in `self.heads[int(x)]`.
                return place
            except Exception:
                continue
            pairs = zip(outputs, true_outputs, strict=True)
            if misled.calls != honest.calls or not all(torch.allclose(*pair, equal_nan=True) for pair in pairs):
                return place
    return None
