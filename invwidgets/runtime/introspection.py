"""Looks into functions, classes and objects: whose code they are, and what they read and hold."""

import dis
import importlib.metadata
import importlib.util
import inspect
import platform
import sys
import types
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import takewhile
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, Generic

_VARIABLE_LOADS = (
    *("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"),
    *("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"),
)
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_APPENDING = ("append", "extend", "add")
_IMMUTABLE_TYPE_FLAG = 1 << 8


@dataclass(frozen=True, kw_only=True)
class Usage:
    """The names that a function uses, together with the functions defined inside it.

    To accumulate is to add to a value without looking at it: `n += 1` or `seen.append(x)`.
    """

    # A path is a variable and the attributes that follow it, such as ("np", "linalg", "norm").
    global_paths: tuple[tuple[str, ...], ...]
    closure_paths: tuple[tuple[str, ...], ...]
    variables_only_accumulated: frozenset[str]
    attributes_read: frozenset[str]
    attributes_accumulated: frozenset[str]
    imports: tuple[str, ...]  # a relative one starts with a dot
    texts: frozenset[str]  # the string constants


@lru_cache(1024)
def usage_of(code: CodeType) -> Usage:
    """What `code` reads, accumulates into and imports."""
    global_paths: list[tuple[str, ...]] = []
    closure_paths: list[tuple[str, ...]] = []
    imports: list[str] = []
    texts: set[str] = set()
    # Both count by ("variable" or "attribute", name). Each accumulation has exactly one load.
    loads: Counter[tuple[str, str]] = Counter()
    accumulations: Counter[tuple[str, str]] = Counter()
    for block in _blocks(code):
        texts.update(constant for constant in block.co_consts if isinstance(constant, str))
        steps = [
            step
            for step in dis.get_instructions(block)
            if step.opname not in ("EXTENDED_ARG", "SWAP")
        ]
        for index, step in enumerate(steps):
            if step.opname in (*_VARIABLE_LOADS, *_ATTRIBUTE_LOADS):
                following = (steps[later] for later in range(index + 1, len(steps)))
                attributes = [each.argval for each in takewhile(_continues_path, following)]
                kind = "variable" if step.opname in _VARIABLE_LOADS else "attribute"
                loads[kind, step.argval] += 1
                if len(attributes) == 1 and attributes[0] in _APPENDING:
                    accumulations[kind, step.argval] += 1
                if kind == "variable":
                    paths = closure_paths if "DEREF" in step.opname else global_paths
                    paths.append((step.argval, *attributes))
            elif step.opname == "BINARY_OP" and step.argrepr == "+=":
                store = steps[index + 1]
                if store.opname == "STORE_ATTR":
                    accumulations["attribute", store.argval] += 1
                elif store.opname in ("STORE_GLOBAL", "STORE_DEREF"):
                    accumulations["variable", store.argval] += 1
            elif step.opname == "IMPORT_NAME":
                imports.append("." * steps[index - 2].argval + step.argval)
    reads = loads - accumulations
    return Usage(
        global_paths=tuple(dict.fromkeys(global_paths)),
        closure_paths=tuple(dict.fromkeys(closure_paths)),
        variables_only_accumulated=_names("variable", accumulations) - _names("variable", reads),
        attributes_read=_names("attribute", reads),
        attributes_accumulated=_names("attribute", accumulations),
        imports=tuple(imports),
        texts=frozenset(texts),
    )


def _blocks(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of the functions, classes and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _blocks(constant)


def _continues_path(step: dis.Instruction) -> bool:
    # After a jump, as in `(a if x else b).name`, the attribute may be another value's.
    return step.opname in ("LOAD_ATTR", "LOAD_METHOD") and not step.is_jump_target


def _names(kind: str, counts: Counter[tuple[str, str]]) -> frozenset[str]:
    return frozenset(name for each, name in counts if each == kind)


def library_version(module: str) -> str | None:
    """The version of the installed library that holds `module`; None for the user's own code."""
    package = module.partition(".")[0]
    if package in ("", "__main__"):
        return None
    if package in sys.modules:
        names = vars(sys.modules[package])
        location = names.get("__file__") or next(iter(names.get("__path__", ())), None)
    elif spec := importlib.util.find_spec(package):
        location = spec.origin if spec.has_location else None
    else:
        return None
    return _version_at(package, location)


@cache
def _version_at(package: str, location: str | None) -> str | None:
    folders = Path(location or "").parts
    if package == "invwidgets" or "site-packages" in folders or "dist-packages" in folders:
        if version := getattr(importlib.import_module(package), "__version__", None):
            return str(version)
        distributions = importlib.metadata.packages_distributions().get(package, ())
        return " ".join(sorted(map(importlib.metadata.version, distributions))) or None
    standard = location is None or location.startswith(sys.base_prefix)
    return platform.python_version() if standard and package in sys.stdlib_module_names else None


def is_library_function(function: Any) -> bool:
    """Whether `function` was defined in an installed library."""
    if type(function) is not FunctionType:
        return library_version(getattr(function, "__module__", None) or "") is not None
    module = function.__globals__.get("__name__") or ""
    own_globals = getattr(sys.modules.get(module), "__dict__", None) is function.__globals__
    return own_globals and library_version(module) is not None


def is_library_class(kind: type) -> bool:
    """Whether `kind` is a fixed class of an installed library, and not one made on demand."""
    return bool(library_version(kind.__module__)) and (
        is_native_class(kind) or ("<locals>" not in kind.__qualname__ and is_importable(kind))
    )


def is_importable(value: Any) -> bool:
    """Whether a function or a class is what its module has under its name."""
    found = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return getattr(found, "__func__", found) is value


def is_patch(method: FunctionType) -> bool:
    """Whether the user put `method` into a library's class. Generated methods have no module."""
    inner = inspect.unwrap(method)
    return any(
        each.__globals__.get("__name__") in sys.modules and not is_library_function(each)
        for each in (method, inner)
        if type(each) is FunctionType
    )


def is_native_class(kind: type) -> bool:
    """Whether `kind` is written in a compiled language."""
    compiled_new = type(vars(kind).get("__new__")) is types.BuiltinFunctionType
    return compiled_new or bool(kind.__flags__ & _IMMUTABLE_TYPE_FLAG)


def has_native_state(kind: type) -> bool:
    """Whether instances hold more than their attributes."""
    return any(is_native_class(base) for base in kind.__mro__[:-1] if base is not Generic)


def attributes_of(value: Any) -> dict[str, Any]:
    """An object's attributes and slots, but for what a library's properties have cached there."""
    kind: type = type(value)
    attributes = dict(vars(value)) if kind.__dictoffset__ else {}
    for name in _cached_properties(kind):
        attributes.pop(name, None)
    for name, slot in _slots(kind):
        with suppress(AttributeError):  # It has not been set.
            attributes[name] = slot.__get__(value)
    return attributes


@lru_cache(256)
def _cached_properties(kind: type) -> list[str]:
    members = [m for base in kind.__mro__ if is_library_class(base) for m in vars(base).items()]
    return [name for name, member in members if type(member) is cached_property]


@lru_cache(256)
def _slots(kind: type) -> list[tuple[str, Any]]:
    members = [m for base in kind.__mro__ if "__slots__" in vars(base) for m in vars(base).items()]
    return [(name, member) for name, member in members if inspect.ismemberdescriptor(member)]


def closure_of(function: FunctionType) -> dict[str, Any]:
    """The variables that `function` takes from the functions around it."""
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has not been set.
            variables[name] = cell.cell_contents
    return variables
