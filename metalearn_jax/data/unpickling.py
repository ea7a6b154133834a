"""An unpickler that can build nothing but arrays and plain containers.

NumPy's own constructors are not exposed either: a pickle could make them read its bytes as
pointers. The stand-ins here only record their arguments, and build arrays by `np.frombuffer`.
"""

import pickle
from typing import IO, Any

import numpy as np

from metalearn_jax.errors import InputError


def unpickle(file: IO[bytes]) -> Any:
    """The content of a pickle from Python 2 or 3. Keys that are bytes become text."""
    return _plain(_Unpickler(file, encoding="bytes").load(), {})


def as_text(name: Any) -> str:
    return name.decode() if isinstance(name, bytes) else str(name)


class _Type:
    def __init__(self, code: Any, *_: Any) -> None:
        self.dtype = np.dtype(as_text(code))
        if self.dtype.kind not in "biufSUO":
            raise InputError(f"it holds an array of {self.dtype}; save numbers or text.")

    def __setstate__(self, state: Any) -> None:
        self.dtype = self.dtype.newbyteorder(as_text(state[1]))  # type: ignore[arg-type]


class _Array:
    def __init__(self, *_: Any) -> None:
        self.value: Any = None

    def __setstate__(self, state: Any) -> None:
        shape, kind, is_fortran, content = state[-4:]
        if kind.dtype.hasobject:
            self.value = list(content)
        else:
            flat = np.frombuffer(content, kind.dtype)
            self.value = flat.reshape(shape, order="F" if is_fortran else "C")


def _from_buffer(content: Any, kind: _Type, shape: Any, order: Any, axes: Any = None) -> _Array:
    array = _Array()
    array.__setstate__((shape, kind, order == "F", content))
    if axes is not None:
        array.value = array.value.transpose(axes)
    return array


def _dictionary(*arguments: Any) -> dict[Any, Any]:
    """For `OrderedDict(items)` and `defaultdict(factory)`."""
    return dict(*(items for items in arguments if isinstance(items, list)))


_BUILDERS: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): _Type,
    ("numpy", "ndarray"): _Array,
    ("numpy", "_reconstruct"): _Array,
    ("numpy", "_frombuffer"): _from_buffer,
    ("numpy", "scalar"): lambda kind, content: np.frombuffer(content, kind.dtype).item(),
    ("_codecs", "encode"): lambda text, _: str.encode(text, "latin1"),
    ("collections", "OrderedDict"): _dictionary,
    ("collections", "defaultdict"): _dictionary,
    ("builtins", "list"): lambda: [],
    ("builtins", "bytes"): lambda: b"",
    ("builtins", "bytearray"): lambda content=b"": b"" + content,
    ("builtins", "set"): lambda items=(): list(items),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0].replace("__builtin__", "builtins")
        if (package, name) not in _BUILDERS:
            raise InputError(
                f"it asks to run {module}.{name}, and only arrays, lists and dictionaries are "
                "loaded; save the data as npz."
            )
        return _BUILDERS[package, name]


def _plain(value: Any, done: dict[int, Any]) -> Any:
    """Unwraps the arrays. `done` keeps that linear where containers are shared or circular."""
    if isinstance(value, _Array):
        return _plain(value.value, done)
    if not isinstance(value, dict | list | tuple):
        return value
    if id(value) not in done:
        done[id(value)] = None
        if isinstance(value, dict):
            keys = (as_text(key) if isinstance(key, bytes) else key for key in value)
            done[id(value)] = {
                key: _plain(item, done) for key, item in zip(keys, value.values(), strict=True)
            }
        else:
            done[id(value)] = [_plain(item, done) for item in value]
    return done[id(value)]
