"""Hashes that stand for what a model computes."""

import hashlib
import platform
import sys
import uuid
from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from pathlib import PurePath
from types import CodeType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from invwidgets.models.names import is_estimator


def digest(*parts: object) -> str:
    """SHA-256 of tensors, by their content, and of anything else, by its repr."""
    total = hashlib.sha256(usedforsecurity=False)
    for part in parts:
        if isinstance(part, Tensor):
            dense = (part.dequantize() if part.is_quantized else part.detach().to_dense()).cpu()
            total.update(repr((dense.dtype, dense.shape)).encode())
            total.update(dense.reshape(-1).contiguous().view(torch.uint8).numpy().data)
        else:
            total.update(repr((part,)).encode("utf-8", "backslashreplace"))
    return total.hexdigest()


def fingerprint(model: Any) -> Hashable:
    """Equal for two moments in one kernel only if the model computes the same at both.

    A function has no content to look at, so it stands for itself.
    """
    if isinstance(model, str):
        return model
    if isinstance(model, nn.Module):
        hooks = [[*part._forward_pre_hooks, *part._forward_hooks] for part in model.modules()]
        return id(model), digest(content(model), hooks)
    return (id(model), _of_estimator(model)) if is_estimator(model) else id(model)


def content(module: nn.Module) -> str:
    """The same in every kernel for equal code, settings and weights."""
    return digest(*_parts(module))


def stable_repr(value: Any, depth: int = 7) -> object:
    """Stands for a model, a function or an option, and has the same repr in every process.

    A function goes by its code, defaults and closure. The globals that it reads are not seen.
    """
    if isinstance(value, nn.Module):
        return content(value)
    if isinstance(value, np.ndarray) and value.dtype != object:
        return (
            value.shape,
            value.dtype.str,
            hashlib.sha256(np.ascontiguousarray(value).data).hexdigest(),
        )
    if isinstance(value, Tensor | int | float | str | bytes | PurePath | None):
        return digest(value)
    if is_estimator(value) and not isinstance(value, type):
        return _of_estimator(value)
    inner: list[Any]
    if isinstance(value, Mapping):
        inner = [item for pair in value.items() for item in pair]
    elif isinstance(value, list | tuple | range) or hasattr(value, "tolist"):
        items = value.tolist() if hasattr(value, "tolist") else value
        inner = list(items) if isinstance(items, list | tuple | range) else [items]
    elif isinstance(value, type):
        inner = [member for member in vars(value).values() if hasattr(member, "__code__")]
    elif isinstance(value, partial):
        inner = [value.func, *value.args, value.keywords]
    elif hasattr(value, "__code__"):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        code = digest(_code(value.__code__))
        inner = [code, *(value.__defaults__ or ()), *cells, getattr(value, "__self__", None)]
    elif isinstance(value, ModuleType):
        return value.__name__
    else:
        inner = [getattr(value, "__name__", ""), *getattr(value, "__dict__", {}).values()]
    return type(value).__name__, [stable_repr(each, depth - 1) for each in inner if depth]


def _parts(root: nn.Module) -> Iterator[object]:
    for kind in dict.fromkeys(base for part in root.modules() for base in type(part).__mro__):
        if not kind.__module__.startswith("torch."):
            yield [_code(getattr(member, "__code__", None)) for member in vars(kind).values()]
    for name, module in root.named_modules():
        yield name, type(module).__qualname__
        yield from (*module.parameters(False), *module.buffers(False))
        for key, value in vars(module).items():
            if isinstance(value, Tensor):
                yield value
            elif is_estimator(value):
                yield _of_estimator(value)
            elif hasattr(value, "__code__"):
                yield _code(value.__code__)
            elif key != "training" and isinstance(value, int | float | str | tuple | None):
                yield key, value


def _code(code: object) -> object:
    """What a function does, without where it was written or lies in memory."""
    if isinstance(code, CodeType):
        return code.co_code, code.co_names, [_code(each) for each in code.co_consts]
    return sorted(map(repr, code)) if isinstance(code, frozenset) else code


def _of_estimator(estimator: object) -> str:
    import joblib

    try:
        return joblib.hash(estimator)
    except Exception:  # It holds a lambda, say. Then it is taken to be new each time.
        return uuid.uuid4().hex


_PACKAGES = (
    *("invwidgets", "torch", "numpy", "scipy", "numba", "PIL"),
    *("timm", "torchvision", "transformers", "sklearn"),
)


def versions() -> dict[str, str]:
    """Of Python, and of each library in use that can affect the numbers."""
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in _PACKAGES}
    return {"python": platform.python_version()} | {k: str(v) for k, v in found.items() if v}
