"""A sweep whose values are other photos of the same items, and no transform."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from invwidgets.runtime.limits import check_steps
from invwidgets.transforms.sweep import Sweep

ORIGINAL = "original"


@dataclass(frozen=True, eq=False)
class Condition:
    """The items once more, as the user gave them."""

    name: str
    data: Any


@dataclass(frozen=True, eq=False)
class Conditions:
    """Stands in for a transform. The value 0 is the data itself, and the others count from 1."""

    conditions: tuple[Condition, ...]

    @property
    def words(self) -> tuple[str, ...]:
        """The name of each value."""
        return ORIGINAL, *(each.name for each in self.conditions)

    def condition_at(self, value: float) -> Condition | None:
        """The one that a `value` stands for; None for the data itself."""
        return self.conditions[int(value) - 1] if value else None

    def __call__(self, images: Any, value: float) -> Any:
        if value:
            raise TypeError(
                f"{self.words[int(value)]} is a set of photos, and transforms no others."
            )
        return images


def conditions(photos: Mapping[str, Any], name: str = "conditions") -> Sweep:
    """A sweep of real photos of the same items, such as `{"night": "photos-at-night"}`.

    Its value 0 is the data that is tested, and the conditions count from 1.

    >>> day = np.random.default_rng(0).random((20, 28, 28))
    >>> real = iw.conditions({"night": day / 2})
    >>> iw.check("no-augmentation", day, real).values.tolist()
    [0, 1]

    Args:
        photos: Each condition's name, and its images in any form that `data` takes. Files are
            matched by their names without the suffix, and arrays by position. For a segmenter,
            each condition is `(images, masks)`.
        name: The axis label.
    """
    if not isinstance(photos, Mapping) or not photos:
        raise TypeError('photos must be a dict of names and images, such as {"night": "at-night"}.')
    check_steps(len(photos) + 1)
    found = Conditions(tuple(Condition(str(key), data) for key, data in photos.items()))
    if len(set(found.words)) < len(found.words):
        raise ValueError(f"Each condition needs a name of its own, and other than {ORIGINAL!r}.")
    for each in (each for each in found.conditions if each.data is None):
        raise TypeError(f"The condition {each.name!r} is None. Give its images.")
    return Sweep(found, range(len(found.words)), name, identity=0)


def condition_at(sweep: Sweep, value: float | None) -> Condition | None:
    """The condition that a `value` of `sweep` stands for; None if it is a transform's."""
    find = getattr(sweep.fn, "condition_at", None)
    return find(value) if find and value is not None else None


def conditions_of(sweep: Sweep) -> list[Condition]:
    """Those at all of the values of `sweep`."""
    return list(filter(None, (condition_at(sweep, value) for value in sweep.values.tolist())))
