"""Pickling values and exceptions for a run's other processes."""

import contextlib
import contextvars
import functools
import io
import os
import pickle
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from typing import Any, NamedTuple

import cloudpickle

# The ids of the objects that `without_attributes` was given.
_WITHOUT_ATTRIBUTES: contextvars.ContextVar[frozenset[int]] = contextvars.ContextVar("ids", default=frozenset())


def dumps(value: object, buffer_callback: Callable[[pickle.PickleBuffer], bool] | None = None) -> bytes:
    """Pickle anything that a worker may need, including lambdas, closures, and classes from a script or notebook.

    Args:
        value: What to pickle.
        buffer_callback: As for `pickle.dumps`. It can keep the memory of arrays out of the pickle.
    """
    file = io.BytesIO()
    Pickler(file, protocol=5, buffer_callback=buffer_callback).dump(value)
    return file.getvalue()


@contextlib.contextmanager
def without_attributes(objects: Iterable[object]) -> Iterator[None]:
    """Inside a `with` statement, pickle these objects as empty instances of their classes."""
    token = _WITHOUT_ATTRIBUTES.set(frozenset(map(id, objects)))
    try:
        yield
    finally:
        _WITHOUT_ATTRIBUTES.reset(token)


class Pickler(cloudpickle.Pickler):
    """Adds to cloudpickle the code of modules that another process could not import, and Ray's handles."""

    def reducer_override(self, value: Any) -> Any:
        if id(value) in _WITHOUT_ATTRIBUTES.get():
            return object.__new__, (type(value),)
        if isinstance(value, types.CodeType):
            # cloudpickle drops the file's name, which tracebacks and the memory tracker need.
            make_code, arguments = self.dispatch_table[types.CodeType](value)
            return _load_code, (value.co_filename, make_code, arguments)
        if isinstance(value, type | types.FunctionType) and isinstance(value.__module__, str):
            _pickle_by_value_if_unimportable(value.__module__)
        elif type(value).__name__ in ("ActorHandle", "ObjectRef") and type(value).__module__.partition(".")[0] == "ray":
            return _reduce_ray_handle(value)
        return super().reducer_override(value)


def _load_code(file: str, make_code: Callable[..., types.CodeType], arguments: tuple[object, ...]) -> types.CodeType:
    return make_code(*arguments).replace(co_filename=file)


@functools.cache
def _pickle_by_value_if_unimportable(module_name: str) -> None:
    """Have a module's code pickled by value if it was loaded from a path that no import would find."""
    if module_name != "__main__" and not is_importable(module_name):
        cloudpickle.register_pickle_by_value(sys.modules[module_name])


def is_importable(module_name: str) -> bool:
    """Say whether a new process would find one of this process's modules by its name."""
    file = getattr(sys.modules.get(module_name), "__file__", None)
    # Other packages' finders may raise anything. The module is then taken for an ordinary one.
    with contextlib.suppress(Exception):
        return not file or _import_would_find(module_name, file)
    return True


def _import_would_find(module_name: str, file: str) -> bool:
    """Say whether a new process that imports this name would get this file. For a submodule, its package will do."""
    package = module_name.partition(".")[0]
    spec = _find_spec(package)
    if spec is None:
        return False
    if module_name != package or not spec.has_location:
        return True
    return os.path.samefile(str(spec.origin), file)


def _find_spec(name: str) -> ModuleSpec | None:
    """Find a top-level module. Unlike `importlib.util.find_spec`, this ignores what has been imported already."""
    for finder in sys.meta_path:
        spec = finder.find_spec(name, None)
        if spec is not None:
            return spec
    return None


class RayCluster(NamedTuple):
    """What a process needs in order to join a Ray cluster."""

    address: str
    namespace: str


def ray_cluster() -> RayCluster | None:
    """Return the Ray cluster that this process has joined, or None. It does not import Ray."""
    ray: Any = sys.modules.get("ray")
    if not hasattr(ray, "ObjectRef") or not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return RayCluster(context.gcs_address, context.namespace)


def _reduce_ray_handle(handle: object) -> tuple[Callable[..., object], tuple[object, ...]]:
    """Return how to rebuild an `ObjectRef` or an `ActorHandle` in a process that may not have joined the cluster."""
    ray = sys.modules["ray"]
    if isinstance(handle, ray.ObjectRef):
        # A pickled reference loses its owner, so the object itself is sent.
        return _load_object_ref, (ray_cluster(), ray.get(handle))
    return _load_actor_handle, (ray_cluster(), ray.cloudpickle.dumps(handle))


def _load_object_ref(cluster: RayCluster | None, value: object) -> object:
    ray = _join_ray(cluster)
    return ray.put(value)


def _load_actor_handle(cluster: RayCluster | None, pickled: bytes) -> object:
    _join_ray(cluster)
    return pickle.loads(pickled)


def _join_ray(cluster: RayCluster | None) -> types.ModuleType:
    """Import Ray, and join the cluster unless this process has joined one."""
    import ray

    if cluster is not None and not ray.is_initialized():
        ray.init(cluster.address, namespace=cluster.namespace, log_to_driver=False)
    return ray


class RemoteTraceback(Exception):
    """Shows, as an exception's cause, where it was raised in another process."""


class _ErrorParts(NamedTuple):
    """What it takes to rebuild an exception without calling its constructor."""

    cls: type[BaseException]
    args: tuple[object, ...]
    attributes: dict[str, object]

    def assemble(self) -> BaseException:
        error = self.cls.__new__(self.cls)
        error.args = self.args
        vars(error).update(self.attributes)
        return error


@dataclass(frozen=True)
class PackedError:
    """An exception on its way to another process, where it is raised again with its own class and message."""

    # Many exception classes cannot be unpickled as they are. So there are several pickles, the most faithful first.
    pickles: list[bytes]
    summary: str
    notes: list[str]
    trace: str

    @classmethod
    def of(cls, error: BaseException) -> "PackedError":
        """Pack an exception, with its notes and its traceback."""
        with_attributes = _ErrorParts(type(error), error.args, vars(error))
        message_only = _ErrorParts(type(error), (str(error),), {})
        pickles = []
        for form in (error, with_attributes, message_only):
            with contextlib.suppress(Exception):
                pickles.append(dumps(form))
        return cls(
            pickles=pickles,
            summary=_summarize(error),
            notes=list(getattr(error, "__notes__", [])),
            trace="".join(traceback.format_exception(error)),
        )

    def unpack(self) -> BaseException:
        """Return the exception, with its notes, and with its traceback as its cause."""
        error = self._rebuild()
        error.__notes__ = list(self.notes)
        error.__cause__ = RemoteTraceback(f"in another process:\n\n{self.trace}")
        return error

    def _rebuild(self) -> BaseException:
        """Return the first form that loads with the original's class name and message, or else a RuntimeError."""
        for pickled in self.pickles:
            with contextlib.suppress(Exception):
                form = pickle.loads(pickled)
                error = form.assemble() if isinstance(form, _ErrorParts) else form
                if _summarize(error) == self.summary:
                    return error
        return RuntimeError(self.summary)


def _summarize(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
