"""From whatever a layer returns to an (n, d) matrix."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

_USUAL_FIELDS = ("logits", "pooler_output", "last_hidden_state", "features", "out")


def main_tensor(output: Any) -> tuple[Tensor, str]:
    """The main tensor of a layer's `output`, and the field that held it ("" if it was bare)."""
    if isinstance(output, Tensor):
        return output, ""
    if isinstance(output, np.ndarray):
        return torch.from_numpy(output.copy()), ""
    if isinstance(output, tuple | list) and output:
        return main_tensor(output[0])[0], "item 0"
    if isinstance(output, Mapping):
        fields = [key for key, value in output.items() if isinstance(value, Tensor)]
        usual = [key for key in _USUAL_FIELDS if key in fields]
        if usual or len(fields) == 1:
            key = (usual or fields)[0]
            return output[key], f"field {key!r}"
        raise ValueError(
            f"The output has the fields {fields}, and it is unclear which holds the features. "
            "Name a layer=, or wrap the model in a function that returns one of them."
        )
    raise TypeError(
        f"The model returned {type(output).__name__}. It must return a tensor or an array, with "
        "one row for each image."
    )


def pooled(values: Tensor, pool: str) -> tuple[Tensor, str]:
    """An (n, d) copy of `values`, and how it was reduced ("" if it was not)."""
    if values.dtype != torch.float64:
        values = values.float()
    if values.ndim <= 2 or pool == "none":
        # Copied, because the next layer may overwrite it in place.
        flat = values.clone(memory_format=torch.contiguous_format).view(values.shape[0], -1)
        return flat, "flattened" if values.ndim > 2 else ""
    if pool == "cls":
        if values.ndim != 3:
            raise ValueError(
                f'pool="cls" needs tokens of shape (n, tokens, d), but the layer gives '
                f'{tuple(values.shape)}. Use pool="mean" or "none".'
            )
        return values[:, 0].clone(), "class token"
    if values.ndim == 3:
        return values.mean(1), "mean over tokens"
    channels_last = values.ndim == 4 and values.shape[1] == values.shape[2] != values.shape[3]
    axes = (1, 2) if channels_last else tuple(range(2, values.ndim))
    return values.mean(axes), "mean over positions"
