"""Finds images and their classes in a folder, a ZIP file or a table."""

import os
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import takewhile
from pathlib import Path
from typing import IO

from invwidgets.data.dataset import ImageSet, Opener, encode_labels
from invwidgets.data.decoding import SUFFIXES
from invwidgets.data.label_table import locate, read_table

MAX_FILE_BYTES = 512 * 10**6
MAX_ARCHIVE_BYTES = 100 * 10**9
MAX_FILES = 1_000_000

_SYSTEM_FOLDERS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_TABLES = ("labels.csv", "metadata.csv")


@dataclass(frozen=True)
class _FileTree:
    """The files of a folder or an archive, by their paths with forward slashes."""

    list_files: Callable[[], list[str]]  # the visible ones, sorted; slow for a large folder
    has: Callable[[str], bool]  # whether a file is there, in exactly that spelling
    read: Callable[[str], bytes]


def read_path(path: Path) -> ImageSet:
    """List the images at `path`. None is decoded yet."""
    suffix = path.suffix.lower()
    if not path.exists():
        raise FileNotFoundError(
            f"There is nothing at {path}. Give a folder, ZIP file or CSV table."
        )
    if path.is_dir():
        return _by_folders(_folder_tree(path.resolve()), str(path))
    if suffix in (".csv", ".tsv", ".txt"):
        return _by_table(read_file(path), _folder_tree(path.resolve().parent), str(path))
    if suffix == ".zip":
        return read_archive(path, str(path))
    cure = "Save it as CSV UTF-8." if suffix in (".xlsx", ".xls", ".ods") else ""
    raise ValueError(f"{path} is not a folder, a ZIP file or a CSV table. {cure}".strip())


def read_files(path: Path) -> dict[str, Opener]:
    """What reads each image file of a folder or a ZIP file, by its path inside."""
    if not path.exists():
        raise FileNotFoundError(f"There is nothing at {path}. Give a folder or a ZIP file.")
    tree = _folder_tree(path.resolve()) if path.is_dir() else _archive_tree(path, str(path))
    names = [name for name in tree.list_files() if name.lower().endswith(SUFFIXES)]
    if not names:
        raise ValueError(f"There are no images in {path}. These count: {' '.join(SUFFIXES)}.")
    return {name: partial(tree.read, name) for name in names}


def read_archive(file: Path | IO[bytes], name: str) -> ImageSet:
    """List the images in a ZIP file."""
    return _by_folders(_archive_tree(file, name), name)


def read_file(path: Path) -> bytes:
    """The content of a file. One of more than `MAX_FILE_BYTES` is refused."""
    _check_size(path.stat().st_size)
    return path.read_bytes()


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ValueError(
            f"the file has {size / 1e6:.0f} MB, and the limit is {MAX_FILE_BYTES / 1e6:.0f}"
        )


def _check_count(count: int, path: object) -> None:
    if count > MAX_FILES:
        raise ValueError(
            f"{path} holds more than {MAX_FILES:,} files, the limit. Give a part of it."
        )


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_FOLDERS


def _folder_tree(root: Path) -> _FileTree:
    @cache
    def entries(*parts: str) -> set[str]:
        with suppress(OSError, ValueError):
            return set(os.listdir(root.joinpath(*parts)))
        return set()

    def has(name: str) -> bool:
        # By listing, since some file systems would find a name in any letter case.
        parts = name.split("/")
        return all(part in entries(*parts[:depth]) for depth, part in enumerate(parts))

    return _FileTree(partial(_walk, root), has, lambda name: read_file(root / name))


def _walk(root: Path) -> list[str]:
    files: list[str] = []
    for folder, subfolders, names in os.walk(root, followlinks=True):
        here = Path(folder)
        # A link to a folder above it would never end.
        above = {parent.resolve() for parent in (here, *here.parents)} if subfolders else set()
        subfolders[:] = [
            s for s in subfolders if _is_visible(s) and (here / s).resolve() not in above
        ]
        prefix = "".join(f"{part}/" for part in here.relative_to(root).parts)
        files += [prefix + name for name in names if _is_visible(name)]
        _check_count(len(files), root)
    return sorted(files)


def _archive_tree(file: Path | IO[bytes], path: str) -> _FileTree:
    """Members are read from the archive as they are needed, and nothing is extracted."""
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        raise ValueError(f"{path} is not a ZIP file, or is cut short. Make it again.") from None
    _check_count(len(archive.infolist()), path)
    size = sum(member.file_size for member in archive.infolist())
    if size > MAX_ARCHIVE_BYTES:
        raise ValueError(
            f"{path} unpacks to {size / 1e9:.3g} GB, and the limit is "
            f"{MAX_ARCHIVE_BYTES / 1e9:.3g} GB. Give a part of it, or the unpacked folder."
        )
    members = {}
    for member in archive.infolist():
        name = member.filename
        if not member.flag_bits & 0x800:  # macOS writes UTF-8 names without saying so.
            with suppress(UnicodeError):
                name = name.encode("cp437").decode()
        parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
        if parts and not member.is_dir() and all(map(_is_visible, parts)):
            if member.flag_bits & 1:
                raise ValueError(f"{path} needs a password. Unpack it, and give the folder.")
            members["/".join(parts)] = member

    def read(name: str) -> bytes:
        if name not in members:
            raise FileNotFoundError("it is not in the archive")
        _check_size(members[name].file_size)
        return archive.read(members[name])

    return _FileTree(partial(sorted, members), members.__contains__, read)


def _by_folders(tree: _FileTree, origin: str) -> ImageSet:
    """The images of `tree`, labelled by a table at its top, or else by their folders."""
    listed = tree.list_files()
    files = [name for name in listed if name.lower().endswith(SUFFIXES)]
    if not files:
        raise ValueError(f"There are no images in {origin}. These count: {' '.join(SUFFIXES)}.")
    # Folders that only wrap everything, as in most ZIP files, are no classes.
    levels = zip(*(name.split("/")[:-1] for name in files), strict=False)
    shared = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
    paths = {name: name.split("/")[len(shared) :] for name in files}
    classes = {parts[0] for parts in paths.values() if len(parts) > 1}
    for depth in range(len(shared), -1, -1):
        tables = ["/".join([*shared[:depth], table]) for table in _TABLES]
        for name in listed:
            if name.lower() in map(str.lower, tables):
                return _by_table(tree.read(name), tree, f"{origin}/{name}", inside=True)
    if len(classes) > 1 and {name.lower() for name in classes} <= _SPLITS:
        raise ValueError(
            f"The folders in {origin} are {', '.join(sorted(classes))}, which look like splits and "
            "not classes. Give one of them."
        )
    labels, notes = None, []
    if len(classes) > 1:
        total = len(files)
        files = [name for name in files if len(paths[name]) > 1]
        labels = encode_labels([paths[name][0] for name in files], len(files))
        if total > len(files):
            notes.append(f"{total - len(files)} images outside the class folders are left out.")
    openers = [partial(tree.read, name) for name in files]
    names = ["/".join(paths[name]) for name in files]
    return ImageSet(openers, labels, names, notes=tuple(notes), origin=origin)


def _by_table(content: bytes, tree: _FileTree, origin: str, inside: bool = False) -> ImageSet:
    """The images that a CSV table names. `inside` says that it was found, and not given."""
    table = read_table(content, origin)
    files = locate(table.paths, tree.has, tree.list_files)
    # Sorted by file, so that the order of the rows does not change the result.
    rows: dict[str, int] = {}
    for row, file in sorted(enumerate(files), key=lambda entry: entry[1]):
        first = rows.setdefault(file, row)
        if table.labels and table.labels[first] != table.labels[row]:
            raise ValueError(
                f"{origin} labels {file} as {table.labels[first]!r} and as {table.labels[row]!r}. "
                "Keep one of those rows."
            )
    kept = list(rows.values())
    return ImageSet(
        [partial(tree.read, file) for file in rows],
        encode_labels([table.labels[row] for row in kept], len(kept)) if table.labels else None,
        list(rows),
        [table.groups[row] for row in kept] if table.groups else None,
        (f"The labels come from {origin.rpartition('/')[2]}.",) if inside else (),
        origin,
    )
