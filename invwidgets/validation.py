"""Argument checks whose messages name the cause and the cure. `what` is the argument's name."""

import difflib
import functools
import inspect
import math
import numbers
import re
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


def known_keywords(function: Callable[P, R]) -> Callable[P, R]:
    """Make a misspelled keyword's TypeError suggest the right one."""
    known = [name for name in inspect.signature(function).parameters if name != "self"]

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


def takes_options(*sources: Callable[..., Any]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """A decorator for a function whose `**options` are the keyword-only arguments of `sources`.

    They join its signature and the "Args:" that end its docstring, and any other is refused.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature, text = inspect.signature(function), inspect.cleandoc(function.__doc__ or "")
        found = {n: p for n, p in signature.parameters.items() if p.kind != p.VAR_KEYWORD}
        text += "" if "\nArgs:" in text else "\n\nArgs:"
        for source in sources:
            for name, parameter in inspect.signature(source).parameters.items():
                if parameter.kind == parameter.KEYWORD_ONLY and name not in found:
                    found[name] = parameter
                    entry = re.search(
                        rf"\n    {name}:.*(\n {{8}}.*)*", inspect.getdoc(source) or ""
                    )
                    text += entry[0] if entry else ""
        vars(function)["__signature__"] = signature.replace(parameters=list(found.values()))
        function.__doc__ = text
        return known_keywords(function)

    return decorate


def takes_arguments(function: Any, count: int) -> bool:
    """Whether `function` can be called with that many arguments, as far as its signature tells."""
    try:
        inspect.signature(function, follow_wrapped=False).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # It is compiled, and has no signature.
        pass
    return True
