"""Stopwatches, the peak of memory, and the line that reports a ratio."""

import multiprocessing
import re
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

import torch

from invwidgets.cli.speed_test import timed

T = TypeVar("T")


def seconds(work: Callable[[], object]) -> float:
    """How long one call takes."""
    return timed(work, torch.device("cuda" if torch.cuda.is_initialized() else "cpu"))[0]


def race(*works: Callable[[], object], laps: int) -> list[float]:
    """The best time of each. They take turns, so that a busy spell slows all alike."""
    times = [[seconds(work) for work in works] for _ in range(laps)]
    return [min(column) for column in zip(*times, strict=True)]


def apart(function: Callable[..., T], *arguments: object) -> T:
    """Call `function` in a new process, which has a peak of memory of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_memory() -> int:
    """The most bytes that this process has held, on Linux."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


@contextmanager
def one_thread() -> Iterator[None]:
    """For torch, NumPy and SciPy alike."""
    from threadpoolctl import threadpool_limits

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(before)


def report(work: str, ours: float, peer: str, theirs: float) -> None:
    """Print how many times as fast we are."""
    ratio = theirs / ours
    print(
        f"{work}: {ours:.3g} s against {theirs:.3g} s for {peer}; {ratio:.2f}× as fast", flush=True
    )


def where_time_goes(
    work: Callable[[], object], parts: Mapping[str, tuple[Any, str]]
) -> tuple[float, str]:
    """How long `work` takes, and in words the share of each of some methods, by owner and name."""
    spent = dict.fromkeys(parts, 0.0)

    def counted(part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            started = time.perf_counter()
            returned = function(*arguments, **keywords)
            spent[part] += time.perf_counter() - started
            return returned

        return wrapper

    with ExitStack() as patches:
        for part, (owner, name) in parts.items():
            patches.enter_context(patch.object(owner, name, counted(part, getattr(owner, name))))
        total = seconds(work)
    spent["and the rest"] = total - sum(spent.values())
    return total, ", ".join(f"{part} {each / total:.1%}" for part, each in spent.items())
