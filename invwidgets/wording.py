"""Shares as they read in a sentence."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np


def percent(share: float) -> str:
    """A score as "91 %". It reads 0 or 100 only if it is exactly that."""
    return f"{points(share, 0, 1, whole_from=0.02)} %"


def points(share: float, *marks: float, whole_from: float = 0.095) -> str:
    """A share in points, with enough digits to show on which side of each of `marks` it lies."""
    for digits in range(0 if abs(share) >= whole_from else 1, 7):
        rounded = round(100 * share, digits)
        sides = ((round(share - mark, 9), rounded - round(100 * mark, 9)) for mark in marks)
        if all(np.sign(true) == np.sign(shown) for true, shown in sides):
            break
    return f"{rounded:z.{digits}f}".removesuffix(".0").replace("-", "−")


def counted(count: int, noun: str, plural: str = "") -> str:
    """A number with its noun, as "2,000 images"."""
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"


def listed(items: Sequence[str]) -> str:
    """Some items, as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def aligned(cells: list[list[str]]) -> list[str]:
    """The rows of a table as lines of text."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def duration(seconds: float) -> str:
    """A time as "45 s" or "3 min"."""
    if seconds < 90:
        return f"{max(5, 5 * round(seconds / 5))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def signed(share: float, *marks: float) -> str:
    """A gain in points with its sign, as "+26" or "−0.4"."""
    return ("+" if share > 0 else "") + points(share, 0, *marks)


def unused_name(wanted: str, taken: Iterable[str]) -> str:
    """The `wanted` name, with a number after it if it is `taken`."""
    taken, names = set(taken), (f"{wanted} {number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([wanted], names) if each not in taken)
