"""Features and results in files, which outlast the kernel. docs/speed.md describes the cache.

A file appears only whole, by a rename, and its name stands for its content. So kernels share the
folder without locks, and the worst that one can do to another is to make it compute a block again.
"""

import math
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import platformdirs
import torch

from invwidgets.analysis.findings import Findings
from invwidgets.analysis.storage import load_findings, save_findings
from invwidgets.models.extractor import FeatureBatch

VERSION = 1

_DEFAULT_GB = 4
_RESERVE = 256 * 2**20  # of the disk, left for the user's own files
_OURS = re.compile(r"v\d+-[0-9a-f]{64}\.(npz|iw)|\.?[0-9a-f]{32}\.part")
_ABANDONED_SECONDS = 600


def cache_folder() -> Path:
    """The cache's folder, which is made if it is missing."""
    chosen = os.environ.get("INVWIDGETS_CACHE") or platformdirs.user_cache_dir("invwidgets")
    folder = Path(chosen).expanduser()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def has_room(folder: str | Path, size: int) -> bool:
    """Whether `size` bytes can be written without filling the disk."""
    return shutil.disk_usage(folder).free >= size + _RESERVE


class DiskCache:
    """The cache. No fault of the disk stops an analysis; `trouble` then says what it was."""

    def __init__(self) -> None:
        self.trouble = ""
        self._capacity = _capacity()
        self._unchecked = math.inf  # bytes written since the folder was last measured

    def get(self, key: str) -> FeatureBatch | None:
        """The block with this SHA-256 `key`, on the CPU, if there is a sound one."""
        try:
            path = _path(key)
            with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                arrays = {name: torch.from_numpy(stored[name]) for name in stored}
            block = FeatureBatch(arrays["features"], arrays.get("predictions"))
        except Exception:  # Missing, or damaged in any way that a checksum or a parser can find.
            return None
        with suppress(OSError):
            path.touch()
        return block

    def put(self, key: str, block: FeatureBatch) -> None:
        """Store `block`, and drop those used least recently if the folder is over its size."""
        arrays = {n: t.cpu().numpy() for n, t in block._asdict().items() if t is not None}

        def write(path: Path) -> None:
            draft = path.with_name(f"{uuid.uuid4().hex}.part")
            try:
                with draft.open("xb") as file:
                    np.savez(file, **arrays)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

        self._store(key, ".npz", sum(array.nbytes for array in arrays.values()), write)

    def get_findings(self, key: str) -> Findings | None:
        """`get`, for a finished analysis."""
        with suppress(OSError, ValueError):
            findings = load_findings(_path(key, ".iw"))
            _path(key, ".iw").touch()
            return findings
        return None

    def put_findings(self, key: str, findings: Findings) -> None:
        """`put`, for the same."""
        with suppress(ValueError):  # It is too large for a file.
            self._store(key, ".iw", findings.nbytes, partial(save_findings, findings, packed=False))

    def _store(self, key: str, suffix: str, size: int, write: Callable[[Path], None]) -> None:
        if size > self._capacity / 4:
            return
        try:
            path = _path(key, suffix)
            # Each kernel looks again before it has used up half of the room that _trim leaves.
            if self._unchecked + size > self._capacity / 20:
                self._unchecked = 0
                _trim(path.parent, 0.9 * self._capacity - size)
            if not has_room(path.parent, size):
                raise OSError("the disk is nearly full")
            write(path)
            with suppress(FileNotFoundError):  # Another kernel has trimmed it already.
                self._unchecked += path.stat().st_size
        except OSError as error:
            self.trouble = (
                f"Some features could not be cached on disk ({error.strerror or error}), so a new "
                "kernel computes them again. INVWIDGETS_CACHE chooses another folder."
            )


def _path(key: str, suffix: str = ".npz") -> Path:
    return cache_folder() / f"v{VERSION}-{key}{suffix}"


def _capacity() -> float:
    text = os.environ.get("INVWIDGETS_CACHE_GB") or str(_DEFAULT_GB)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise ValueError(
        f"INVWIDGETS_CACHE_GB is {text!r}. Set it to a number of gigabytes, such as 4."
    )


def _trim(folder: Path, room: float) -> None:
    """Delete our oldest files until the rest take at most `room`, and those of killed kernels."""
    files = []
    for path in folder.iterdir():
        with suppress(OSError):  # Another kernel may have been quicker.
            if _OURS.fullmatch(path.name):
                status = path.stat()
                if path.suffix != ".part":
                    files.append((status.st_mtime_ns, status.st_size, path))
                elif time.time() - status.st_mtime > _ABANDONED_SECONDS:
                    path.unlink()
    for _, size, path in sorted(files, reverse=True):
        room -= size
        if room < 0:
            with suppress(OSError):
                path.unlink()
