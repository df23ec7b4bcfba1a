"""Lists, finds and reads the files of a folder or a ZIP file."""

import os
import re
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import IO

from invwidgets.data.decoding import SUFFIXES

MAX_FILE_BYTES = 512 * 10**6
MAX_ARCHIVE_BYTES = 100 * 10**9
MAX_FILES = 1_000_000

_NUMBER = re.compile(r"0*(\d+)(?:[.,]0+)?")
# How to read the files in which data sets are published.
_CURES = {
    **dict.fromkeys([".xlsx", ".xls", ".ods"], "Save it as CSV UTF-8."),
    ".npz": (
        "Pass its arrays, as for MedMNIST: file = numpy.load({path}), and then "
        '(file["test_images"], file["test_labels"]).'
    ),
    ".npy": 'Pass numpy.load({path}, mmap_mode="r").',
}
_SYSTEM_FOLDERS = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}


@dataclass(frozen=True)
class FileTree:
    """The files of a folder or an archive, by their paths with forward slashes."""

    list_files: Callable[[], list[str]]  # the visible ones, sorted; slow for a large folder
    has: Callable[[str], bool]  # whether a file is there, in exactly that spelling
    read: Callable[[str], bytes]
    below: Callable[[str], "FileTree"]  # the files of one of its folders


class FileFinder:
    """Finds the files that a table names.

    Tables travel between machines, so letter case and leading folders may differ. The files are
    listed only if some path is not there as it is written.
    """

    def __init__(self, tree: FileTree) -> None:
        self._tree = tree

    def is_id(self, cell: str) -> bool:
        """Whether `cell` is the name of an image file without its ending."""
        return _id_of(_parts(cell)[-1]) in self._by_id

    def locate(self, path: str) -> str:
        """The file that a path or an id means. A path that matches none stays as it is."""
        path = path.replace("\\", "/").removeprefix("./")
        has_ending = path.lower().endswith(SUFFIXES)
        if has_ending and (self._tree.has(path) or _leads_outside(path)):
            return path
        *folders, name = _parts(path)
        stem = name.rpartition(".")[0] if has_ending else name
        files = self._by_id.get(_id_of(stem), [])
        if len(files) == 1 and not (folders or has_ending):
            return files[0]
        exact = [file for file in files if _parts(file)[-1].rpartition(".")[0] == stem]
        files = (
            [file for file in exact if _parts(file)[-1] == name] if has_ending else exact or files
        )
        # One must end in the other: cat/1.jpg is never dog/1.jpg.
        overlaps = {
            file: min(len(above), len(folders))
            for file in files
            for above in [_parts(file)[:-1]]
            if all(map(str.__eq__, above[::-1], folders[::-1]))
        }
        longest = max(overlaps.values(), default=0)
        best = [file for file, overlap in overlaps.items() if overlap == longest]
        if len(best) > 1:
            raise ValueError(
                f"The table's {path} could be {best[0]} or {best[1]}. Give its folder and ending "
                "too, or move the table into the folder of its images."
            )
        return best[0] if best else path

    @cached_property
    def _by_id(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for file in self._tree.list_files():
            if file.lower().endswith(SUFFIXES):
                found[_id_of(_parts(file)[-1].rpartition(".")[0])].append(file)
        return dict(found)


def tree_at(path: Path) -> FileTree:
    """The files of a folder or a ZIP file."""
    if not path.exists():
        raise FileNotFoundError(
            f"There is nothing at {path}. Give a folder, ZIP file or CSV table."
        )
    if path.is_file() and (suffix := path.suffix.lower()) != ".zip":
        cure = _CURES.get(suffix, "").format(path=repr(str(path)))
        raise ValueError(f"{path} is not a folder, a ZIP file or a CSV table. {cure}".strip())
    return folder_tree(path.resolve()) if path.is_dir() else archive_tree(path, str(path))


def image_files(names: list[str], origin: str) -> list[str]:
    """Those of the files in `origin` that are images. There must be some."""
    files = [name for name in names if name.lower().endswith(SUFFIXES)]
    if not files and (tables := [name for name in names if name.endswith(".parquet")]):
        raise ValueError(f"{origin} holds Parquet files. Pass one, such as {origin}/{tables[0]}.")
    if not files:
        raise ValueError(
            f"There are no images in {origin}. These count: {' '.join(SUFFIXES)}. Pass any other "
            "kind, such as DICOM, as arrays."
        )
    return files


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


def folder_tree(root: Path) -> FileTree:
    """The files below the folder `root`."""

    @cache
    def entries(*parts: str) -> set[str]:
        with suppress(OSError, ValueError):
            return set(os.listdir(root.joinpath(*parts)))
        return set()

    def has(name: str) -> bool:
        # By listing, since some file systems would find a name in any letter case.
        parts = name.split("/")
        return all(part in entries(*parts[:depth]) for depth, part in enumerate(parts))

    return FileTree(
        partial(_walk, root),
        has,
        lambda name: read_file(root / name),
        lambda folder: folder_tree(root / folder),
    )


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


def archive_tree(file: Path | IO[bytes], path: str) -> FileTree:
    """The files of a ZIP file. They are read as they are needed, and nothing is extracted."""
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
    return _tree_of(archive, members)


def _tree_of(archive: zipfile.ZipFile, members: dict[str, zipfile.ZipInfo]) -> FileTree:
    def read(name: str) -> bytes:
        if name not in members:
            raise FileNotFoundError("it is not in the archive")
        _check_size(members[name].file_size)
        return archive.read(members[name])

    def below(folder: str) -> FileTree:
        start = f"{folder}/" * (folder not in ("", "."))
        inner = {n.removeprefix(start): each for n, each in members.items() if n.startswith(start)}
        return _tree_of(archive, inner)

    return FileTree(partial(sorted, members), members.__contains__, read, below)


def is_file_reader(opener: object) -> bool:
    """Whether an image's `opener` only reads a file, by a function of this module."""
    return isinstance(opener, partial) and opener.func.__module__ == __name__


def _leads_outside(path: str) -> bool:
    return path.startswith("../") or (Path(path).is_absolute() and Path(path).exists())


def _parts(path: str) -> list[str]:
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/").split("/")


def _id_of(stem: str) -> str:
    """`stem`, but a number as a spreadsheet saves it: 007 and 7.0 are both 7."""
    number = _NUMBER.fullmatch(stem)
    return number[1] if number else stem
