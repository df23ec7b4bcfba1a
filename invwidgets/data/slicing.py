"""The argument `by`: the ways in which a user divides the items into slices."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise
from typing import Any

import numpy as np

from invwidgets.data.labels import is_missing
from invwidgets.validation import Array, as_array

# Numbers are cut into ranges, unless there are few of them. Whole ones are often codes.
_RANGES, _FEW_WHOLE_NUMBERS, _FEW_FRACTIONS = 4, 20, 5
_STRAY_WORDS = 3  # such as "unknown", which are slices of their own among many numbers
_USELESS_SIZE = 5
_NUMBER = re.compile(r"[-+]?(0|[1-9]\d*)?([.,]\d+)?(?<=\d)([eE][-+]?\d+)?")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?")
_TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)(:[0-5]\d(\.\d+)?)?")
UNTITLED = "slice"
_MISSING = "(missing)"


@dataclass(frozen=True, eq=False)
class Slicing:
    """One slice for each item."""

    by: str  # such as "camera"
    names: tuple[str, ...]
    codes: Array  # (n,) indices into `names`


def requested(by: Any) -> dict[str, Any]:
    """Each slicing of `by` under its title: a column's name, a function of a path, or values."""
    if by is None:
        return {}
    if isinstance(by, Mapping) or hasattr(by, "columns"):
        return {str(title): by[title] for title in by}
    is_several = isinstance(by, list | tuple) and not all(map(_is_value, by))
    are_names = isinstance(by, list | tuple) and all(isinstance(each, str) for each in by)
    # Names of columns are few and all differ, as no values of a useful slicing do.
    are_names = are_names and len(set(by)) == len(by) <= _FEW_WHOLE_NUMBERS
    found: dict[str, Any] = {}
    for number, each in enumerate(entries := by if is_several or are_names else [by]):
        title = each if isinstance(each, str) else getattr(each, "name", None)
        title = getattr(each, "__name__", title)
        if not isinstance(title, str) or title in (*found, "<lambda>"):
            title = UNTITLED if len(entries) == 1 else f"by[{number}]"
        found[title] = each
    return found


def column_names(by: Any) -> tuple[str, ...]:
    """The columns of the data that `by` names."""
    return tuple(each for each in requested(by).values() if isinstance(each, str))


def slicing_of(title: str, values: Any, count: int) -> Slicing:
    """Divide `count` items by their `values`. Numbers, dates and times of day give ranges."""
    cells = list(_cells(title, values, count))
    known = Counter(cell for cell in cells if cell != _MISSING)
    is_categorical = str(getattr(values, "dtype", "")) == "category"
    name_of = {} if is_categorical else _ranges(known)
    name_of |= _spellings(Counter({k: v for k, v in known.items() if k not in name_of}))
    names = [*dict.fromkeys(name_of.values()), *([_MISSING] if known.total() < count else [])]
    code_of = {name: code for code, name in enumerate(names)}
    codes = np.array([code_of[name_of.get(cell, cell)] for cell in cells])
    if len(names) > _FEW_WHOLE_NUMBERS and np.median(np.bincount(codes)[codes]) < _USELESS_SIZE:
        raise ValueError(
            f"by= gives {len(names):,} slices of {title}, such as {names[0]!r}, and nearly all are "
            "too small to judge. Give fewer different values. Numbers, and dates that are written "
            "as 2024-03-17, are cut into ranges."
        )
    return Slicing(title, tuple(names), codes)


def _is_value(entry: Any) -> bool:
    return not callable(entry) and (isinstance(entry, str) or np.ndim(entry) == 0)


def _cells(title: str, values: Any, count: int) -> Iterator[str]:
    """The values as a table would hold them."""
    if not isinstance(values, list | tuple):
        values = as_array("by", values)
        values = values[:, 0] if values.shape[1:] == (1,) else values
    if np.ndim(values[:1] if isinstance(values, list | tuple) else values) != 1:
        raise ValueError(
            f"by= needs one value for each image, or the name of a column, and {title} is neither. "
            "For several ways to slice, pass a list or a dict of those."
        )
    if len(values) != count:
        raise ValueError(
            f"The lengths differ: {count} images but {len(values)} values of by=. Give one for "
            "each image."
        )
    for value in values:
        if isinstance(value, np.timedelta64 | timedelta):
            value = value / np.timedelta64(1, "s")
        value = value.item() if hasattr(value, "detach") else value
        cell = "" if value is None else " ".join(str(value).split())
        yield _MISSING if is_missing(cell) else cell


def _spellings(cells: Counter[str]) -> dict[str, str]:
    """Each text's slice, in sorted order. Letter case makes no new one."""
    usual = {cell.casefold(): cell for cell, _ in reversed(cells.most_common())}
    return {cell: usual[cell.casefold()] for cell in sorted(cells)}


def _ranges(cells: Counter[str]) -> dict[str, str]:
    """The slice of each number, date or time of day, in rising order; empty if they are words."""
    kinds: list[tuple[re.Pattern[str], Callable[[str], Any]]] = [
        (_NUMBER, lambda cell: float(cell.replace(",", "."))),
        (_MOMENT, lambda cell: np.datetime64(cell, "s").astype(float)),
        (_TIME_OF_DAY, lambda cell: np.polyval([int(part) for part in cell.split(":")[:2]], 60)),
    ]
    pattern, read = max(kinds, key=lambda kind: sum(map(bool, map(kind[0].fullmatch, cells))))
    ordered = sorted(filter(pattern.fullmatch, cells), key=read)
    strays = _STRAY_WORDS if len(ordered) > _FEW_WHOLE_NUMBERS else 0
    if not ordered or len(cells) - len(ordered) > strays:
        return {}
    numbers, first = np.unique(list(map(read, ordered)), return_index=True)
    texts = [ordered[at] for at in first]
    are_whole = not (numbers % 1).any()
    starts = np.arange(len(numbers))
    if len(numbers) > (_FEW_WHOLE_NUMBERS if are_whole else _FEW_FRACTIONS):
        sizes = np.add.reduceat([cells[cell] for cell in ordered], first)
        quarter = (sizes.cumsum() - sizes / 2) * _RANGES // sizes.sum()
        starts = np.unique(quarter, return_index=True)[1]
    elif not are_whole:  # They may be versions, of which 1.1 is not 1.10.
        return {cell: cell for cell in ordered}
    ends = [(start, stop - 1) for start, stop in pairwise([*starts, len(numbers)])]
    if pattern is _NUMBER:
        texts = _shortened(numbers, sorted({at for pair in ends for at in pair}), are_whole)
    elif pattern is _MOMENT:
        texts = [re.sub(r"[ T]00:00(:00)?(\.0+)?$|\.0+$", "", text) for text in texts]
    names = [" to ".join(dict.fromkeys(texts[at] for at in pair)) for pair in ends]
    places = np.searchsorted(numbers[starts], list(map(read, ordered)), "right") - 1
    return {cell: names[place] for cell, place in zip(ordered, places, strict=True)}


def _shortened(numbers: Array, shown: list[int], are_whole: bool) -> list[str]:
    """The `numbers` as text, with enough digits to tell apart those that are `shown`."""
    digits = 17 if are_whole else 3
    while len({f"{numbers[at]:.{digits}g}" for at in shown}) < len(shown):
        digits += 1
    return [f"{float(f'{each:.{digits}g}'):z.15g}".replace("-", "−") for each in numbers]
