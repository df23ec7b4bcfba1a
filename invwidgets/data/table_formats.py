"""Turns a label table into rows of text: a CSV file, plain lines, JSON lines or a data frame."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any

from invwidgets.data.columns import Columns
from invwidgets.data.decoding import SUFFIXES
from invwidgets.data.label_table import LabelTable, Rows, interpret, is_known_header

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl")

_ENDING = f"(?:{'|'.join(map(re.escape, SUFFIXES))})"
_PATH_THEN_LABEL = re.compile(rf"(.*?{_ENDING})(?:\s+(.*))?", re.I)
_NUMBER_THEN_PATH = re.compile(rf"\d+\s+\S+/.*{_ENDING}", re.I)


def read_table(
    content: bytes, name: str, is_id: Callable[[str], bool], wanted: Columns
) -> LabelTable:
    """Parse the table called `name`. `is_id` says if a cell is a file's name without its ending.

    Rows are known by the files that they name, so titles, blank rows and any separator will do.
    """
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{name} is not UTF-8 text. Save it as CSV UTF-8.") from None
    if name.lower().endswith(".jsonl"):
        header, body = _json_rows(text, name)
        has_endings = any(any(map(_has_ending, cells)) for cells in body.values())
        return interpret(header, body, name, _has_ending if has_endings else is_id, wanted)
    lines = text.splitlines()
    is_numbered = all(_NUMBER_THEN_PATH.fullmatch(line) for line in lines if line)
    separated = [] if is_numbered else [_separated_rows(text, each, name) for each in ",;\t|"]
    spaced = []
    if is_numbered or " " in text:
        split = partial(str.split, maxsplit=1) if is_numbered else _split_at_spaces
        spaced = [_cleaned(enumerate(map(split, lines), 1))]
    for names_file in (_has_ending, cache(is_id)):
        for candidates in (separated, spaced):
            rows = max(candidates, key=lambda rows: _separator_score(rows, names_file), default={})
            found = (line for line, cells in rows.items() if any(map(names_file, cells)))
            if (first := next(found, None)) is not None:
                return interpret(*_header_and_body(rows, first), name, names_file, wanted)
    raise ValueError(
        f"No row of {name} names an image file. It needs a column of paths or of file names, of "
        "images in its own folder or below, and a column of labels."
    )


def table_of_columns(columns: Mapping[str, Sequence[Any]], wanted: Columns) -> LabelTable:
    """Read the `columns` of a data frame."""
    cells = zip(*(map(_cell, column) for column in columns.values()), strict=True)
    body = _cleaned(enumerate(cells))
    if not any(any(map(_has_ending, row)) for row in body.values()):
        raise ValueError(
            "No column of the data frame holds images, or their paths with endings such as .jpg. "
            'Add one. If its rows are the inputs themselves, pass layout="raw".'
        )
    return interpret(list(columns), body, "the data frame", _has_ending, wanted, unit="Row")


def _has_ending(cell: str) -> bool:
    return cell.lower().endswith(SUFFIXES)


def _cell(value: Any) -> str:
    """A value of JSON or a data frame as a CSV file would hold it."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return "" if value is None else str(value)


def _cleaned(rows: Iterable[tuple[int, Iterable[str]]]) -> Rows:
    """The rows that hold anything, without stray spaces or empty last cells."""
    kept = {}
    for line, row in rows:
        cells = [unicodedata.normalize("NFC", cell.strip()) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            kept[line] = cells
    return kept


def _separated_rows(text: str, separator: str, name: str) -> Rows:
    if separator != "," and separator not in text:
        return {}
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        return _cleaned((reader.line_num, row) for row in reader)
    except csv.Error as error:
        raise ValueError(f"Line {reader.line_num} of {name} is not CSV: {error}.") from None


def _split_at_spaces(line: str) -> list[str]:
    """The cells of a line such as "a cat.jpg tabby cat", or "cat_17 3"."""
    match = _PATH_THEN_LABEL.fullmatch(line.strip())
    return [match[1], match[2] or ""] if match else line.split()


def _json_rows(text: str, name: str) -> tuple[list[str], Rows]:
    records = {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records[number] = dict(json.loads(line)) if line.strip() else {}
        except (ValueError, TypeError):
            raise ValueError(f"Line {number} of {name} is no JSON object. Correct it.") from None
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    rows = ((line, [_cell(record.get(key)) for key in header]) for line, record in records.items())
    return header, _cleaned(rows)


def _separator_score(rows: Rows, names_file: Callable[[str], bool]) -> tuple[int, int]:
    """How well a separator fits. The right one sets file names apart, beside other cells."""
    with_files = sum(any(map(names_file, cells)) for cells in rows.values())
    return with_files, sum(len(cells) > 1 for cells in rows.values())


def _header_and_body(rows: Rows, first_with_file: int) -> tuple[list[str], Rows]:
    """The header, if there is one, and all that follows it. A repeated header is left out."""
    above = [line for line in rows if line < first_with_file]
    known = [line for line in above if is_known_header(rows[line])]
    # A lone cell above rows of several is a title.
    others = [line for line in above if len(rows[line]) > 1 or len(rows[first_with_file]) == 1]
    if others and not known and _is_like_the_rest(rows, others[-1]):  # Its file is missing.
        return [], {line: cells for line, cells in rows.items() if line >= others[-1]}
    header = rows[(known or others)[-1]] if known or others else []
    start = known[-1] + 1 if known and len(header) > 1 else first_with_file
    return header, {
        line: cells for line, cells in rows.items() if line >= start and cells != header
    }


def _is_like_the_rest(rows: Rows, line: int) -> bool:
    """Whether a row ends in a label of the later ones, and is not pandas' header of 0, 1, 2."""
    cells, later = rows[line], [each for number, each in rows.items() if number > line]
    is_numbering = [cell for cell in cells if cell] == list(map(str, range(sum(map(bool, cells)))))
    return not is_numbering and any(each[-1] == cells[-1] and each != cells for each in later)
