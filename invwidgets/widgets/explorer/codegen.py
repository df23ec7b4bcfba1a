"""The line of Python that opens an explorer as it is now."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Number
from typing import Any

from IPython.core.getipython import get_ipython

from invwidgets.transforms.builtin import SWEEPS, Operation
from invwidgets.transforms.sweep import Sweep

_LONGEST = 200


@dataclass(frozen=True)
class Code:
    """A value as Python. It holds on to nothing, so that the value can be freed."""

    text: str | None  # None if the value is no literal, and the notebook has no name for it
    variables: dict[str, int]  # those that `text` uses, each with the `id` of its value

    @classmethod
    def of(cls, value: Any) -> "Code":
        """A literal, a call that makes a sweep, or the notebook's own name for `value`."""
        variables: dict[str, int] = {}
        return cls(_as_text(value, variables), variables)

    @property
    def is_usable(self) -> bool:
        """Whether `text` still gives the value."""
        known = _notebook_variables()
        unchanged = (id(known.get(name)) == kept for name, kept in self.variables.items())
        return self.text is not None and all(unchanged)


def changed_arguments(
    function: Callable[..., Any], arguments: Mapping[str, Any]
) -> dict[str, Code]:
    """The `arguments` that differ from the defaults, as code."""
    parameters = inspect.signature(function).parameters
    return {
        name: Code.of(value)
        for name, value in arguments.items()
        if not _is_default(value, parameters[name].default)
    }


def _notebook_variables() -> dict[str, Any]:
    return getattr(get_ipython(), "user_ns", {})


def _name_of(value: Any) -> str | None:
    known = list(_notebook_variables().items())
    return next((name for name, each in known if each is value and not name.startswith("_")), None)


def _as_text(value: Any, variables: dict[str, int]) -> str | None:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if hasattr(value, "item") and getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, int | float | str | None):
        return repr(value)
    if name := _name_of(value):
        variables[name] = id(value)
        return name
    if isinstance(value, Sweep):
        return _sweep(value)
    if isinstance(value, list | tuple | dict) and len(value) <= _LONGEST:
        items = value.items() if isinstance(value, dict) else ([each] for each in value)
        parts = [[_as_text(each, variables) for each in item] for item in items]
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
    keywords = (f"{key}={code.text}" for key, code in changed_arguments(make, options).items())
    numbers = [repr(number).removesuffix(".0") for number in (*ends, len(sweep))]
    if ends[0] > ends[1] or make(*ends, len(sweep)).values.tolist() != sweep.values.tolist():
        numbers = [f"values={sweep.values.tolist()}"]
    return f"{_package_name() or 'iw'}.{sweep.name}({', '.join([*numbers, *keywords])})"


def _package_name() -> str | None:
    """What the notebook has imported invwidgets as; None if it has not."""
    return _name_of(sys.modules["invwidgets"])


def explore_call(
    arguments: Mapping[str, Code], state: Mapping[str, Code], missing: list[str]
) -> str:
    """The call, from the code of its arguments and traits. `missing` is what it cannot restore.

    A value that has no name in the notebook is left as `...`, and a comment says so.
    """

    def text(code: Code) -> str | None:
        return code.text if code.is_usable else "..."

    parts = [f"{name}={text(code)}" for name, code in arguments.items()]
    if state:
        entries = (f"{name!r}: {text(code)}" for name, code in state.items())
        parts.append(f"state={{{', '.join(entries)}}}")
    unnamed = [name for name, code in (*arguments.items(), *state.items()) if not code.is_usable]
    remarks = [f"without {' and '.join(missing)}"] if missing else []
    remarks += [f"put your {' and '.join(unnamed)} in place of ..."] if unnamed else []
    comment = f"  # {'; '.join(remarks)}" if remarks else ""
    imports = "import invwidgets as iw; " if get_ipython() and not _package_name() else ""
    return f"{imports}{_package_name() or 'iw'}.explore({', '.join(parts)}){comment}"
