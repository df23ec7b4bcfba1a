"""From whatever a layer returns to an (n, d) matrix."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils import _pytree as pytree

# The index or key of one tensor in a tuple or dict; None for an output that is a bare tensor.
Field: TypeAlias = int | str | None
Shape: TypeAlias = tuple[int, ...]

_USUAL_FIELDS = ("logits", "pooler_output", "last_hidden_state", "features", "out")
# Neighbors must differ this many times more along one axis for it to be surely the channels.
_CLEARLY_ROUGHER = 1.2
_BOX_POINTS = 4  # along each side


@dataclass(frozen=True)
class Axes:
    """What the axes of a layer's output are."""

    batch: int = 0  # 1 for a sequence-first layer
    channels_last: bool = False  # as in tokens (n, tokens, d), or a map (n, height, width, d)
    guessed: bool = False  # whether the trial left `channels_last` open


def picked(output: Any, choice: int | str | Callable[[Any], Any] | None) -> Any:
    """The part of a model's `output` that a task's `output=` chooses; for None, all of it."""
    if choice is None and isinstance(output, list) and output and getattr(output[0], "probs", None):
        return torch.stack([each.probs.data for each in output])  # an ultralytics classifier's
    if choice is None or callable(choice):
        return output if choice is None else choice(output)
    if isinstance(output, Mapping | tuple | list):
        with suppress(LookupError, TypeError):
            return output[choice]  # type: ignore[index]
    parts = list(output) if isinstance(output, Mapping) else tensor_fields(output)
    offer = "a single tensor" if parts == [None] else f"the parts {parts}"
    raise ValueError(f"output={choice!r} is not in what the model returns, which is {offer}.")


def main_tensor(output: Any) -> tuple[Tensor, str]:
    """The main tensor of a layer's `output`, and the field that held it ("" if it was bare)."""
    field = main_field(output)
    return tensor_at(output, field), field_name(field)


def main_field(output: Any) -> Field:
    """Where the main tensor of `output` is: first in a tuple, and under a usual key in a dict."""
    if isinstance(output, Tensor | np.ndarray):
        return None
    if isinstance(output, tuple | list) and output:
        return 0
    if isinstance(output, Mapping):
        fields = [key for key, value in output.items() if isinstance(value, Tensor)]
        usual = [key for key in _USUAL_FIELDS if key in fields]
        if usual or len(fields) == 1:
            return (usual or fields)[0]
        raise ValueError(
            f"The output has the fields {fields}, and it is unclear which holds the features. "
            "Name a layer=, or choose one with a task's output=."
        )
    raise TypeError(
        f"The model returned {type(output).__name__}. It must return a tensor or an array, with "
        "one row for each image."
    )


def tensor_at(output: Any, field: Field) -> Tensor:
    """The tensor in one `field` of `output`."""
    if field is not None:
        return main_tensor(output[field])[0]
    if not _holds_numbers(output):
        raise TypeError(
            "The model returned text or objects, and not numbers. Have it return a score for each "
            "class. Of scikit-learn, pass the estimator itself, and not its predict."
        )
    return output if isinstance(output, Tensor) else torch.from_numpy(output.copy())


def tensor_fields(output: Any) -> list[Field]:
    """Every field of `output` that holds a tensor or an array."""
    items: Any = [(None, output)]
    if isinstance(output, Mapping | tuple | list):
        items = output.items() if isinstance(output, Mapping) else enumerate(output)
    return [field for field, value in items if isinstance(value, Tensor | np.ndarray)]


def field_name(field: Field) -> str:
    """A `field` in words; empty for a bare tensor."""
    if field is None:
        return ""
    return f"item {field}" if isinstance(field, int) else f"field {field!r}"


def all_tensors(output: Any) -> list[Tensor]:
    """The tensors and arrays anywhere in `output`, in order."""
    leaves = pytree.tree_leaves(output)
    return [tensor_at(leaf, None) for leaf in leaves if _holds_numbers(leaf)]


def joined_rows(outputs: Sequence[Any], counts: Sequence[int]) -> Any:
    """One output for the items of several batches, which had that many each."""
    pairs = list(zip(outputs, counts, strict=True))
    if all(isinstance(each, list) and len(each) == count for each, count in pairs):
        return [entry for each in outputs for entry in each]

    def joined(*parts: Any) -> Any:
        if parts[0] is None:
            return None
        if [getattr(each, "shape", ())[:1] for each in parts] != [(count,) for count in counts]:
            raise MemoryError(
                "The GPU has too little free memory for a batch, and smaller ones cannot be "
                'joined, since not all outputs have a row for each image. Use device="cpu".'
            )
        return torch.cat(parts) if isinstance(parts[0], Tensor) else np.concatenate(parts)

    return pytree.tree_map(joined, *outputs)


def find_axes(
    values: Tensor, images: Shape, first_shapes: Collection[Shape], first_by_type: bool = False
) -> Axes | None:
    """The axes of a layer's `values` for a batch of shape `images`; None if none counts images.

    Args:
        first_shapes: Those that channels-first modules, such as convolutions, gave for one image
            earlier in this pass.
        first_by_type: Whether the layer is such a module itself.
    """
    if values.shape[:1] != images[:1]:
        sequence_first = values.ndim == 3 and values.shape[1] == images[0]
        return Axes(batch=1, channels_last=True) if sequence_first else None
    shape = tuple(values.shape[1:])
    # A shape that reads the same with its channels moved to the end says nothing.
    if first_by_type or (shape in first_shapes and shape != (*shape[1:], *shape[:1])):
        return Axes()
    if len(shape) != 3:
        return Axes(channels_last=len(shape) == 2)
    first, last = shape[1:], shape[:2]
    tests = [(first[0] == first[1], last[0] == last[1])]
    if len(images) == 4:
        tests.insert(0, (_has_aspect(first, images[2:]), _has_aspect(last, images[2:])))
    for fits_first, fits_last in tests:
        if fits_first != fits_last:
            return Axes(channels_last=fits_last)
    # Neighboring positions of a map are alike, and neighboring channels are not.
    rough_first, rough_last = (values.float().diff(dim=axis).abs().mean() for axis in (1, 3))
    clear = max(rough_first, rough_last) > _CLEARLY_ROUGHER * min(rough_first, rough_last)
    return Axes(channels_last=bool(clear and rough_last > rough_first), guessed=not clear)


def pooled(values: Tensor, pool: str, axes: Axes | None = None) -> tuple[Tensor, str]:
    """An (n, d) copy of `values`, and how it was reduced ("" if it was not).

    Without `axes` it goes by the shape alone, as the repaired models of release 0.1.0 do.
    """
    if axes is None:
        square_last = values.ndim == 4 and values.shape[1] == values.shape[2] != values.shape[3]
        axes = Axes(channels_last=values.ndim == 3 or square_last)
    if values.dtype != torch.float64:
        values = values.float()
    values = values.movedim(axes.batch, 0)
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
    last = has_channels_last(pool, axes)
    words = "mean over tokens" if last and values.ndim == 3 else "mean over positions"
    if axes.guessed and not pool.startswith("channels"):
        words += ' (its channels are guessed to come first; if not, pass pool="channels_last")'
    return values.mean(tuple(range(2 - last, values.ndim - last))), words


def as_maps(output: Tensor, channels_last: bool) -> Tensor:
    """A segmenter's `output` as (n, channels, height, width)."""
    if output.ndim == 3:
        return output[:, None]
    return output.movedim(-1, 1) if channels_last else output


def at_points(maps: Tensor, points: Tensor) -> Tensor:
    """What `maps` (n, d, height, width) hold at `points` (n, p, 2), as (n, p, d).

    A point is its x and y, from −1 at the left and the top edge to 1 at the others. Two of them,
    (n, p, 4), are the corners of a box, over which the mean is taken.
    """
    if points.shape[-1] == 4:
        shares = (torch.cartesian_prod(*[torch.arange(_BOX_POINTS)] * 2) + 0.5) / _BOX_POINTS
        inside = torch.lerp(points[:, :, None, :2], points[:, :, None, 2:], shares)
        return at_points(maps, inside.flatten(1, 2)).unflatten(1, inside.shape[1:3]).mean(2)
    grid = points.to(maps.device)[:, None]
    return functional.grid_sample(maps.float(), grid, "bilinear", "border", False)[:, :, 0].mT


def has_channels_last(pool: str, axes: Axes) -> bool:
    """Whether the channels are the last axis: as `pool` says, or else as the trial found."""
    return {"channels_first": False, "channels_last": True}.get(pool, axes.channels_last)


def _has_aspect(sides: Shape, image_sides: Shape) -> bool:
    """Whether a map of these `sides` could be the image, scaled down and rounded."""
    scale = max(sides) / max(image_sides)
    return all(
        abs(side - scale * full) <= 1 + side / 10
        for side, full in zip(sides, image_sides, strict=True)
    )


def _holds_numbers(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return is_array or isinstance(value, Tensor)
