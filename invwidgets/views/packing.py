"""Turns what the browser is sent into JSON, which a saved notebook keeps and binary buffers not.

Every message is made of dataclasses. `python -m scripts.protocol` writes their TypeScript types.
"""

import base64
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from functools import cache, partial
from typing import Annotated, Any, Literal, TypeAlias, TypedDict, get_type_hints

import numpy as np

from invwidgets.notes import NoteKind, kind_of
from invwidgets.validation import Array

DType: TypeAlias = Literal["float32", "float64", "uint16", "int32"]


class PackedArray(TypedDict):
    """An array's little-endian bytes, in base 64. The offline page makes ones with a list."""

    dtype: DType
    shape: list[int]
    data: str | list[float]


class PackedNote(TypedDict):
    """A sentence, and what kind of remark it is."""

    text: str
    kind: NoteKind


@dataclass(frozen=True)
class SentAs:
    """Marks a field that travels as another type: `encode(value)` is of `type`."""

    type: Any
    encode: Callable[[Any], Any]


def pack(array: Array, dtype: DType) -> PackedArray:
    """`array` as text, with its elements cast to `dtype`."""
    data = array.astype(np.dtype(dtype).newbyteorder("<")).tobytes()
    return {"dtype": dtype, "shape": list(array.shape), "data": base64.b64encode(data).decode()}


def _pack_curves(curves: Sequence[Array]) -> list[PackedArray]:
    # In full, so that a rate such as 38.95 % rounds as it does in the verdict's text.
    return [pack(curve, "float64") for curve in curves]


def _pack_notes(notes: Sequence[str]) -> list[PackedNote]:
    return [{"text": str(note), "kind": kind_of(note)} for note in notes]


Floats: TypeAlias = Annotated[Array, SentAs(PackedArray, partial(pack, dtype="float32"))]
Integers: TypeAlias = Annotated[Array, SentAs(PackedArray, partial(pack, dtype="int32"))]
OptionalIndices: TypeAlias = Annotated[
    Array | None, SentAs(PackedArray | None, partial(pack, dtype="uint16"))
]
Curves: TypeAlias = Annotated[Sequence[Array], SentAs(list[PackedArray], _pack_curves)]
Notes: TypeAlias = Annotated[Sequence[str], SentAs(list[PackedNote], _pack_notes)]


def to_json(value: Any) -> Any:
    """`value` as plain dicts and lists. JSON has no NaN, so a float that is not finite is None."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if is_dataclass(value):
        return {
            name: None if (item := getattr(value, name)) is None else encode(item)
            for name, encode in _encoders(value.__class__).items()
        }
    return value


@cache
def _encoders(dataclass_type: type) -> dict[str, Callable[[Any], Any]]:
    return {
        name: hint.__metadata__[0].encode if hasattr(hint, "__metadata__") else to_json
        for name, hint in get_type_hints(dataclass_type, include_extras=True).items()
    }
