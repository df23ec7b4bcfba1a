"""The line of Python that opens an explorer as it is now."""

import inspect
import os
from collections.abc import Callable, Mapping
from numbers import Number
from typing import Any

from IPython.core.getipython import get_ipython

from invwidgets.transforms.builtin import SWEEPS, Operation
from invwidgets.transforms.sweep import Sweep

_LONGEST = 200


def changed_arguments(function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, str]:
    """The `arguments` that differ from the defaults, as code. It holds on to none of them."""
    parameters = inspect.signature(function).parameters
    return {
        name: as_code(value) or name
        for name, value in arguments.items()
        if not _is_default(value, parameters[name].default)
    }


def as_code(value: Any) -> str | None:
    """A literal, a call that makes a sweep, or the notebook's own name for `value`."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if hasattr(value, "item") and getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, int | float | str | None):
        return repr(value)
    variables = getattr(get_ipython(), "user_ns", {})
    for name, known in list(variables.items()):
        if known is value and not name.startswith("_"):
            return name
    if isinstance(value, Sweep):
        return _sweep(value)
    if isinstance(value, list | tuple | dict) and len(value) <= _LONGEST:
        items = value.items() if isinstance(value, dict) else ([each] for each in value)
        parts = [list(map(as_code, item)) for item in items]
        if all(map(all, parts)):
            inside = ", ".join(": ".join(map(str, part)) for part in parts)
            if isinstance(value, tuple):
                return f"({inside},)" if len(value) == 1 else f"({inside})"
            return f"{{{inside}}}" if isinstance(value, dict) else f"[{inside}]"
    return None


def _is_default(value: Any, default: Any) -> bool:
    return (type(value) is type(default) or isinstance(value, Number)) and value == default


def _sweep(sweep: Sweep) -> str | None:
    if not isinstance(sweep.fn, Operation) or sweep.name != sweep.fn.name:
        return None
    make, ends = SWEEPS[sweep.name], sweep.values[[0, -1]].tolist()
    options = {
        key: v
        for key, v in sweep.fn.to_settings().items()
        if key in inspect.signature(make).parameters
    }
    keywords = (f"{key}={text}" for key, text in changed_arguments(make, options).items())
    numbers = [repr(number).removesuffix(".0") for number in (*ends, len(sweep))]
    if ends[0] > ends[1] or make(*ends, len(sweep)).values.tolist() != sweep.values.tolist():
        numbers = [f"values={sweep.values.tolist()}"]
    return f"iw.{sweep.name}({', '.join([*numbers, *keywords])})"


def explore_call(arguments: Mapping[str, str], state: Mapping[str, str], missing: list[str]) -> str:
    """The call, from the code of its arguments and traits. `missing` is what it cannot restore."""
    parts = [f"{name}={text}" for name, text in arguments.items()]
    if state:
        parts.append(f"state={{{', '.join(f'{name!r}: {text}' for name, text in state.items())}}}")
    comment = f"  # without {' and '.join(missing)}" if missing else ""
    return f"iw.explore({', '.join(parts)}){comment}"
