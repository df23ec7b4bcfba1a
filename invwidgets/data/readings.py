"""What reading each image found out, and the notes that follow from that."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from invwidgets.data.bands import Change

# Images that together use at most this share of their range get a note. 14 of 16 bits do.
SLIVER = 0.25


class Reading(NamedTuple):
    """What reading one image found out."""

    digest: bytes  # of its pixels in the frame
    kind: str = ""  # the type of its stored values
    extremes: tuple[float, float] = (0, 1)  # its lowest and highest stored value
    range: tuple[float, float] = (0, 1)  # the stored values that count as black and white
    clipped: float = 0  # the share of its values that lie beyond those
    changes: frozenset[Change] = frozenset()


def notes_on(readings: Sequence[Reading], range_is_given: bool) -> Iterator[str]:
    """What the user should know about how these images were read."""
    count = len(readings)
    changes = Counter(change for each in readings for change in each.changes)
    for change in Change:
        if changes[change]:
            yield change.value.format(f"Of {count:,} images, {changes[change]:,}")
    kinds = sorted({each.kind for each in readings} - {""})
    if range_is_given and len(kinds) > 1:
        yield f"The images are of several types, {' and '.join(kinds)}; value_range applies to all."
    for kind in kinds:
        yield from _notes_on_range([each for each in readings if each.kind == kind], kind)


def _notes_on_range(readings: list[Reading], kind: str) -> Iterator[str]:
    low = min(each.extremes[0] for each in readings)
    high = max(each.extremes[1] for each in readings)
    black, white = readings[0].range
    values = f"The {kind} images run from {low:.6g} to {high:.6g}"
    if clipped := sum(each.clipped for each in readings) / len(readings):
        yield (
            f"{values}, and {float(f'{100 * clipped:.2g}'):g} % of their values are clipped to "
            f"value_range, {black:g} to {white:g}."
        )
    elif high - low <= SLIVER * (white - black):
        look = "dark" if high - black <= 2 * SLIVER * (white - black) else "faint"
        bits = next((each for each in (8, 10, 12, 14) if high < 2**each <= white), None)
        example = f", such as (0, {2**bits - 1}) for {bits}-bit data" if bits else ""
        yield (
            f"{values}, with black at {black:g} and the white level at {white:g}, so the model "
            f"sees them {look}. If it was trained on another range, pass value_range={example}."
        )
