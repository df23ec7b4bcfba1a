"""A pretend GPU, of CUDA or of a Mac, for machines without one.

Its tensors are the CPU's, with a mark on their storage. It refuses what CUDA refuses: mixed
devices, NumPy's view of its memory, and operations without a deterministic kernel when those are
demanded. A quantized layer crashes on it, each thread has its own current card, and a Mac's has no
float64. It says nothing about speed, rounding, streams or kernels.
"""

import threading
from collections import Counter
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

FREE_BYTES = 8 * 2**30
_MOVES = {"to", "cpu", "cuda", "type_as"}
# These take a tensor of another device for its shape or its data, or only look at one.
_UNCHECKED = {"copy_", "__set__", "view_as", "expand_as", "reshape_as", "backward", "_parse_to"}
_UNCHECKED |= {"_has_compatible_shallow_copy_type", "__repr__", "__format__"}
_WAITS = {"item", "tolist", "nonzero", "cpu", "__bool__", "__int__", "__float__"}


class Crash(BaseException):
    """Stands for the end of the process, which no handler could catch."""


def is_on_gpu(value):
    is_dense = isinstance(value, Tensor) and value.layout == torch.strided
    try:
        return is_dense and hasattr(value.untyped_storage(), "pretends_cuda")
    except (RuntimeError, NotImplementedError):  # A traced tensor has no storage.
        return False


def _names_gpu(device):
    is_named = isinstance(device, str | torch.device) and str(device).startswith(("cuda", "mps"))
    return type(device) is int or is_named


def _card_of(tensor):
    return tensor.untyped_storage().pretends_cuda


class PretendGPU:
    """The device's state, which a test may set and read.

    Attributes:
        calls: How often each operation ran on it.
        lacks_memory: Takes an operation's name and one of its results, and says if that cannot fit.
        cards: The indices of those that have held a tensor.
        error: The kind that is raised when memory runs out.
        has_kernels: False for a card that this torch cannot run on.
    """

    def __init__(self, kind):
        self.kind, self.cards, self.error = kind, set(), torch.cuda.OutOfMemoryError
        self.calls, self.has_kernels, self.count = Counter(), True, 1
        self.lacks_memory = lambda name, tensor: False
        self.local, self.free_bytes = threading.local(), FREE_BYTES

    @property
    def waits(self):
        """How often the host had to wait for the device."""
        return sum(self.calls[name] for name in _WAITS)

    def current(self):
        return getattr(self.local, "index", 0)

    @contextmanager
    def selecting(self, index):
        before, self.local.index = self.current(), index
        try:
            yield
        finally:
            self.local.index = before

    def place(self, name, results, card):
        for each in tree_leaves(results):
            if isinstance(each, Tensor) and not is_on_gpu(each):
                if self.lacks_memory(name, each):
                    raise self.error(f"CUDA out of memory in {name}.")
                if self.kind == "mps" and each.dtype == torch.float64:
                    raise TypeError(f"Cannot convert a MPS Tensor to float64 dtype in {name}.")
                each.untyped_storage().pretends_cuda = card
                self.cards.add(card)
        return results


class _Rules(TorchFunctionMode):
    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in _UNCHECKED or name == "device":
            return function(*args, **kwargs)
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        here = any(map(is_on_gpu, tensors))
        self.gpu.calls[name] += here
        if name in _MOVES or kwargs.get("device") is not None:
            return self._move(name, function, list(args), kwargs)
        if not here:
            return function(*args, **kwargs)
        self._check(name, args, kwargs, tensors)
        result = function(*args, **kwargs)
        return self.gpu.place(name, result, _card_of(next(filter(is_on_gpu, tensors))))

    def _attribute(self, getter, tensor):
        name, value = getattr(getter.__self__, "__name__", ""), getter(tensor)
        if name not in ("device", "is_cuda", "is_cpu", "grad") or not is_on_gpu(tensor):
            return value
        if name == "grad":
            return self.gpu.place(name, value, _card_of(tensor))
        kind = self.gpu.kind
        return torch.device(kind, _card_of(tensor)) if name == "device" else name == f"is_{kind}"

    def _move(self, name, function, args, kwargs):
        source = args[0] if args and isinstance(args[0], Tensor) else None
        to_gpu = {"cpu": False, "cuda": True}.get(name, is_on_gpu(source))
        card = _card_of(source) if is_on_gpu(source) else self.gpu.current()
        for each in (*args[1:2] * (name == "to"), kwargs.get("device")):
            if isinstance(each, Tensor):
                card = _card_of(each) if is_on_gpu(each) else card
            elif _names_gpu(each):
                index = each if type(each) is int else torch.device(each).index
                card = self.gpu.current() if index is None else index
        if name in ("to", "type_as") and len(args) > 1:
            if isinstance(args[1], Tensor):
                to_gpu = is_on_gpu(args[1])
            elif isinstance(args[1], str | int | torch.device):
                to_gpu = _names_gpu(args[1])
                args[1] = "cpu" if to_gpu else args[1]
        if kwargs.get("device") is not None:
            to_gpu = _names_gpu(kwargs["device"])
            kwargs["device"] = "cpu" if to_gpu else kwargs["device"]
        result = source if name in ("cpu", "cuda") else function(*args, **kwargs)
        if source is not None and to_gpu != is_on_gpu(source) and isinstance(result, Tensor):
            result = result.clone()
        return self.gpu.place(name, result, card) if to_gpu else result

    def _check(self, name, args, kwargs, tensors):
        if not self.gpu.has_kernels:
            raise RuntimeError(
                "CUDA error: no kernel image is available for execution on the device"
            )
        if name.startswith("quantize_per") or name.endswith("_dynamic"):
            raise Crash(f"{name} got a tensor of the GPU, and has weights that the CPU packed.")
        if len({_card_of(each) for each in tensors if is_on_gpu(each)}) > 1:
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {name} got two."
            )
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy.")
        has_no_steady_kernel = name in ("cumsum", "histc") and tensors[0].is_floating_point()
        has_no_steady_kernel |= name == "median" and (len(args) > 1 or "dim" in kwargs)
        if has_no_steady_kernel and torch.are_deterministic_algorithms_enabled():
            raise RuntimeError(f"{name} CUDA does not have a deterministic implementation.")
        if name in ("__getitem__", "__setitem__"):
            if not any(getattr(each, "ndim", 0) for each in tree_leaves(args[1])):
                return  # Assigning to a plain slice copies between devices.
            if is_on_gpu(args[0]):  # Its indices may lie on the CPU.
                tensors = [each for each in args[2:] if isinstance(each, Tensor)]
        is_written = name.endswith("_") and not name.endswith("__") and not is_on_gpu(tensors[0])
        if is_written or any(each.ndim and not is_on_gpu(each) for each in tensors):
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {name} got cuda:0 and cpu."
            )


@contextmanager
def pretend_gpu(kind="cuda"):
    """Inside, torch finds one GPU, in this thread and in those that start."""
    gpu, start = PretendGPU(kind), threading.Thread.start
    stream = SimpleNamespace(record_event=object, wait_event=lambda event: None)

    def start_under_the_rules(thread):
        def run(plain=thread.run):
            with _Rules(gpu):
                plain()

        thread.run = run
        start(thread)

    stand_ins = {
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "device_count": lambda: gpu.count,
        "current_device": gpu.current,
        "device": gpu.selecting,
        "get_device_name": lambda device=None: "Pretend GPU",
        "mem_get_info": lambda device=None: (gpu.free_bytes, FREE_BYTES),
        "memory_reserved": lambda device=None: 0,
        "memory_allocated": lambda device=None: 0,
        "is_current_stream_capturing": lambda: False,
        "Stream": lambda device=None: stream,
        "current_stream": lambda device=None: stream,
        "stream": nullcontext,
    }
    autocast = torch.autocast
    with pytest.MonkeyPatch.context() as patch, _Rules(gpu):
        patch.setattr(torch.backends.mps, "is_available", lambda: kind == "mps")
        for name, stand_in in stand_ins.items() if kind == "cuda" else ():
            patch.setattr(torch.cuda, name, stand_in)
        patch.setattr(Tensor, "pin_memory", lambda tensor: tensor.clone())
        patch.setattr(Tensor, "record_stream", lambda tensor, stream: None)
        patch.setattr(torch, "autocast", lambda _, dtype: autocast("cpu", dtype))
        patch.setattr(threading.Thread, "start", start_under_the_rules)
        yield gpu
