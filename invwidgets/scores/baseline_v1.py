"""Reads the key by which an audit's file of version 1 knows its images. No new file has one.

That key spells out each target's types, with the versions of Python, NumPy and torch.
"""

import hashlib
import platform
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from invwidgets.data.dataset import Dataset
from invwidgets.runtime.hashing import digest
from invwidgets.validation import Array

_PATCH_RELEASES = 25


def matches_key(
    key: str, data: Dataset, indices: Array, target_of: Callable[[Dataset, int], Any]
) -> bool:
    """Whether `key` is that of the items at `indices`, under any patch release of this Python."""
    items = [(data.content_key(at), target_of(data, at)) for at in indices.tolist()]
    if data.targets is None:
        return key == digest([(content, label, None) for content, label in items])
    current = platform.python_version()
    others = (f"{current.rpartition('.')[0]}.{patch}" for patch in range(_PATCH_RELEASES))
    return any(
        key == digest([(content, None, _key(target, python)) for content, target in items])
        for python in dict.fromkeys([current, *others])
    )


def _key(target: Any, python: str) -> str:
    total, seen, classes = hashlib.sha256(), dict[int, int](), dict[type, int]()
    versions = {"numpy": np.__version__, "torch": str(torch.__version__)}

    def of_class(kind: type) -> Iterator[Any]:
        if kind in classes:
            yield "class", classes[kind]
            return
        classes[kind], package = len(classes), kind.__module__.partition(".")[0]
        yield kind.__module__, kind.__qualname__, versions.get(package, python)
        yield from [("patches",), ("end",)]
        for base in kind.__bases__:
            yield from of_class(base)
        yield ("end",)

    def of_value(value: Any) -> Iterator[Any]:
        if isinstance(value, np.generic):
            yield from [((), value.dtype.str, None), value.tobytes()]
        elif isinstance(value, int | float | str | bytes | None):
            yield (value,)
        elif id(value) in seen:
            yield "seen", seen[id(value)]
        elif isinstance(value, tuple | list | dict):
            seen.update({} if isinstance(value, tuple) else {id(value): len(seen)})
            yield (type(value).__name__,)
            for each in value.items() if isinstance(value, dict) else value:
                yield from of_value(each)
            yield ("end",)
        else:
            seen[id(value)] = len(seen)
            yield from of_class(type(value))
            if isinstance(value, np.ndarray):
                yield from [(value.shape, value.dtype.str, None), value.tobytes()]
            else:
                yield (digest(value),)
            yield ("end",)

    for part in [(python, "0.1.0"), *of_value(target)]:
        total.update(
            part if isinstance(part, bytes) else repr(part).encode(errors="backslashreplace")
        )
    return total.hexdigest()
