"""Keys that stand for what a model or a function computes, so that results can be reused."""

import copyreg
import hashlib
import importlib.metadata
import importlib.util
import inspect
import os
import platform
import re
import sys
import threading
import types
import uuid
import weakref
from collections import ChainMap, OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from enum import Enum
from functools import cached_property, partial
from itertools import islice
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from invwidgets.runtime.introspection import (
    attributes_of,
    closure_of,
    has_native_state,
    is_importable,
    is_library_class,
    is_library_function,
    is_native_class,
    is_patch,
    library_version,
    usage_of,
)

# Beyond these, making the key would take longer than it is likely to save.
MAX_VALUES = 10**6
MAX_BYTES = 8 * 10**9
_MAX_PATHS_CHECKED = 100  # in each container, since each takes a call to the file system

_REPORTED_LIBRARIES = (
    *("invwidgets", "torch", "numpy", "scipy", "numba", "PIL"),
    *("timm", "torchvision", "transformers", "sklearn"),
)
_LIBRARY_OF_PREFIX = {"timm": "timm", "torchvision": "torchvision", "hf": "transformers"}

# Code that uses one of these has inputs that no key can hold: files, the environment, the network.
_EXTERNAL_MODULES = (
    *("os", "posix", "nt", "posixpath", "ntpath", "genericpath", "glob", "shutil", "sys", "time"),
    *("subprocess", "socket", "urllib", "http", "requests", "httpx", "sqlite3", "shelve", "h5py"),
    *("importlib", "inspect", "ctypes"),
)
_EXTERNAL_BUILTINS = ("eval", "exec", "globals", "input", "__import__")
_EXTERNAL_NAMES = re.compile(
    r"open|load(txt|mat|_(?!state_dict)\w+)?|read(lines?|_\w+)?|imread|from_?file|from_pretrained"
    r"|genfromtxt|memmap|r?glob|iterdir|exists|is_file|stat|now|today"
)
# With these, code can reach an attribute without naming it.
_REFLECTION = frozenset(
    ["getattr", "vars", "attrgetter", "methodcaller", "__dict__", "__getattribute__"]
)
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
# Libraries call methods that start so, on any object that they are given.
_PROTOCOL_PREFIXES = ("__", "forward", "transform", "predict", "decision_function")

_PLAIN_TYPES = (type(None), bool, int, float, complex, str, bytes, range, type(...))
_ACCUMULATOR_TYPES = (int, float, list, set)
_LOCK_TYPES = (type(threading.Lock()), type(threading.RLock()))
_DESCRIPTOR_TYPES = (
    types.MethodDescriptorType,
    types.ClassMethodDescriptorType,
    types.WrapperDescriptorType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
)
# What every torch module has: its mode, its parts, and the tables of its hooks.
_MODULE_INTERNALS = frozenset([*vars(nn.Module()), "_compiled_call_impl"])


def content_key(value: Any) -> str | None:
    """A SHA-256 of all that can affect what `value` computes, or None if that cannot be known.

    `value` is a model's name, a torch module, a function, an estimator, or a container of these.
    The key is the same in every process. The user's own code counts by what it does and reads,
    and a library's code by its name and version. A module's training mode counts only where
    `eval()` on the model would not reach it, as in a module that a function calls.
    """
    try:
        return _Hasher().key(value)
    except Exception:  # _UnknownError, RecursionError, or whatever a strange object raises.
        return None


def digest(*parts: object) -> str:
    """SHA-256 of tensors, by their content, and of anything else, by its repr."""
    total = hashlib.sha256(usedforsecurity=False)
    for part in parts:
        if isinstance(part, Tensor):
            dense = (part.dequantize() if part.is_quantized else part.detach().to_dense()).cpu()
            total.update(repr((dense.dtype, dense.shape)).encode())
            total.update(dense.reshape(-1).contiguous().view(torch.uint8).numpy().data)
        else:
            total.update(repr((part,)).encode("utf-8", "backslashreplace"))
    return total.hexdigest()


def versions() -> dict[str, str]:
    """The versions of Python and of the numerical libraries now imported, for a result's record."""
    found = {
        name: getattr(sys.modules.get(name), "__version__", None) for name in _REPORTED_LIBRARIES
    }
    return {"python": platform.python_version()} | {k: str(v) for k, v in found.items() if v}


class _UnknownError(Exception):
    """Something that can affect the result cannot be seen."""


class _Hasher:
    """Walks through a value and all that it refers to, for one key.

    The methods and simple attributes of the user's classes are deferred until the code that may use
    them has been read. So a method that nothing calls may read files, and a counter that nothing
    reads may count.
    """

    def __init__(self) -> None:
        self._hash = hashlib.sha256(usedforsecurity=False)
        self._values = self._bytes = 0
        # By id, each object's serial number, and the object itself so that its id stays taken.
        self._seen: dict[int, tuple[int, Any]] = {}
        self._classes: dict[type, int] = {}
        self._set_to_eval: set[int] = set()
        self._read: set[str] = set()
        self._accumulated: set[str] = set()
        # Each is its owner's serial number, its name and its value.
        self._deferred_methods: list[tuple[int, str, Any]] = []
        self._deferred_attributes: list[tuple[int, str, Any]] = []

    def key(self, root: Any) -> str:
        """The key of `root`."""
        self._write(platform.python_version(), library_version("invwidgets"))
        for model in _leaves(root):
            if isinstance(model, nn.Module):
                self._set_to_eval.update(map(id, model.modules()))
            elif isinstance(model, str):
                self._add_model_name(model)
        self._add(root)
        while self._add_called_methods() or self._add_used_attributes():
            pass
        for owner, name, method in self._deferred_methods:
            self._write("uncalled", owner, name)
            self._add(method.__code__)
        return self._hash.hexdigest()

    def _write(self, *parts: object) -> None:
        self._hash.update(repr(parts).encode("utf-8", "backslashreplace"))

    def _add(self, value: Any) -> None:
        self._values += 1
        if self._values > MAX_VALUES:
            raise _UnknownError("too many values")
        kind = type(value)
        if kind in _PLAIN_TYPES:
            self._write(value)
        elif kind is tuple:
            self._add_all("tuple", value)
        elif kind is frozenset:
            self._add_all("frozenset", sorted(value, key=repr))
        elif kind is CodeType:
            self._add_code(value)
        elif isinstance(value, np.generic | np.dtype | PurePath | torch.dtype | torch.device):
            self._add_scalar(value)
        elif id(value) in self._seen:
            self._write("seen", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._add_object(value)

    def _add_all(self, label: str, values: Iterable[Any]) -> None:
        self._write(label)
        for value in values:
            self._add(value)
        self._write("end")

    def _add_scalar(self, value: Any) -> None:
        if isinstance(value, np.generic):
            self._add_array(np.asarray(value))
        else:
            self._write(value)

    def _add_object(self, value: Any) -> None:
        kind = type(value)
        if kind is list:
            self._add_all("list", value)
        elif kind is set:
            self._add_all("set", sorted(value, key=repr))
        elif kind in (dict, OrderedDict, types.MappingProxyType):
            self._add_all("dict", value.items())
        elif kind in _LOCK_TYPES:
            self._write("lock")
        elif kind is FunctionType:
            self._add_function(value)
        elif kind is types.MethodType:
            self._add_all("method", [value.__func__, value.__self__])
        elif kind is types.BuiltinFunctionType and value.__module__:
            self._add_library_name(value.__module__, value.__name__)
        elif kind in (types.BuiltinFunctionType, types.MethodWrapperType):
            _refuse_external_names([value.__name__])
            self._add_all(value.__qualname__, [value.__self__])
        elif kind in _DESCRIPTOR_TYPES:
            self._write(value.__name__)
            self._add_class(value.__objclass__)
        elif kind in (staticmethod, classmethod):
            self._add_all(kind.__name__, [value.__func__])
        elif kind is property:
            self._add_all("property", [value.fget])
        elif kind is cached_property:
            self._add_all("property", [value.func])
        elif kind is weakref.ref:
            self._add_all("weak", [value()])
        elif isinstance(value, type):
            self._add_constructors(value)
        elif isinstance(value, ModuleType):
            self._add_python_module(value)
        elif isinstance(value, torch._ops.OperatorBase | torch._ops.OpOverloadPacket):
            if not str(value).startswith(("aten.", "prims.", "quantized.", "torchvision.")):
                raise _UnknownError(f"the custom operator {value}")
            self._add_library_name("torch", str(value))
        elif isinstance(value, torch.jit.ScriptFunction | torch.ScriptMethod):
            self._add_script(value)
        elif isinstance(value, torch.jit.ScriptModule):
            self._add_graphs(value._c)
            self._add_script_attributes(value._c, id(value) in self._set_to_eval)
            self._add_all("hooks", map(_forward_hooks, value.modules()))
        elif isinstance(value, torch.ScriptObject):  # Packed quantized weights, say.
            self._add_all("script object", [value.__getstate__()])
        else:
            self._add_instance(value)

    # Data

    def _count_bytes(self, count: int) -> None:
        self._bytes += count
        if self._bytes > MAX_BYTES:
            raise _UnknownError("too many bytes")

    def _add_array(self, array: np.ndarray[Any, Any]) -> None:
        self._count_bytes(array.nbytes)
        self._write(array.shape, array.dtype.str, array.dtype.names)
        if array.dtype.names:  # The padding between fields holds arbitrary bytes.
            for name in array.dtype.names:
                self._add_array(array[name])
        elif array.dtype.hasobject:
            self._add_all("objects", array.flat)
        else:
            self._hash.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    def _add_tensor(self, tensor: Tensor) -> None:
        self._count_bytes(tensor.numel() * tensor.element_size())
        parts = [tensor, tensor.int_repr()] if tensor.is_quantized else [tensor.resolve_conj()]
        self._write(digest(*parts))

    def _add_instance(self, value: Any) -> None:
        kind = type(value)
        _refuse_external_module(kind.__module__)
        self._add_class(kind)
        attributes = attributes_of(value)
        if isinstance(value, Tensor):
            self._add_tensor(value)
        elif isinstance(value, np.ndarray):
            self._add_array(np.asarray(value))
            attributes = {} if isinstance(value, np.memmap) else attributes
        elif isinstance(value, Enum):
            attributes = {"name": value.name, "value": value.value}
        elif isinstance(value, nn.Module):
            attributes = self._add_torch_module(value, attributes)
        elif has_native_state(kind) and not self._add_pickled_state(value):
            return
        # A library's code is not read, so it may use any attribute of its classes.
        deferrable = all(
            base in (object, nn.Module) or not is_library_class(base) for base in kind.__mro__
        )
        self._add_attributes(self._seen[id(value)][0], attributes, deferrable)

    def _add_pickled_state(self, value: Any) -> bool:
        """Add what pickle would store, or fail as it would. False if that is only a name."""
        reducer = copyreg.dispatch_table.get(type(value))
        state: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(state, str):  # The user's function behind a cache is refused here.
            self._add_library_name(getattr(value, "__module__", type(value).__module__), state)
            return False
        # The first entry rebuilds the object, and the fourth and fifth iterate over its items.
        arguments = [part for part in state[1] if part is not type(value)]
        self._add_all("pickled", [arguments, *state[2:3], *(list(s or ()) for s in state[3:5])])
        return True

    def _add_attributes(self, owner: int, attributes: Mapping[str, Any], deferrable: bool) -> None:
        for name, value in sorted(attributes.items()):
            if deferrable and (type(value) in _ACCUMULATOR_TYPES or _may_be_path(value)):
                self._deferred_attributes.append((owner, name, value))
            else:
                self._write(name)
                self._add(value)
        self._write("end")

    def _add_used_attributes(self) -> bool:
        """Add the deferred attributes but for mere accumulators. True if there were any."""
        waiting, self._deferred_attributes = self._deferred_attributes, []
        added = False
        for owner, name, value in waiting:
            read = self._is_read(name)
            if name in self._accumulated and not read:
                self._deferred_attributes.append((owner, name, value))
                continue
            if read:
                _refuse_file(value)
            self._write(owner, name)
            self._add(value)
            added = True
        return added

    # Models

    def _add_model_name(self, name: str) -> None:
        """For a name such as "timm:resnet18", add its library and any folder that it names."""
        prefix, _, rest = name.partition(":")
        if rest and prefix in _LIBRARY_OF_PREFIX:
            self._write(importlib.metadata.version(_LIBRARY_OF_PREFIX[prefix]))
            folder = Path(rest.removeprefix("local-dir:"))
            for file in sorted(folder.iterdir()) if folder.is_dir() else ():
                self._write(file.name, file.stat().st_size, file.stat().st_mtime_ns)

    def _add_torch_module(self, module: nn.Module, attributes: dict[str, Any]) -> dict[str, Any]:
        """Add a module's mode, hooks and parts, and return the attributes that remain to add."""
        self._write(module.training and id(module) not in self._set_to_eval)
        self._add(_forward_hooks(module))
        # The guards of an exported module only check the input's shape, and are opaque.
        children = {name: child for name, child in module._modules.items() if name != "_guards_fn"}
        for parts in (module._parameters, module._buffers, children):
            self._add_all("parts", parts.items())
        if "_orig_mod" in module._modules:  # The rest is the state of torch.compile.
            return {}
        names = attributes.keys() - _MODULE_INTERNALS
        if isinstance(module, torch.fx.GraphModule):  # Its graph has been turned into its code.
            usage = usage_of(module.forward.__code__)
            names &= usage.attributes_read | usage.texts
        return {name: attributes[name] for name in names}

    def _add_graphs(self, module: Any) -> None:
        for name in sorted(module._method_names()):
            self._write(name)
            self._add_graph(module._get_method(name).inlined_graph)

    def _add_script_attributes(self, module: Any, set_to_eval: bool) -> None:
        members = torch._C._jit_debug_module_iterators(module)  # type: ignore[attr-defined]
        for name, value in members["named_attributes_r"]:
            is_mode = name.rpartition(".")[2] == "training"
            if not isinstance(value, torch._C.ScriptModule) and not (is_mode and set_to_eval):
                self._add((name, value))

    def _add_script(self, function: Any) -> None:
        self._add_graph(function.inlined_graph)
        if isinstance(function, torch.ScriptMethod):
            self._add_script_attributes(function.owner, set_to_eval=False)

    def _add_graph(self, graph: Any) -> None:
        # TorchScript numbers its classes in the order in which a process compiles them.
        text = re.sub(r"___torch_mangle_\d+\.", "", graph.str(False))
        if re.search(r"= \^|prim::(PythonOp|CallMethod|CallFunction)", text):
            raise _UnknownError("TorchScript that calls other code")
        self._add_library_name("torch", text)
        for node in graph.findAllNodes("prim::Constant"):  # The text leaves out large ones.
            self._add(node.output().toIValue())

    # Code

    def _add_library_name(self, module: str, name: str) -> None:
        version = library_version(module)
        if version is None:
            raise _UnknownError(f"compiled or cached code of {module}")
        if (module, name) != ("time", "sleep"):
            _refuse_external_module(module)
        if module == "builtins" and name in _EXTERNAL_BUILTINS:
            raise _UnknownError(name)
        _refuse_external_names([name.rpartition(".")[2]])
        if name in _REFLECTION:
            self._read.add(name)
        self._write(module, name, version)

    def _add_python_module(self, module: ModuleType) -> None:
        if library_version(module.__name__):
            self._add_library_name(module.__name__, "")
        else:
            names = {k: v for k, v in vars(module).items() if not k.startswith("__")}
            self._add_all("module", sorted(names.items()))

    def _add_code(self, code: CodeType) -> None:
        arguments = code.co_posonlyargcount, code.co_argcount, code.co_kwonlyargcount
        names = code.co_names, code.co_varnames, code.co_freevars
        flags = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        self._write(code.co_code, code.co_exceptiontable, arguments, names, flags)
        self._add(code.co_consts)

    def _add_function(self, function: FunctionType) -> None:
        library = is_library_function(function)
        if library and is_importable(function) and is_library_function(inspect.unwrap(function)):
            self._add_library_name(function.__module__, function.__qualname__)
            return
        self._add_code(function.__code__)
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).items()]
        self._add_all("defaults", defaults)
        closure = closure_of(function)
        if library:  # It was made by a call, as a decorator makes its wrapper.
            self._add_library_name(function.__globals__["__name__"], function.__code__.co_qualname)
            self._add_all("closure", closure.items())
            return
        usage = usage_of(function.__code__)
        _refuse_external_names(usage.attributes_read)
        for value in (*usage.texts, *defaults):
            _refuse_file(value)
        self._read |= usage.attributes_read | usage.texts
        self._accumulated |= usage.attributes_accumulated
        for module in usage.imports:
            self._add_library_name(module, "")
        outer = ChainMap(function.__globals__, function.__builtins__)
        for paths, scope in ((usage.global_paths, outer), (usage.closure_paths, closure)):
            for name, *attributes in paths:
                value = scope.get(name)
                if name in usage.variables_only_accumulated and type(value) in _ACCUMULATOR_TYPES:
                    continue
                if name == "__class__" and value:  # What super() reads.
                    self._add_class(value)
                else:
                    self._add_variable(value, attributes)
        self._add_attributes(self._seen[id(function)][0], vars(function), deferrable=True)

    def _add_variable(self, value: Any, attributes: list[str]) -> None:
        """Add `value`; of a Python module, only the part that `attributes` lead to."""
        for attribute in attributes:
            if not isinstance(value, ModuleType):
                break
            if library_version(value.__name__) and (value.__name__, attribute) != ("time", "sleep"):
                self._add_library_name(value.__name__, "")
            value = getattr(value, attribute, None)
        _refuse_file(value)
        self._add(value)

    def _add_class(self, kind: type) -> None:
        """Add what instances of `kind` inherit."""
        if kind in self._classes:
            self._write("class", self._classes[kind])
            return
        self._classes[kind] = len(self._classes)
        if is_library_class(kind):
            self._write(kind.__module__, kind.__qualname__, library_version(kind.__module__))
            patches = [
                (name, member)
                for name, member in vars(kind).items()
                if type(member) is FunctionType and is_patch(member)
            ]
            self._add_all("patches", patches)
        elif is_native_class(kind):
            raise _UnknownError(f"the compiled class {kind.__name__}")
        else:
            self._add_own_class(kind)
        for base in kind.__bases__:
            self._add_class(base)
        self._write("end")

    def _add_own_class(self, kind: type) -> None:
        self._write(kind.__name__)
        owner = -1 - self._classes[kind]  # Negative, to differ from any instance's.
        libraries = [base for base in kind.__mro__ if is_library_class(base)]
        attributes = {}
        for name, member in vars(kind).items():
            function = member.__func__ if type(member) in (staticmethod, classmethod) else member
            called_by_library = name not in _CONSTRUCTORS and (
                name.startswith(_PROTOCOL_PREFIXES) or any(hasattr(b, name) for b in libraries)
            )
            if type(function) is FunctionType and not called_by_library:
                self._deferred_methods.append((owner, name, function))
            elif callable(function) or not name.startswith(("__", "_abc_")):
                attributes[name] = member
        self._add_attributes(owner, attributes, set(libraries) <= {object, nn.Module})

    def _add_constructors(self, kind: type) -> None:
        """Add a class that code refers to, and so may call."""
        _refuse_external_module(kind.__module__)
        if kind.__name__ in _REFLECTION:
            self._read.add(kind.__name__)
        self._add_class(kind)
        self._add_class(type(kind))
        for base in kind.__mro__:
            if not is_library_class(base):
                self._add_all("constructors", map(vars(base).get, _CONSTRUCTORS))

    def _add_called_methods(self) -> bool:
        """Add the deferred methods that the code read so far names. True if there were any."""
        waiting, self._deferred_methods = self._deferred_methods, []
        added = False
        for owner, name, method in waiting:
            if name not in _CONSTRUCTORS and self._is_read(name):
                self._write(owner, name)
                self._add(method)
                added = True
            else:
                self._deferred_methods.append((owner, name, method))
        return added

    def _is_read(self, attribute: str) -> bool:
        return attribute in self._read or not self._read.isdisjoint(_REFLECTION)


def _leaves(value: Any) -> Iterator[Any]:
    """`value`, or what it holds if it is a tuple, a list or a dict."""
    if type(value) in (tuple, list, dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _forward_hooks(module: nn.Module) -> tuple[Any, ...]:
    """A module's hooks without their ids, which count all the hooks of the process."""
    everywhere = torch.nn.modules.module
    tables = (
        *(everywhere._global_forward_pre_hooks, module._forward_pre_hooks),
        *(everywhere._global_forward_hooks, module._forward_hooks),
    )
    return tuple((place, hook) for place, table in enumerate(tables) for hook in table.values())


def _may_be_path(value: Any) -> bool:
    return isinstance(value, str | PurePath)


def _refuse_file(value: Any) -> None:
    """Code that holds a file's path may hand it to any library to read."""
    for leaf in islice(_leaves(value), _MAX_PATHS_CHECKED):
        if isinstance(leaf, PurePath) or (isinstance(leaf, str) and os.path.isfile(leaf)):
            raise _UnknownError(f"the file {leaf}")


def _refuse_external_module(module: str) -> None:
    if module.partition(".")[0] in _EXTERNAL_MODULES:
        raise _UnknownError(f"the module {module}")


def _refuse_external_names(names: Iterable[str]) -> None:
    for name in filter(_EXTERNAL_NAMES.fullmatch, names):
        raise _UnknownError(f"the use of {name}")


def _is_estimator(model: object) -> bool:
    return hasattr(model, "get_params") and hasattr(model, "fit")


def fingerprint(model: Any) -> Hashable:
    """Equal for two moments in one kernel only if the model computes the same at both.

    A function has no content to look at, so it stands for itself.
    """
    if isinstance(model, str):
        return model
    if isinstance(model, nn.Module):
        hooks = [[*part._forward_pre_hooks, *part._forward_hooks] for part in model.modules()]
        return id(model), digest(content(model), hooks)
    return (id(model), _of_estimator(model)) if _is_estimator(model) else id(model)


def content(module: nn.Module) -> str:
    """The same in every kernel for equal code, settings and weights."""
    return digest(*_parts(module))


def stable_repr(value: Any, depth: int = 7) -> object:
    """Stands for a model, a function or an option, and has the same repr in every process.

    A function goes by its code, defaults and closure. The globals that it reads are not seen.
    """
    if isinstance(value, nn.Module):
        return content(value)
    if isinstance(value, np.ndarray) and value.dtype != object:
        return (
            value.shape,
            value.dtype.str,
            hashlib.sha256(np.ascontiguousarray(value).data).hexdigest(),
        )
    if isinstance(value, Tensor | int | float | str | bytes | PurePath | None):
        return digest(value)
    if _is_estimator(value) and not isinstance(value, type):
        return _of_estimator(value)
    inner: list[Any]
    if isinstance(value, Mapping):
        inner = [item for pair in value.items() for item in pair]
    elif isinstance(value, list | tuple | range) or hasattr(value, "tolist"):
        items = value.tolist() if hasattr(value, "tolist") else value
        inner = list(items) if isinstance(items, list | tuple | range) else [items]
    elif isinstance(value, type):
        inner = [member for member in vars(value).values() if hasattr(member, "__code__")]
    elif isinstance(value, partial):
        inner = [value.func, *value.args, value.keywords]
    elif hasattr(value, "__code__"):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        code = digest(_code(value.__code__))
        inner = [code, *(value.__defaults__ or ()), *cells, getattr(value, "__self__", None)]
    elif isinstance(value, ModuleType):
        return value.__name__
    else:
        inner = [getattr(value, "__name__", ""), *getattr(value, "__dict__", {}).values()]
    return type(value).__name__, [stable_repr(each, depth - 1) for each in inner if depth]


def _parts(root: nn.Module) -> Iterator[object]:
    for kind in dict.fromkeys(base for part in root.modules() for base in type(part).__mro__):
        if not kind.__module__.startswith("torch."):
            yield [_code(getattr(member, "__code__", None)) for member in vars(kind).values()]
    for name, module in root.named_modules():
        yield name, type(module).__qualname__
        yield from (*module.parameters(False), *module.buffers(False))
        for key, value in vars(module).items():
            if isinstance(value, Tensor):
                yield value
            elif _is_estimator(value):
                yield _of_estimator(value)
            elif hasattr(value, "__code__"):
                yield _code(value.__code__)
            elif key != "training" and isinstance(value, int | float | str | tuple | None):
                yield key, value


def _code(code: object) -> object:
    """What a function does, without where it was written or lies in memory."""
    if isinstance(code, CodeType):
        return code.co_code, code.co_names, [_code(each) for each in code.co_consts]
    return sorted(map(repr, code)) if isinstance(code, frozenset) else code


def _of_estimator(estimator: object) -> str:
    import joblib

    try:
        return joblib.hash(estimator)
    except Exception:  # It holds a lambda, say. Then it is taken to be new each time.
        return uuid.uuid4().hex
