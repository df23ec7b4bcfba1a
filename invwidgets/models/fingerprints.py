"""Hashes that stand for what a model computes."""

import hashlib
import uuid
from collections.abc import Hashable, Iterator
from types import CodeType
from typing import Any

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
