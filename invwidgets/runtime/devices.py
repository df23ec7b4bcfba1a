"""Where work runs: the device, its precision, and the cores."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from itertools import chain, pairwise
from typing import Any, TypeVar

import torch

from invwidgets.runtime.limits import core_limit

T = TypeVar("T")
R = TypeVar("R")

CPU = torch.device("cpu")

_CHOICES = 'Use device="auto", "cpu", "cuda", "cuda:N" or "mps".'
# TorchScript, cuBLAS, cuDNN, MPS and onnxruntime each say it in their own way.
_NO_MEMORY = ("out of memory", "_ALLOC_FAILED", "Failed to allocate memory")


def resolve_device(device: object) -> torch.device:
    """The device that `device` names; "auto" is CUDA where there is one that works.

    A CUDA GPU gets its index, so that it is the same one on every thread.
    """
    if device == "auto":
        works = torch.cuda.is_available() and not gpu_fault(torch.device("cuda"))
        return torch.device("cuda", torch.cuda.current_device()) if works else CPU
    try:
        chosen = torch.device(str(device))
    except RuntimeError:
        raise ValueError(f"Unknown device {device!r}. {_CHOICES}") from None
    if chosen.type not in ("cpu", "cuda", "mps"):
        raise ValueError(f"The device {device!r} is not supported. {_CHOICES}")
    if chosen.type == "cuda" and 0 < (count := torch.cuda.device_count()) <= (chosen.index or 0):
        raise ValueError(f'There is no {chosen}. The last GPU is "cuda:{count - 1}".')
    if chosen.type == "cuda" and not torch.cuda.device_count():
        raise ValueError(
            f'device="{device}" was asked for, but torch finds no CUDA GPU. Use device="auto" or '
            '"cpu", or install a CUDA build of torch on a machine with a GPU.'
        )
    if chosen.type == "mps" and not torch.backends.mps.is_available():
        raise ValueError('device="mps" was asked for, but torch finds no GPU of a Mac. Use "auto".')
    if chosen.type != "cuda":
        return torch.device(chosen.type)
    if fault := gpu_fault(chosen):
        raise ValueError(f'{fault} Use device="cpu", or install a build of torch for this card.')
    return torch.device("cuda", torch.cuda.current_device()) if chosen.index is None else chosen


def gpu_fault(device: torch.device) -> str:
    """A sentence on why torch cannot compute on a GPU that it finds; empty if it can."""
    try:
        torch.ones(2, device=device).add(1).sum().item()
    except (RuntimeError, AssertionError) as error:
        return f"torch finds a GPU, but cannot compute on it: {str(error).splitlines()[0]}."
    return ""


def why_chosen(device: object) -> str:
    """A sentence on why `resolve_device` gives what it does for `device`."""
    chosen = resolve_device(device)
    card = f", and is {torch.cuda.get_device_name(chosen)}" if chosen.type == "cuda" else ""
    if device != "auto":
        return f"It was asked for{card}."
    if card:
        return f"It is the current GPU{card}."
    if torch.cuda.is_available():
        return gpu_fault(torch.device("cuda"))
    return "torch finds no GPU." if torch.version.cuda else "This build of torch has no CUDA."


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an `error` says that a GPU's memory has run out."""
    return not isinstance(error, MemoryError) and any(each in str(error) for each in _NO_MEMORY)


def free_bytes(device: torch.device) -> int:
    """What a GPU can still give us, counting what torch holds in reserve."""
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device.index)[0] + unused


@contextmanager
def within_cores() -> Iterator[None]:
    """The context of all our work. On a GPU, float32 is exact in it.

    torch gets no more threads than the container has cores, since they would only wait.
    """
    threads, granted = torch.get_num_threads(), core_limit()
    with ExitStack() as restore:
        if torch.cuda.is_available():
            restore.enter_context(_exact_float32)
        if granted < threads:
            restore.callback(torch.set_num_threads, threads)
            torch.set_num_threads(max(1, round(granted)))
        try:
            yield
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise out_of_memory("this work", error) from None
            raise


def out_of_memory(what: str, error: Exception) -> MemoryError:
    """The error for when a GPU has no room for `what`, and no batch is left to halve."""
    return MemoryError(
        f"The GPU has too little free memory for {what}. Free some, lower size=, or use "
        f'device="cpu". torch says: {str(error).strip().splitlines()[-1]}'
    )


class _ExactFloat32:
    """Keeps torch from rounding float32 to TensorFloat-32 while any thread is inside.

    The flags belong to the whole process. So the first thread to enter clears them, and the last to
    leave puts back what the user had.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._restore = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._inside += 1
            if self._inside == 1:
                self._switch_off()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if self._inside == 0:
                self._restore.close()

    def _switch_off(self) -> None:
        """From torch 2.9 there are newer flags too. If those alone change, torch.export raises."""
        cudnn: Any = torch.backends.cudnn
        with suppress(RuntimeError):  # Each getter raises if the user has set a newer flag.
            if cudnn.allow_tf32:
                self._restore.callback(setattr, cudnn, "allow_tf32", True)
                cudnn.allow_tf32 = False
        with suppress(RuntimeError):
            if (precision := torch.get_float32_matmul_precision()) != "highest":
                self._restore.callback(torch.set_float32_matmul_precision, precision)
                torch.set_float32_matmul_precision("highest")
        newer = (
            (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn) if hasattr(cudnn, "conv") else ()
        )
        for operations in newer:
            if operations.fp32_precision == "tf32":
                self._restore.callback(_allow_tensor_float_32, operations)
                operations.fp32_precision = "ieee"


def _allow_tensor_float_32(operations: Any) -> None:
    """Switch it on again. Where it came from a wider setting, it goes on following that."""
    operations.fp32_precision = "none"
    if operations.fp32_precision != "tf32":
        operations.fp32_precision = "tf32"


_exact_float32 = _ExactFloat32()


def computing_in(precision: str, device: torch.device) -> AbstractContextManager[object]:
    """The context in which a forward pass on `device` has that `precision`."""
    if precision != "float32":
        return torch.autocast(device.type, getattr(torch, precision))
    return _exact_float32 if device.type == "cuda" else nullcontext()


def map_on_cores(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`function` of each item, in order, on the cores that torch uses. It must release the GIL."""
    workers = min(len(items), torch.get_num_threads())
    if workers <= 1:
        return [function(item) for item in items]
    bounds = [len(items) * part // workers for part in range(workers + 1)]
    first, *others = (items[start:stop] for start, stop in pairwise(bounds))
    # A pool that outlived the call would hang in a forked process.
    with ThreadPoolExecutor(workers - 1) as pool:
        rest = pool.map(lambda part: [function(item) for item in part], others)
        return [*map(function, first), *chain.from_iterable(rest)]
