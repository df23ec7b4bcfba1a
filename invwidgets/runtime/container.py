"""A versioned ZIP file of JSON and raw arrays. Reading one runs no code and trusts no size."""

import io
import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np

from invwidgets.runtime.files import atomic_write
from invwidgets.validation import Array

MAX_BYTES = 2 * 10**9
MAX_INDEX_BYTES = 10**8

_INDEX = "invwidgets.json"
_TYPES = ("|b1", "|u1", "<i4", "<i8", "<f8")


def write(
    target: str | os.PathLike[str] | io.BytesIO,
    kind: str,
    version: int,
    content: dict[str, Any],
    packed: bool = True,
) -> None:
    """Write `content` to a path, atomically, or to a buffer, as a file of the format `kind`.

    `content` is what JSON can hold, with arrays anywhere inside. `packed` compresses it.
    """
    arrays: list[Array] = []

    def refer(array: Array) -> dict[str, Any]:
        arrays.append(np.ascontiguousarray(array, array.dtype.newbyteorder("<")))
        assert arrays[-1].dtype.str in _TYPES, arrays[-1].dtype
        name = f"arrays/{len(arrays) - 1}"
        return {"$array": name, "dtype": arrays[-1].dtype.str, "shape": array.shape}

    index = json.dumps(
        {"format": kind, "version": version} | content, default=refer, allow_nan=False
    )
    description = "The result" if isinstance(target, io.BytesIO) else target
    _check_size(description, len(index), len(index) + sum(array.nbytes for array in arrays))
    method = zipfile.ZIP_DEFLATED if packed else zipfile.ZIP_STORED
    opened = nullcontext(target) if isinstance(target, io.BytesIO) else atomic_write(target)
    with opened as file, zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr(_INDEX, index)
        for number, array in enumerate(arrays):
            archive.writestr(f"arrays/{number}", array.tobytes())


@contextmanager
def reading(path: str | os.PathLike[str], kind: str, newest: int) -> Iterator[dict[str, Any]]:
    """The content of a file that `write` wrote, of the format `kind` up to version `newest`.

    An error inside the `with` block, from making sense of the content, is reported as damage.
    """
    foreign = ValueError(f"{path} is not an {kind} file. Give one that save() wrote.")
    with Path(path).expanduser().open("rb") as file:
        if file.read(4) != b"PK\x03\x04":
            raise foreign
        with _as_damage(path):
            archive = zipfile.ZipFile(file)
        if _INDEX not in archive.namelist():
            raise foreign
        total = sum(member.file_size for member in archive.infolist())
        _check_size(path, archive.getinfo(_INDEX).file_size, total)
        with _as_damage(path):
            text = _member(archive, _INDEX)
            header = json.loads(text)
        check_format(header, path, kind, newest, foreign)
        unread = set(archive.namelist())

        def resolve(entry: dict[str, Any]) -> Any:
            if "$array" not in entry:
                return entry
            unread.remove(entry["$array"])  # Each counted once toward the limit.
            dtype = np.dtype(_TYPES[_TYPES.index(entry["dtype"])])
            flat = np.frombuffer(_member(archive, entry["$array"]), dtype)
            if len(flat) != math.prod(entry["shape"]):
                raise ValueError("an array has the wrong length")
            return flat.reshape(entry["shape"]).copy()

        with _as_damage(path):
            yield json.loads(text, object_hook=resolve)


def format_of(path: str | os.PathLike[str]) -> str | None:
    """The format that a file states, if `write` wrote it and it is sound; otherwise None."""
    with (
        suppress(ValueError),
        _as_damage(path),
        zipfile.ZipFile(Path(path).expanduser()) as archive,
    ):
        _check_size(path, archive.getinfo(_INDEX).file_size, 0)
        return json.loads(_member(archive, _INDEX))["format"]
    return None


def is_container(path: str | os.PathLike[str]) -> bool:
    """Whether a file starts as those do that `write` writes. It may be damaged further on."""
    with suppress(OSError), Path(path).expanduser().open("rb") as file:
        return _INDEX.encode() in file.read(64)
    return False


def check_format(header: Any, name: object, kind: str, newest: int, foreign: ValueError) -> None:
    """Refuse the JSON of the file `name` if it is too new; raise `foreign` if it is no `kind`."""
    if not isinstance(header, dict) or header.get("format") != kind:
        raise foreign
    version = header.get("version")
    if not isinstance(version, int) or version < 1:
        raise foreign
    if version > newest:
        raise ValueError(
            f"{name} has format version {version}, from a newer invwidgets. This one reads up "
            f"to version {newest}. Upgrade invwidgets."
        )


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    """A member's content, read no further than its declared size, which has been checked."""
    with archive.open(name) as member:
        return member.read(archive.getinfo(name).file_size + 1)


def _check_size(path: object, index: int, total: int) -> None:
    for size, limit, what in ((total, MAX_BYTES, "data"), (index, MAX_INDEX_BYTES, "text")):
        if size > limit:
            raise ValueError(
                f"{path} is too large: {size / 1e6:,.0f} MB of {what}, and the limit is "
                f"{limit / 1e6:,.0f} MB. Analyze fewer images or steps."
            )


@contextmanager
def _as_damage(path: object) -> Iterator[None]:
    try:
        yield
    except (
        *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, OverflowError),
        *(LookupError, TypeError, ValueError, AttributeError),
    ) as error:
        raise ValueError(
            f"{path} is truncated or damaged ({error}). Copy it again, or save the result anew."
        ) from error
