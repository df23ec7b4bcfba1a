"""Writes a file whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def atomic_write(path: str | os.PathLike[str], durable: bool = True) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is written whole.

    A pipe or a device is written into. Without `durable` it does not wait for the disk, so a
    power cut can leave the file damaged.
    """
    target = check_writable(path)
    try:
        with target.open("wb") if _is_special(target) else _replacing(target, durable) as file:
            yield file
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


@contextmanager
def _replacing(target: Path, durable: bool) -> Iterator[IO[bytes]]:
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: str | os.PathLike[str]) -> Path:
    """The absolute form of `path`. It raises if no file can be written there."""
    target = Path(path).expanduser()
    target = target.absolute() if _is_special(target) else target.resolve()
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {target.parent} does not exist. Create it first.")
    if not (_is_special(target) or os.access(target.parent, os.W_OK)):
        raise PermissionError(f"The folder {target.parent} cannot be written to. Choose another.")
    return target


def _is_special(path: Path) -> bool:
    return path.exists() and not (path.is_file() or path.is_dir())
