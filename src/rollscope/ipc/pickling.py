"""Python values and exceptions between a run's own processes."""

import contextlib
import contextvars
import functools
import io
import os
import pickle
import socket
import struct
import sys
import traceback
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np

# Smaller arrays ride inside the pickle, where they cost no system call of their own.
_LARGE = 1 << 16
_WITHOUT_ATTRIBUTES: contextvars.ContextVar[frozenset[int]] = contextvars.ContextVar("ids", default=frozenset())


@contextlib.contextmanager
def without_attributes(objects: Iterable[object]) -> Iterator[None]:
    """During a block, these objects travel as empty instances of their classes."""
    token = _WITHOUT_ATTRIBUTES.set(frozenset(map(id, objects)))
    try:
        yield
    finally:
        _WITHOUT_ATTRIBUTES.reset(token)


@functools.cache
def _ship_if_unimportable(name: str) -> None:
    """Have a module's code pickled by value if it was loaded from a path that no import would find."""
    module, top = sys.modules.get(name), name.partition(".")[0]
    file = getattr(module, "__file__", None)
    if name == "__main__" or not file:
        return
    with contextlib.suppress(Exception):
        found = next(filter(None, (finder.find_spec(top, None) for finder in sys.meta_path)), None)
        if found is None or (name == top and found.has_location and not os.path.samefile(str(found.origin), file)):
            cloudpickle.register_pickle_by_value(module)


def _code_in(file: str, make: Any, arguments: tuple[Any, ...]) -> types.CodeType:
    code: types.CodeType = make(*arguments)
    return code.replace(co_filename=file)


def ray_cluster() -> tuple[str, str] | None:
    """Return the address and namespace of the Ray cluster that this process has joined, if it has."""
    ray: Any = sys.modules.get("ray")
    if not hasattr(ray, "ObjectRef") or not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.gcs_address, context.namespace


def _joined_ray(cluster: tuple[str, str] | None) -> Any:
    import ray

    if cluster and not ray.is_initialized():
        ray.init(cluster[0], namespace=cluster[1], log_to_driver=False)
    return ray


def _from_ray(cluster: tuple[str, str] | None, pickled: bytes) -> Any:
    """Load an actor's handle, which needs a connection to its cluster."""
    _joined_ray(cluster)
    return pickle.loads(pickled)


def _put_in_ray(cluster: tuple[str, str] | None, value: Any) -> Any:
    return _joined_ray(cluster).put(value)


class Pickler(cloudpickle.Pickler):
    """Also takes code from modules that another process could not import."""

    def reducer_override(self, value: Any) -> Any:
        if id(value) in _WITHOUT_ATTRIBUTES.get():
            return object.__new__, (type(value),)
        if isinstance(value, types.CodeType):
            # cloudpickle drops the file's name, which tracebacks and the memory tracker need.
            return _code_in, (value.co_filename, *self.dispatch_table[types.CodeType](value))
        if isinstance(value, type | types.FunctionType) and isinstance(value.__module__, str):
            _ship_if_unimportable(value.__module__)
        elif type(value).__name__ in ("ActorHandle", "ObjectRef") and type(value).__module__.partition(".")[0] == "ray":
            ray = sys.modules["ray"]
            # A pickled reference loses its owner, so the object itself travels.
            if isinstance(value, ray.ObjectRef):
                return _put_in_ray, (ray_cluster(), ray.get(value))
            return _from_ray, (ray_cluster(), ray.cloudpickle.dumps(value))
        return super().reducer_override(value)


def dumps(value: Any, **options: Any) -> bytes:
    """Pickle anything that a worker may need: lambdas, closures, and classes from a script or notebook."""
    buffer = io.BytesIO()
    Pickler(buffer, protocol=5, **options).dump(value)
    return buffer.getvalue()


def send(connection: socket.socket, value: Any) -> None:
    """Write one value. Large arrays go from their own memory straight to the socket."""
    large: list[memoryview] = []

    def keep_inline(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _LARGE:
            return True
        large.append(buffer.raw())
        return False

    body = dumps(value, buffer_callback=keep_inline)
    sizes = [each.nbytes for each in large]
    connection.sendall(struct.pack(f"<{2 + len(sizes)}Q", len(body), len(sizes), *sizes) + body)
    for each in large:
        connection.sendall(each)


def receive(connection: socket.socket) -> Any:
    """Read one value, or raise EOFError. Large arrays are read into the memory that they keep."""
    size, count = struct.unpack("<2Q", _read(connection, 16))
    rest = _read(connection, 8 * count + size)
    buffers = [_read(connection, each) for each in struct.unpack_from(f"<{count}Q", rest)]
    return pickle.loads(rest[8 * count :], buffers=buffers)


def _read(connection: socket.socket, size: int) -> memoryview:
    view, done = np.empty(size, np.uint8).data, 0
    while done < size:
        got = connection.recv_into(view[done:])
        if not got:
            raise EOFError
        done += got
    return view


class RemoteTraceback(Exception):
    """Shows, as an exception's cause, where it was raised in another process."""


@dataclass(frozen=True)
class PackedError:
    """An exception on its way to another process, where it is raised again as itself."""

    attempts: list[bytes]
    summary: str
    notes: list[str]
    trace: str

    @classmethod
    def of(cls, error: BaseException) -> "PackedError":
        """Pack the exception in several ways, since many exception classes cannot be unpickled as they are."""
        attempts = []
        kind = type(error)
        for form in (error, (kind, error.args, vars(error)), (kind, (str(error),), {})):
            try:
                attempts.append(dumps(form))
            except Exception:
                continue
        trace = "".join(traceback.format_exception(error))
        return cls(attempts, f"{kind.__name__}: {error}", list(getattr(error, "__notes__", [])), trace)

    def unpack(self) -> BaseException:
        """Return the exception, with its notes, and its traceback as its cause."""
        error = next(filter(None, map(self._rebuild, self.attempts)), None) or RuntimeError(self.summary)
        error.__notes__ = list(self.notes)
        error.__cause__ = RemoteTraceback(f"in another process:\n\n{self.trace}")
        return error

    def _rebuild(self, attempt: bytes) -> BaseException | None:
        try:
            error = pickle.loads(attempt)
            if isinstance(error, tuple):
                kind, arguments, attributes = error
                error = kind.__new__(kind)
                error.args = arguments
                vars(error).update(attributes)
            return error if f"{type(error).__name__}: {error}" == self.summary else None
        except Exception:
            return None
