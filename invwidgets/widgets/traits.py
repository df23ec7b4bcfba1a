"""Typed traits. A bad value raises `TypeError` or `ValueError` with its cure, and changes nothing.

traitlets' own types raise neither, and refuse NumPy's numbers.
"""

import numbers
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import traitlets

from invwidgets.validation import one_of, pair, real

T = TypeVar("T")


# As a TraitError, either also undoes all changes inside `hold_trait_notifications`.
class TraitTypeError(TypeError, traitlets.TraitError):
    """A trait was given a value of the wrong type."""


class TraitValueError(ValueError, traitlets.TraitError):
    """A trait was given a value that it does not allow."""


if TYPE_CHECKING:
    _TraitType = traitlets.TraitType
else:  # In traitlets 5.7, which Colab has, it takes no type arguments.

    class _TraitType(traitlets.TraitType):
        __class_getitem__ = classmethod(lambda cls, _: cls)


class Trait(_TraitType[T, Any]):
    """A trait of one of our widgets, whose values pass through `convert(name, value)`.

    What depends on the widget's other traits is checked after that, by a `traitlets.validate`.
    """

    def __init__(
        self, convert: Callable[[str, Any], T], default: Any = None, *, help: str = ""
    ) -> None:
        super().__init__(help=help)
        self._convert, self.default_value = convert, default

    def set(self, obj: Any, value: Any) -> None:
        obj._check_open()
        try:
            converted = self._convert(self.name or "", value)
        except (TypeError, ValueError) as error:
            raise _as_trait_error(error) from None
        super().set(obj, converted)

    def _cross_validate(self, obj: Any, value: Any) -> Any:
        try:
            return super()._cross_validate(obj, value)
        except (TypeError, ValueError) as error:
            raise _as_trait_error(error) from None


def optional(convert: Callable[[str, Any], T]) -> Callable[[str, Any], T | None]:
    """`convert`, for a trait that may also be None."""
    return lambda name, value: None if value is None else convert(name, value)


def text(name: str, value: Any) -> str:
    """`value`, if it is a string."""
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a name, not {value!r}.")
    return value


def name_in(known: Iterable[str]) -> Callable[[str, Any], str]:
    """What converts the values of a trait that takes one of the `known` names."""
    return lambda name, value: one_of(name, text(name, value), known)


def integer(name: str, value: Any) -> int:
    """`value` as an int, if it is a whole number."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    return int(value)


def flag(name: str, value: Any) -> bool:
    """`value` as a bool, if it is True, False, 1 or 0."""
    if not isinstance(value, numbers.Integral | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def interval(name: str, value: Any) -> tuple[float, float]:
    """`value` as two floats, if it is a pair of finite numbers."""
    low, high = pair(name, value)
    return real(f"An end of the {name}", low), real(f"An end of the {name}", high)


def index_pair(name: str, value: Any) -> tuple[int, int]:
    """`value` as two ints, if it is a pair of whole numbers."""
    row, column = pair(name, value)
    return integer(f"An index of {name}", row), integer(f"An index of {name}", column)


def _as_trait_error(error: Exception) -> Exception:
    return (TraitTypeError if isinstance(error, TypeError) else TraitValueError)(*error.args)
