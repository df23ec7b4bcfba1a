"""The cache of features: in memory for one widget, and on disk for all kernels.

Both go by one key, which the reader makes. A file appears only whole, by a
rename. So kernels share the folder without locks, and the worst that one can do to another is to
make it compute a chunk again. docs/speed.md describes the cache.
"""

import json
import math
import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import platformdirs
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from invwidgets.features.extractor import FeatureBatch
from invwidgets.models.outputs import all_tensors
from invwidgets.runtime.files import atomic_write
from invwidgets.runtime.lru import LRUCache
from invwidgets.validation import as_array

T = TypeVar("T")

VERSION = 3
WIDGET_MEMORY_BYTES = 128 * 2**20
# Features go to disk only if computing them took longer than this, and as much again for each MB.
WORTH_SECONDS = 0.05

_DEFAULT_GB = 4
_RESERVED_BYTES = 256 * 2**20  # of the disk, left for the user's own files
_OUR_FILES = re.compile(r"v\d+-[0-9a-f]{64}\.(npz|iw)|\.?[0-9a-f]{32}\.part")
_ABANDONED_SECONDS = 600
_INPUT_DIGESTS = 20_000


class Key(NamedTuple):
    """What some features are cached under."""

    digest: str
    on_disk: bool  # False if the user wants none there, or the digest holds only in this kernel


class FeatureCache:
    """Keeps features in up to `memory_bytes` of memory, and slow ones on disk too."""

    def __init__(self, memory_bytes: int = 0) -> None:
        self.disk = DiskCache()
        self.memory: LRUCache[FeatureBatch] = LRUCache(memory_bytes)
        # The hash of the inputs that a transform made, so that it need not run again to find a key.
        self.input_digests: LRUCache[str] = LRUCache(_INPUT_DIGESTS)

    def get(self, key: Key, device: torch.device) -> FeatureBatch | None:
        """The features under `key`, on `device`; None if they have to be computed."""
        batch = self.memory.get(key.digest)
        if batch is None and key.on_disk and (stored := self.disk.read(key.digest, ".npz", _load)):
            batch = stored.to(device)
            self.memory.put(key.digest, batch, size_of(batch))
        return batch

    def put(self, key: Key, batch: FeatureBatch, seconds: float) -> None:
        """Keep features that took `seconds` to compute."""
        size = size_of(batch)
        self.memory.put(key.digest, batch, size)
        if key.on_disk and seconds >= WORTH_SECONDS * (1 + size / 1e6):
            self.disk.write(key.digest, ".npz", size, lambda path: _save(batch, path))

    def refresh(self) -> None:
        """Have everything computed anew: empty the memory, and pass over what is now on disk."""
        self.memory.clear()
        self.input_digests.clear()
        self.disk.distrust()


class DiskCache:
    """Files named by their keys, in a folder of bounded size.

    No fault of the disk stops an analysis. `notes` then says what it was.
    """

    def __init__(self) -> None:
        self.notes: tuple[str, ...] = ()
        self._unmeasured = math.inf  # bytes written since the folder was last measured
        self._trusted: set[str] | None = None  # after `distrust`, the keys written since

    def read(self, key: str, suffix: str, load: Callable[[Path], T]) -> T | None:
        """What `load` makes of the file under `key`; None if there is no sound one."""
        if self._trusted is not None and key not in self._trusted:
            return None
        try:
            path = _path(key, suffix)
            content = load(path)
        except Exception:  # Missing, or damaged in any way that a checksum or a parser can find.
            return None
        with suppress(OSError):
            path.touch()
        return content

    def write(self, key: str, suffix: str, size: int, save: Callable[[Path], None]) -> None:
        """Have `save` write about `size` bytes atomically. The least recently used make room."""
        capacity = disk_capacity()
        if size > capacity / 4:
            return
        try:
            path = _path(key, suffix)
            # Each kernel looks again before it has used up half of the room that _trim leaves.
            if self._unmeasured + size > capacity / 20:
                self._unmeasured = 0
                _trim(path.parent, 0.9 * capacity - size)
            if not has_room(path.parent, size):
                raise OSError("the disk is nearly full")
            save(path)
            with suppress(FileNotFoundError):  # Another kernel has trimmed it already.
                self._unmeasured += path.stat().st_size
        except OSError as error:
            self.notes = (
                f"Some features could not be cached on disk ({error.strerror or error}), so a new "
                "kernel computes them again. INVWIDGETS_CACHE chooses another folder.",
            )
            return
        except (TypeError, NotImplementedError):
            self.notes = (
                "The model's outputs could not be cached on disk. Have it return tensors, arrays "
                "or numbers, in lists, tuples or dicts.",
            )
            return
        if self._trusted is not None:
            self._trusted.add(key)

    def distrust(self) -> None:
        """From now on, read only what this object goes on to write."""
        self._trusted = set()


def cache_folder() -> Path:
    """The cache's folder, which is made if it is missing."""
    given = os.environ.get("INVWIDGETS_CACHE") or platformdirs.user_cache_dir("invwidgets")
    folder = Path(given).expanduser()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def disk_capacity() -> float:
    """How many bytes the cache's folder may hold."""
    text = os.environ.get("INVWIDGETS_CACHE_GB") or str(_DEFAULT_GB)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise ValueError(
        f"INVWIDGETS_CACHE_GB is {text!r}. Set it to a number of gigabytes, such as 4."
    )


def has_room(folder: str | Path, size: int) -> bool:
    """Whether `size` bytes can be written in `folder` without filling its disk."""
    return shutil.disk_usage(folder).free >= size + _RESERVED_BYTES


def size_of(value: Any) -> int:
    """About how many bytes the tensors and arrays in `value` take, with their container."""
    return 1000 + sum(each.nbytes for each in all_tensors(value))


def _load(path: Path) -> FeatureBatch:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
        structure, kinds = json.loads(stored["structure"].item())
        leaves = [_leaf(stored.get(f"leaf{at}"), *kind) for at, kind in enumerate(kinds)]
    return FeatureBatch(*pytree.tree_unflatten(leaves, pytree.treespec_loads(structure)))


def _leaf(array: Any, kind: str, detail: Any) -> Any:
    if kind == "tensor":
        return torch.from_numpy(array).to(getattr(torch, detail))
    return detail if kind == "plain" else array[()] if detail else array


def _save(batch: FeatureBatch, path: Path) -> None:
    """Without pickle: each tensor or array by itself, and all else as JSON."""
    leaves, structure = pytree.tree_flatten(tuple(batch))
    arrays, kinds = dict[str, Any](), list[tuple[str, Any]]()
    for at, leaf in enumerate(leaves):
        if isinstance(leaf, Tensor):
            arrays[f"leaf{at}"] = as_array("outputs", leaf)
            kinds.append(("tensor", str(leaf.dtype).removeprefix("torch.")))
        elif isinstance(leaf, np.ndarray | np.generic) and not leaf.dtype.hasobject:
            arrays[f"leaf{at}"] = leaf
            kinds.append(("array", isinstance(leaf, np.generic)))
        elif type(leaf) in (bool, int, float, str, type(None)):
            kinds.append(("plain", leaf))
        else:
            raise TypeError(type(leaf))
    text = json.dumps([pytree.treespec_dumps(structure), kinds])
    with atomic_write(path, durable=False) as file:
        np.savez(file, structure=text, **arrays)


def _path(key: str, suffix: str) -> Path:
    return cache_folder() / f"v{VERSION}-{key}{suffix}"


def _trim(folder: Path, room: float) -> None:
    """Delete our oldest files until the rest take at most `room`, and those of killed kernels."""
    files = []
    for path in folder.iterdir():
        with suppress(OSError):  # Another kernel may have been quicker.
            if _OUR_FILES.fullmatch(path.name):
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
