"""Hashes of data and weights, by their bytes. Code is never hashed to decide on a reuse."""

import hashlib
import inspect
import os
import pickle
import platform
import sys
import uuid
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

_REPORTED_LIBRARIES = (
    *("invwidgets", "torch", "numpy", "scipy", "numba", "PIL"),
    *("timm", "torchvision", "transformers", "sklearn", "onnxruntime"),
)


def digest(*parts: Any) -> str:
    """SHA-256 of tensors, by their content, and of anything else, by its repr."""
    total = hashlib.sha256(usedforsecurity=False)
    for part in parts:
        if _is_tensor(part):
            dense = (part.dequantize() if part.is_quantized else part.detach().to_dense()).cpu()
            total.update(repr((dense.dtype, dense.shape)).encode())
            total.update(dense.reshape(-1).contiguous().view(sys.modules["torch"].uint8).numpy())
        else:
            total.update(repr((part,)).encode("utf-8", "backslashreplace"))
    return total.hexdigest()


def content_digest(value: Any) -> str:
    """SHA-256 of all that `value` holds, at any depth. What cannot be pickled equals nothing."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return digest(value.dtype.str, value.shape, bytes_digest(np.ascontiguousarray(value).data))
    if isinstance(value, bytes):
        return bytes_digest(value)
    if _is_tensor(value) or isinstance(value, str | int | float | None):
        return digest(value)
    if isinstance(value, Mapping | list | tuple):
        items = value.items() if isinstance(value, Mapping) else value
        return digest(isinstance(value, Mapping), *map(content_digest, items))
    try:
        return bytes_digest(pickle.dumps(value, protocol=4))
    except Exception:  # Lambdas, locks and open files each fail in their own way.
        return uuid.uuid4().hex


def bytes_digest(content: bytes | memoryview) -> str:
    """SHA-256 of `content`."""
    return hashlib.sha256(content, usedforsecurity=False).hexdigest()


def file_digest(path: str | os.PathLike[str]) -> str:
    """SHA-256 of a file's content."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def function_key(function: Any) -> str:
    """Tells a user's transform or score from another, to refuse scores that mean something else.

    It is the function's name, and a hash of its source text and of the numbers and strings that it
    names. It does not follow calls, so it never decides that work can be reused. For a lambda
    without source text it is empty.
    """
    values, source = list[object](), ""
    if isinstance(function, partial):
        function, values = function.func, [*function.args, *function.keywords.values()]
    if inspect.ismethod(function) or not inspect.isroutine(function):
        values += getattr(getattr(function, "__self__", function), "__dict__", {}).values()
    if inspect.isfunction(function):
        outer = inspect.getclosurevars(function)
        values += [each for _, each in sorted({**outer.globals, **outer.nonlocals}.items())]
        values += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    named = function if inspect.isroutine(function) or inspect.isclass(function) else type(function)
    with suppress(OSError, TypeError):  # It was typed at a prompt, or is compiled.
        source = " ".join(inspect.getsource(named).split())
    if not source and named.__name__ == "<lambda>":
        return ""
    plain = [each for each in values if isinstance(each, str | int | float | np.generic)]
    return f"{named.__name__} {content_digest([source, plain])}"


def versions() -> dict[str, str]:
    """The versions of Python and of the numerical libraries now imported, for a result's record."""
    found = {
        name: getattr(sys.modules.get(name), "__version__", None) for name in _REPORTED_LIBRARIES
    }
    return {"python": platform.python_version()} | {k: str(v) for k, v in found.items() if v}


def _is_tensor(value: object) -> bool:
    """There is none unless torch is imported, which reading data must not be the first to do."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))
