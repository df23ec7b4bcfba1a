"""Refuses work that would not fit in memory, before it starts."""

from contextlib import suppress
from pathlib import Path

import psutil

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_SHARE = 0.75


def memory_limit() -> int:
    """The most bytes that one analysis may take: three quarters of the machine or container."""
    total = psutil.virtual_memory().total
    for file in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            total = min(total, int(Path(file).read_text()))
    return int(_SHARE * total)


def check_fits(what: str, size: float, cure: str) -> None:
    """Refuse `what`, which takes `size` bytes, if that is over the limit."""
    limit = memory_limit()
    if size > limit:
        raise ValueError(
            f"{what} would take about {size / 1e9:.3g} GB of memory, and the limit here is "
            f"{limit / 1e9:.3g} GB. {cure}"
        )
