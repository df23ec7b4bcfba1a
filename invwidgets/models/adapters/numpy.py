"""Functions of NumPy arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from invwidgets.models.adapters.base import Adapter
from invwidgets.runtime.placement import Placement


@dataclass(frozen=True)
class NumpyFunction:
    """A function of NumPy arrays, as one of tensors. Make one with `from_numpy`."""

    predict: Callable[[Any], Any]

    def __call__(self, batch: Any) -> Any:
        output = self.predict(batch.cpu().numpy() if isinstance(batch, Tensor) else batch)
        return pytree.tree_map(_as_tensor, output, is_leaf=_is_list_of_numbers)


def from_numpy(predict: Callable[[Any], Any]) -> NumpyFunction:
    """A model of a function of NumPy arrays, such as a Keras model's `predict`.

    `predict` gets float32 images (n, channels, height, width) from 0 to 1, after any `preprocess`.
    It returns an array with a row for each image, or a tuple or dict of those. For a model that
    takes its channels last, pass `lambda x: model.predict(x.transpose(0, 2, 3, 1))`.

    >>> pixels = iw.from_numpy(lambda images: images.reshape(len(images), -1))
    >>> iw.check(pixels, None, iw.blur(steps=2), task="embedding", samples=50).task
    'embedding'
    """
    if not callable(predict):
        raise TypeError(f"predict must be a function of a NumPy array, not {predict!r}.")
    return NumpyFunction(predict)


class NumpyModel(Adapter):
    """What `from_numpy` returns."""

    def __init__(self, model: Any, placement: Placement) -> None:
        super().__init__(model, placement)
        self.call = model

    @staticmethod
    def accepts(model: Any) -> bool:
        return isinstance(model, NumpyFunction)

    @staticmethod
    def name_of(model: Any) -> str:
        return Adapter.name_of(model.predict)


def _is_list_of_numbers(value: Any) -> bool:
    """Whether `value` is what `tolist` makes of an array."""
    if not isinstance(value, list) or not value:
        return False
    return isinstance(value[0], int | float | np.number) or _is_list_of_numbers(value[0])


def _as_tensor(value: Any) -> Any:
    """Any library's array of numbers as a tensor, and anything else as it is."""
    if not (hasattr(value, "__array__") or isinstance(value, list)):
        return value
    array = np.array(value)
    return torch.from_numpy(array) if array.dtype.kind in "biuf" else value
