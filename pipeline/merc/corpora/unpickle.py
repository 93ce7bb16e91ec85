"""A restricted unpickler that loads only NumPy arrays and built-in containers.

The pickle gets no NumPy class, because crafted arguments can make those read arbitrary memory.
Stub classes receive the arguments instead, and this module builds the arrays from bytes.
"""

import pickle
import re
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from merc.errors import UserError

PRIMITIVE_DTYPE = re.compile(r"[biufSU]\d+")


def _convert_to_bytes(data: Any, encoding: str = "latin1") -> bytes:
    """Replace `_codecs.encode`, with which protocols 0 to 2 store bytes. Ignores `encoding`."""
    if isinstance(data, str):
        return data.encode("latin1")
    return memoryview(data).tobytes()


class _DtypeStub:
    def __init__(self, code: str, *_: Any) -> None:
        if not PRIMITIVE_DTYPE.fullmatch(code) and code not in ("O4", "O8"):
            raise pickle.UnpicklingError(f"it contains an array of the unsupported dtype {code!r}")
        self.code = code
        self.byte_order = "="

    def __setstate__(self, state: tuple) -> None:
        self.byte_order = state[1]


def _build_array(data: Any, dtype: _DtypeStub, shape: tuple, order: str, *_: Any) -> Any:
    if dtype.code.startswith("O"):
        return list(data)  # the items of an object array have passed the same restrictions
    if not PRIMITIVE_DTYPE.fullmatch(dtype.code):
        raise pickle.UnpicklingError("it contains an array of an unsupported dtype")
    numpy_dtype = np.dtype(dtype.code).newbyteorder(dtype.byte_order)  # type: ignore[arg-type]
    array = np.frombuffer(_convert_to_bytes(data), numpy_dtype)
    return array.reshape(shape, order="F" if order == "F" else "C")


class _ArrayStub:
    def __init__(self, *_: Any) -> None:
        self.value: Any = None

    def __setstate__(self, state: tuple) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        self.value = _build_array(data, dtype, shape, "F" if is_fortran else "C")


def _build_array_stub(*arguments: Any) -> _ArrayStub:
    stub = _ArrayStub()
    stub.value = _build_array(*arguments)
    return stub


def _build_scalar(dtype: _DtypeStub, data: Any) -> Any:
    return _build_array(data, dtype, (), "C").item()


ALLOWED_GLOBALS: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): _ArrayStub,
    ("numpy", "dtype"): _DtypeStub,
    ("numpy.core.multiarray", "_reconstruct"): _ArrayStub,
    ("numpy.core.multiarray", "scalar"): _build_scalar,
    ("numpy.core.numeric", "_frombuffer"): _build_array_stub,
    ("_codecs", "encode"): _convert_to_bytes,
    ("collections", "OrderedDict"): OrderedDict,
    ("collections", "defaultdict"): lambda *_: {},
    ("builtins", "bytes"): lambda: b"",
    **{("builtins", cls.__name__): cls for cls in (set, frozenset, list, dict, tuple)},
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # NumPy 2 and Python 3 renamed these modules.
        module_key = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if (module_key, name) not in ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(
                f"it refers to {module}.{name}, and only arrays and plain containers are read"
            )
        return ALLOWED_GLOBALS[module_key, name]


def _unwrap_stubs(value: Any) -> Any:
    """Replace each `_ArrayStub` in a nested `value` with its array."""
    if isinstance(value, _ArrayStub):
        return _unwrap_stubs(value.value)
    if isinstance(value, dict):
        return {key: _unwrap_stubs(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [item if isinstance(item, float) else _unwrap_stubs(item) for item in value]
    return value


def load_restricted_pickle(path: Path) -> Any:
    """Load an untrusted pickle. Tuples, sets and object arrays are returned as lists."""
    with path.open("rb") as file:
        try:
            return _unwrap_stubs(_RestrictedUnpickler(file, encoding="latin1").load())
        except OSError:
            raise
        except Exception as error:  # a corrupt pickle can raise almost any exception
            raise UserError(f"{path} was not imported: {error or type(error).__name__}.") from None
