"""Chooses where the work runs, and on what terms."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, pairwise
from typing import TypeVar

import torch

from invwidgets.runtime.limits import core_limit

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
    """No more threads than the container has cores; they would only wait for each other."""
    threads, granted = torch.get_num_threads(), core_limit()
    with ExitStack() as restore:
        if granted < threads:
            restore.callback(torch.set_num_threads, threads)
            torch.set_num_threads(max(1, round(granted)))
        yield


@contextmanager
def computing_in(precision: str, device: torch.device) -> Iterator[None]:
    """For a forward pass. Left alone, cuDNN would round float32 to TensorFloat-32."""
    with ExitStack() as restore:
        if precision != "float32":
            restore.enter_context(torch.autocast(device.type, getattr(torch, precision)))
        elif device.type == "cuda":
            # torch refuses to read the flag if the user has set it operator by operator.
            with suppress(RuntimeError):
                cudnn = torch.backends.cudnn
                restore.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
                cudnn.allow_tf32 = False
        yield


T = TypeVar("T")
R = TypeVar("R")


def map_on_cores(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`function` of each item, in order."""
    workers = min(len(items), torch.get_num_threads())
    if workers <= 1:
        return [function(item) for item in items]
    bounds = [len(items) * part // workers for part in range(workers + 1)]
    first, *others = (items[start:stop] for start, stop in pairwise(bounds))
    # A pool that outlived the call would hang in a forked process.
    with ThreadPoolExecutor(workers - 1) as pool:
        rest = pool.map(lambda part: [function(item) for item in part], others)
        return [*map(function, first), *chain.from_iterable(rest)]
