"""Where work runs: the device, its precision, and the cores."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from itertools import chain, pairwise
from typing import TypeVar

import torch

from invwidgets.runtime.limits import core_limit

T = TypeVar("T")
R = TypeVar("R")

_CHOICES = 'Use device="auto", "cpu", "cuda" or "cuda:N".'


def resolve_device(device: object) -> torch.device:
    """The device that `device` names; "auto" is CUDA where there is one."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(str(device))
    except RuntimeError:
        raise ValueError(f"Unknown device {device!r}. {_CHOICES}") from None
    if chosen.type not in ("cpu", "cuda"):
        raise ValueError(f"The device {device!r} is not supported. {_CHOICES}")
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f'device="{device}" was asked for, but torch finds '
            f'{torch.cuda.device_count() or "no"} CUDA GPU. Use device="auto" or "cpu", or '
            "install a CUDA build of torch on a machine with a GPU."
        )
    return chosen


def free_bytes(device: torch.device) -> int:
    """What a GPU can still give us, counting what torch holds in reserve."""
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    index = torch.cuda.current_device() if device.index is None else device.index
    return torch.cuda.mem_get_info(index)[0] + unused


@contextmanager
def within_cores() -> Iterator[None]:
    """Give torch no more threads than the container has cores, since they would only wait."""
    threads, granted = torch.get_num_threads(), core_limit()
    with ExitStack() as restore:
        if granted < threads:
            restore.callback(torch.set_num_threads, threads)
            torch.set_num_threads(max(1, round(granted)))
        yield


class _ExactFloat32:
    """Keeps cuDNN from rounding float32 to TensorFloat-32 while any thread is inside.

    The flag belongs to the whole process. So the first thread to enter clears it, and the last to
    leave puts back what the user had.
    """

    def __init__(self) -> None:
        self._lock, self._inside, self._restore = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._inside += 1
            if self._inside == 1:
                # torch refuses to read the flag if the user has set it operator by operator.
                with suppress(RuntimeError):
                    cudnn = torch.backends.cudnn
                    self._restore.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
                    cudnn.allow_tf32 = False

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if self._inside == 0:
                self._restore.close()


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
