"""Reads a table of paths and labels, as spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from invwidgets.data.decoding import SUFFIXES

_LABEL_HEADERS = ("label", "labels", "class", "classname", "category", "target")
_PATH_HEADERS = ("path", "filepath", "imagepath", "file", "filename", "image")
_GROUP_HEADERS = ("group", "groups")
_MISSING = ("", "n/a", "#n/a", "nan", "null")


@dataclass(frozen=True)
class LabelTable:
    """The columns of a label table, over the rows that name an image."""

    paths: list[str]
    labels: list[str] | list[int] | None
    groups: list[str] | None


def read_table(content: bytes, name: str) -> LabelTable:
    """Parse the CSV file called `name`.

    Rows are recognized by their file names, so titles, blank rows and any separator will do.
    """
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{name} is not UTF-8 text. Save it as CSV UTF-8.") from None
    rows = max((_rows(text, separator, name) for separator in ",;\t|"), key=_separator_score)
    lines = [line for line, cells in rows.items() if any(map(_is_path, cells))]
    if not lines:
        raise ValueError(
            f"No row of {name} names an image file. It needs a column of paths, with their endings "
            "such as .jpg, and a column of labels."
        )
    above = [cells for line, cells in rows.items() if line < lines[0]]
    known = {*_LABEL_HEADERS, *_PATH_HEADERS}
    headers = [cells for cells in above if known & set(map(_header_key, cells))] or above
    header = headers[-1] if headers else []
    body = {line: cells for line, cells in rows.items() if line >= lines[0] and cells != header}
    path, label, group = _columns(header, body, name)

    def column(index: int, what: str) -> list[str]:
        for line, cells in body.items():
            if index >= len(cells) or cells[index].lower() in _MISSING:
                raise ValueError(f"Line {line} of {name} has no {what}. Fill it in, or delete it.")
        return [cells[index] for cells in body.values()]

    for line, cells in body.items():
        if path >= len(cells) or not _is_path(cells[path]):
            raise ValueError(
                f"Line {line} of {name} names no image file: {', '.join(cells)!r}. Correct it, or "
                "delete it."
            )
        if len(header) > 1 and len(cells) > len(header) and label == len(header) - 1:
            raise ValueError(
                f"Line {line} of {name} has more cells than the header. Put quotes around a label "
                "that holds the separator, or give the extra column a name."
            )
    return LabelTable(
        column(path, "path"),
        None if label is None else _classes(column(label, "label")),
        None if group is None else list(map(str, _classes(column(group, "group")))),
    )


def locate(
    paths: list[str], has: Callable[[str], bool], list_files: Callable[[], list[str]]
) -> list[str]:
    """For each path of a table, the file that it means.

    Tables travel between machines, so letter case and leading folders may differ. The files are
    listed only if some path is not there as it is written. A path that matches nothing stays as it
    is, and is reported when it is read.
    """
    paths = [path.replace("\\", "/").removeprefix("./") for path in paths]
    missing = {path for path in paths if not (has(path) or _leads_outside(path))}
    by_name = defaultdict(list)
    for file in list_files() if missing else ():
        by_name[_parts(file)[-1]].append(file)
    return [
        _best_match(path, by_name[_parts(path)[-1]]) if path in missing else path for path in paths
    ]


def _best_match(path: str, files: list[str]) -> str:
    wanted = _parts(path)
    # One must end in the other: cat/1.jpg is never dog/1.jpg.
    overlaps = {
        file: min(len(_parts(file)), len(wanted))
        for file in files
        if all(map(str.__eq__, _parts(file)[::-1], wanted[::-1]))
    }
    longest = max(overlaps.values(), default=0)
    best = [file for file, overlap in overlaps.items() if overlap == longest]
    if len(best) > 1:
        raise ValueError(
            f"The table's {path} could be {best[0]} or {best[1]}. Give its folder too."
        )
    return best[0] if best else path


def _leads_outside(path: str) -> bool:
    return path.startswith("../") or (Path(path).is_absolute() and Path(path).exists())


def _parts(path: str) -> list[str]:
    return unicodedata.normalize("NFC", path).casefold().split("/")


def _rows(text: str, separator: str, name: str) -> dict[int, list[str]]:
    """The rows that hold anything, by line number, without stray spaces or empty last cells."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    rows = {}
    try:
        for row in reader:
            cells = [unicodedata.normalize("NFC", cell.strip()) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows[reader.line_num] = cells
    except csv.Error as error:
        raise ValueError(f"Line {reader.line_num} of {name} is not CSV: {error}.") from None
    return rows


def _separator_score(rows: dict[int, list[str]]) -> tuple[int, int]:
    """How well a separator fits. The right one sets file names apart, beside other cells."""
    with_paths = [cells for cells in rows.values() if any(map(_is_path, cells))]
    return len(with_paths), sum(len(cells) > 1 for cells in rows.values())


def _is_path(cell: str) -> bool:
    return cell.lower().endswith(SUFFIXES)


def _header_key(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).lower()


def _columns(
    header: list[str], body: dict[int, list[str]], name: str
) -> tuple[int, int | None, int | None]:
    """The indices of the columns of paths, labels and groups; None for one that is absent."""
    keys = [_header_key(cell) for cell in header]
    cells = [(index, cell) for row in body.values() for index, cell in enumerate(row) if cell]
    with_paths = Counter(index for index, cell in cells if _is_path(cell))

    def named(wanted: tuple[str, ...]) -> list[int]:
        return [index for index, key in enumerate(keys) if key in wanted]

    paths = [index for index in named(_PATH_HEADERS) if index in with_paths]
    path = paths[0] if paths else with_paths.most_common(1)[0][0]
    group = next(iter(named(_GROUP_HEADERS)), None)
    others = sorted({index for index, _ in cells} - {*with_paths, group})
    labels = named(("label",)) or named(_LABEL_HEADERS) or others
    if len(labels) > 1:
        raise ValueError(
            f"It is unclear which column of {name} holds the labels. In a header row, name exactly "
            "one of them 'label'."
        )
    return path, next(iter(labels), None), group


def _classes(labels: list[str]) -> list[str] | list[int]:
    """Whole numbers, however written; or text, where case and spacing make no new class."""
    numbers = [re.fullmatch(r"(-?\d{1,15})([.,]0{1,2})?", label) for label in labels]
    if all(numbers) and not any(re.match(r"0\d", label) for label in labels):
        return [int(number[1]) for number in numbers if number]
    labels = [" ".join(label.split()) for label in labels]
    spellings: dict[str, str] = {}
    for label, _ in Counter(labels).most_common():
        spellings.setdefault(label.casefold(), label)
    return [spellings[label.casefold()] for label in labels]
