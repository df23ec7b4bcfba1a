"""Argument checks whose messages name the cause and the cure. `what` is the argument's name."""

import difflib
import functools
import inspect
import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
P = ParamSpec("P")
R = TypeVar("R")

_LONGEST_LIST = 20


def suggest(name: object, known: Iterable[object]) -> str:
    """Sentences for an error: the `known` names nearest to a wrong `name`, and all choices."""
    names = [str(choice) for choice in known]
    near = difflib.get_close_matches(str(name), names, n=3, cutoff=0.5)
    guess = f"Did you mean {' or '.join(map(repr, near))}? " if near else ""
    more = ", …" if len(names) > _LONGEST_LIST else "."
    return f"{guess}Choose from: {', '.join(names[:_LONGEST_LIST])}{more}"


def one_of(what: str, name: object, known: Iterable[str]) -> str:
    """Return `name` if it is among `known`."""
    known = list(known)
    if not isinstance(name, str):
        raise TypeError(f"The {what} must be a name, not {name!r}. {suggest('', known)}")
    if name not in known:
        raise ValueError(f"Unknown {what} {name!r}. {suggest(name, known)}")
    return name


def whole(what: str, value: object, least: int, most: int | None = None) -> int:
    """Return `value` as an int if it is a whole number within the bounds."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{what} must be a whole number, not {value!r}.")
    number = int(value)
    if number < least or (most is not None and number > most):
        bounds = f"at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(f"{what} must be {bounds}, but it is {number}.")
    return number


def real(what: str, value: object) -> float:
    """Return `value` as a float if it is a finite number."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{what} must be a number, not {value!r}.")
    if not math.isfinite(value):
        raise ValueError(f"{what} must be a finite number, not NaN or infinity; it is {value}.")
    return float(value)


def confidence_level(confidence: object) -> float:
    """Return `confidence` if an interval can have it."""
    level = real("confidence", confidence)
    if not 0.5 <= level < 1:
        raise ValueError(f"confidence must be from 0.5 to below 1, but it is {level:g}. Try 0.95.")
    return level


def pair(what: str, value: Any) -> tuple[Any, Any]:
    """Return the two items of `value`."""
    try:
        first, second = value
    except (TypeError, ValueError):
        raise TypeError(f"{what} must be a pair of numbers, not {value!r}.") from None
    return first, second


def as_array(what: str, value: Any) -> Array:
    """View a tensor, data frame, image or nested list as an array. It may share memory."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        # NumPy has no bfloat16.
        narrow = value.is_floating_point() and value.element_size() < 4
        return (value.float() if narrow else value).numpy()
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"The {what} differ in shape. Give them all the same size.") from error


def numeric(what: str, value: Any) -> Array:
    """Return `value` as an array, which may share its memory, if it holds real numbers."""
    array = as_array(what, value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"The {what} must be an array of real numbers, not of {array.dtype}.")
    return array


def finite(what: str, value: Any) -> Array:
    """Return `value` as an array, which may share its memory, if it holds only finite numbers."""
    array = numeric(what, value)
    if array.size and not np.isfinite([array.min(), array.max()]).all():
        where = ", ".join(map(str, np.argwhere(~np.isfinite(array))[0]))
        raise ValueError(
            f"The {what} contain NaN or infinity, first at index [{where}]. "
            "Replace or remove those values."
        )
    return array


def read_only(array: Array) -> Array:
    """A view that cannot be written to, for arrays that are handed out and also kept."""
    view = array.view()
    view.flags.writeable = False
    return view


def known_keywords(function: Callable[P, R], *others: Callable[..., Any]) -> Callable[P, R]:
    """Make a misspelled keyword's TypeError suggest the right one, of its own or the `others`'."""
    known = [
        name
        for each in (function, *others)
        for name, parameter in inspect.signature(each).parameters.items()
        if name != "self"
        and parameter.kind not in (parameter.POSITIONAL_ONLY, parameter.VAR_KEYWORD)
    ]

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        for keyword in kwargs:
            if keyword not in known:
                raise TypeError(
                    f"{function.__name__}() got an unexpected keyword argument {keyword!r}. "
                    + suggest(keyword, known)
                )
        return function(*args, **kwargs)

    return checked


def passes_options_to(*others: Callable[..., Any]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """A decorator that refuses keywords known neither to its function nor to the `others`."""
    return lambda function: known_keywords(function, *others)
