"""Matches the items of a real condition to those of the data."""

from collections import Counter
from dataclasses import replace
from operator import itemgetter
from pathlib import PurePath
from typing import NoReturn

import numpy as np

from invwidgets.data.boxes import has_objects
from invwidgets.data.columns import TargetKind
from invwidgets.data.dataset import DataError, Dataset
from invwidgets.data.loading import load_data
from invwidgets.transforms.conditions import Condition
from invwidgets.wording import counted

_NAMED = 5
_DECODED_BYTES = 128 * 2**20


def paired(data: Dataset, condition: Condition, layout: str | None) -> Dataset:
    """The items of a `condition` in the order of `data`, with their own targets if they have any.

    Its notes name the files that have no counterpart.
    """
    name = condition.name
    kind: TargetKind = "class" if data.targets is None else "any"
    kind = "boxes" if has_objects(data) else kind
    try:
        value_range = getattr(data, "value_range", None)
        other = load_data(
            condition.data, layout, value_range, targets=kind, skip_broken=data.skip_broken
        )
    except (TypeError, ValueError) as error:
        raise DataError(f"For the condition {name!r}: {error}") from error
    places = _places(data, other, name)
    missing = [data.name(at) for at, place in enumerate(places) if place < 0]
    spare = [other.name(at) for at in np.setdiff1d(np.arange(len(other)), places).tolist()]
    notes = [f"{name!r} lacks {_listed(missing)}."] * bool(missing)
    notes += [f"Only {name!r} has {_listed(spare)}."] * bool(spare)
    if missing and not (
        data.skip_broken and len(missing) < len(data) and data.names and other.names
    ):
        cure = "To test only the others, pass skip_broken=True."
        raise DataError(
            " ".join([*notes, cure if len(missing) < len(data) else "Give both the same names."])
        )
    _check_labels(data, other, places, name)
    is_array = isinstance(other.items, np.ndarray)
    items = other.items
    if places != list(range(len(other))):
        items = items[places] if is_array else [items[at] if at >= 0 else _absent for at in places]
    targets = other.targets
    if targets is not None and data.targets is not None:
        targets = [
            targets[at] if at >= 0 else own for at, own in zip(places, data.targets, strict=True)
        ]
    return replace(
        data,
        items=items,
        names=[
            f"{other.name(at) if at >= 0 else data.name(own)} of {name!r}"
            for own, at in enumerate(places)
        ],
        targets=targets if data.targets is not None else None,
        mapped=other.mapped,
        notes=tuple(notes),
    ).unread(_DECODED_BYTES)


def _places(data: Dataset, other: Dataset, name: str) -> list[int]:
    """The position in `other` of each item of `data`, or −1."""
    if not data.names and not other.names:
        if len(data) != len(other):
            raise DataError(
                f"The data has {counted(len(data), data.noun)}, and {name!r} has {len(other):,}. "
                "Arrays are matched by position, so give as many of each."
            )
        return list(range(len(data)))
    if not data.names or not (other.names or data.name(0).startswith(f"{data.noun} ")):
        raise DataError(
            f"Of the data and {name!r}, only one has file names. Give both as files, which are "
            "matched by name, or both as arrays, which are matched by position."
        )
    paths = [[_parts(each.name(at)) for at in range(len(each))] for each in (data, other)]
    # Names may repeat in several folders, so as many of those count as tell all files apart.
    for depth in range(1, 1 + max(len(parts) for each in paths for parts in each)):
        ours, theirs = ([parts[-depth:] for parts in each] for each in paths)
        place_of = {key: at for at, key in enumerate(theirs)}
        if len(set(ours)) == len(ours) and len(place_of) == len(theirs):
            return [place_of.get(key, -1) for key in ours]
    twice = max((Counter(each).most_common(1)[0] for each in paths), key=itemgetter(1))[0]
    raise DataError(
        f"The data or {name!r} has {PurePath(*twice)} with two suffixes, or lists it twice, so it "
        "is unclear which is whose. Keep one."
    )


def _parts(name: str) -> tuple[str, ...]:
    path = PurePath(name)
    return *path.parent.parts, path.stem


def _check_labels(data: Dataset, other: Dataset, places: list[int], name: str) -> None:
    if data.labels is None or other.labels is None:
        return
    for own, at in ((own, at) for own, at in enumerate(places) if at >= 0):
        ours, theirs = (
            data.labels.names[data.labels.codes[own]],
            other.labels.names[other.labels.codes[at]],
        )
        if ours != theirs and theirs in data.labels.names:
            raise DataError(
                f"{data.name(own)} is of the class {ours!r}, and its counterpart in {name!r} of "
                f"{theirs!r}. Give photos of the same items, under the same names or in one order."
            )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)
    return ", ".join(names[:_NAMED]) + more


def _absent() -> NoReturn:
    raise OSError("there is no such file")
