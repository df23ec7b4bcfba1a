"""The limits of an analysis, and the memory and cores at hand.

In a container the system reports the host's, so the container's own are read.
"""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_SHARE = 0.75

MAX_STEPS, MAX_CLASSES = 2000, 50_000


def memory_limit() -> int:
    """The most bytes that one analysis may take: three quarters of the machine or container."""
    stated = [*_stated("memory", "memory.max"), *_stated("memory", "memory.limit_in_bytes")]
    limits = [numbers[0] for numbers in stated]
    return int(_SHARE * min(psutil.virtual_memory().total, *limits, _from_hub("MEM_LIMIT")))


def has_spare_memory() -> bool:
    """Whether this process uses under half of its limit, so that work may be done unasked."""
    return psutil.Process().memory_info().rss < memory_limit() / 2


def core_limit() -> float:
    """How many cores' worth of time the container grants; infinite if it sets no limit."""
    quotas = [*_stated("cpu", "cpu.max"), *_stated("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([_from_hub("CPU_LIMIT"), *(quota / period for quota, period in quotas)])


def check_fits(what: str, size: float, cure: str) -> None:
    """Refuse `what`, which takes `size` bytes, if that is over the limit."""
    limit = memory_limit()
    if size > limit:
        raise ValueError(
            f"{what} would take about {size / 1e9:.3g} GB of memory, and the limit here is "
            f"{limit / 1e9:.3g} GB. {cure}"
        )


def check_steps(steps: int) -> int:
    """Refuse a sweep of more steps than the limit. Time and memory grow with their square."""
    if steps > MAX_STEPS:
        raise ValueError(
            f"The sweep has {steps:,} steps, and the limit is {MAX_STEPS:,}. Lower steps=, or give "
            "fewer values; the default, 31, draws a smooth picture."
        )
    return steps


def release_memory() -> None:
    """Hand freed memory back to the system. glibc would keep hundreds of MB between our arrays."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _from_hub(variable: str) -> float:
    """A limit that JupyterHub, and so Binder, passes on in the environment."""
    with suppress(KeyError, ValueError):
        return float(os.environ[variable]) or math.inf
    return math.inf


def _stated(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in `files`, for each control group around us that sets them."""
    paths = {Path()}
    with suppress(OSError, ValueError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, place = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(place.lstrip("/"))
                paths |= {own, *own.parents}
    for folder in (root / path for root in (_GROUPS, _GROUPS / controller) for path in paths):
        with suppress(OSError, ValueError):  # Without a limit, a file says "max" or −1.
            numbers = [int(word) for file in files for word in (folder / file).read_text().split()]
            if min(numbers) > 0:
                yield numbers
