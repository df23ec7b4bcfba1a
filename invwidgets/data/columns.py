"""What the user and the task say about the columns and the targets of the data."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, NoReturn, TypeAlias

# What each item's target is: one class or a mask, several classes, numbers, boxes, or anything.
TargetKind: TypeAlias = Literal["class", "classes", "numbers", "boxes", "any"]


class Columns(NamedTuple):
    """The columns that are asked for by name, and what the targets are."""

    by: tuple[str, ...] = ()
    labels: tuple[Any, ...] = ()  # names or positions; without any, the reader finds them
    targets: TargetKind = "class"


def refuse_column(option: str, name: object, present: Sequence[Any]) -> NoReturn:
    """Raise an error on a column that an `option` names, and that is not among those `present`."""
    cure = "Leave it out."
    if option == "by":
        cure = "Pass a value for each image instead, or for files a function of each one's path."
    if present := [each for each in present if each != ""]:
        cure = f"Its columns are {', '.join(map(repr, present))}."
    raise ValueError(f"{option}= names {name!r}, and the data has no such column. {cure}")
