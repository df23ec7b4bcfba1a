"""What the columns of a label table mean, and whether its labels are classes."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import numpy as np

from invwidgets.data.columns import Columns, refuse_column
from invwidgets.data.labels import Labels, is_missing

# The cells of each row, by its line number.
Rows: TypeAlias = dict[int, list[str]]

# Headers are compared in lower case, without spaces or punctuation.
_LABEL_HEADERS = ("label", "labels", "class", "classname", "category", "target")
# Taken only if there is none of the above.
_LABEL_ID_HEADERS = ("classid", "labelid", "categoryid", "classindex", "classidx")
_PATH_HEADERS = ("path", "filepath", "imagepath", "file", "filename", "imagename", "image")
_ID_HEADERS = ("imageid", "imgid", "id", "idcode", "img")
_GROUP_HEADERS = ("group", "groups")
_SPLIT_HEADERS = ("split", "set", "subset", "fold", "kfold", "partition", "usage", "isvalid")
_INDEX_HEADERS = ("", "unnamed0", "index", "no", "nr")
_OTHER_HEADERS = (
    *("unnamed0", "index", "idx", "row", "text", "caption", "prompt", "description", "comment"),
    *("comments", "note", "notes", "url", "width", "height", "date", "objects"),
)
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(train|val|test|dev|eval|holdout|fold(?=.?\d)|split(?=.?\d))"
    r"(?:ing|id|idation|uation)?(?:set|data)?(?![a-z])(.?\d+)?"
)
_WHOLE_NUMBER = re.compile(r"(-?\d{1,15})([.,](?:0{1,2}|0{4,}))?")
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
_DOUBTS = ("none", "unknown", "unlabeled", "unlabelled", "missing", "tbd")
_YES, _NO = {"1", "1.0", "1,0", "true", "x"}, {"0", "0.0", "0,0", "false", ""}
# Among numbers, text that is rarer than this is a slip, and no class.
_RARE = 0.05
_SEVERAL = 'If images may have any number, pass task="multilabel". Else choose one'


@dataclass(frozen=True)
class LabelTable:
    """The columns of a label table, over the rows that name an image."""

    paths: list[str]  # or file names without their endings
    labels: list[str] | list[int] | None
    targets: list[Any] | None  # in their place: each row's numbers, or the names of its classes
    target_names: list[str] | None  # the headers of their columns, if those are several
    groups: list[str] | None
    notes: tuple[str, ...]
    columns: dict[str, list[str]]  # those that were asked for by name


def split_kind(name: str) -> str | None:
    """The kind of split that a name such as "seg_train" or "fold2" tells of; None if none."""
    match = _SPLIT_WORD.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return match and match[1] + (match[2] or "" if match[1] in ("fold", "split") else "")


def is_known_header(cells: list[str]) -> bool:
    """Whether any of `cells` is a usual name for the column of files or labels."""
    return not {*_LABEL_HEADERS, *_PATH_HEADERS, *_ID_HEADERS}.isdisjoint(map(_key, cells))


def interpret(
    header: list[str],
    body: Rows,
    name: str,
    names_file: Callable[[str], bool],
    wanted: Columns,
    unit: str = "Line",
) -> LabelTable:
    """The paths, labels and groups in the rows of the table `name`. The `header` may be empty.

    The columns that are `wanted` by name are kept too.
    """
    table = _Table(header, body, name, unit)
    files = table.file_columns(names_file)
    for line, cell in table.column(files[0]).items():
        if not names_file(cell):
            table.refuse(line, f"names no image file: {', '.join(body[line])!r}. Correct it")
    group = next(iter(table.named(_GROUP_HEADERS)), None)
    splits = [at for at in range(table.width) if at not in files and table.holds_splits(at)]
    kept = {title: table.titled("by", title) for title in wanted.by}
    candidates = [table.titled("label_column", each) for each in wanted.labels]
    splits = [at for at in splits if at not in candidates]
    candidates = candidates or table.label_columns({*files, group, *splits, *kept.values()})
    targets: list[Any] | None = None
    labels, groups = None, None
    if candidates and wanted.targets == "numbers":
        targets = table.numbers(candidates)
    elif candidates and wanted.targets == "classes":
        targets = table.label_sets(candidates)
    elif len(candidates) > 1:
        labels = _classes(table.one_hot(candidates))
    elif candidates:
        labels = _classes(table.labels(candidates[0]))
    if group is not None:
        ids = _classes(list(table.filled(group, "group").values()))
        groups = [str(each).casefold() for each in ids]
    titles = list(map(table.title, candidates)) if targets and candidates[1:] else None
    notes = table.notes(candidates, splits, {files[0], group, *kept.values()})
    columns = {title: list(table.column(at).values()) for title, at in kept.items()}
    return LabelTable(
        list(table.column(files[0]).values()),
        labels,
        targets,
        titles,
        groups,
        tuple(notes),
        columns,
    )


class _Table:
    """The rows of a table, read by column."""

    def __init__(self, header: list[str], body: Rows, name: str, unit: str) -> None:
        self._header, self._body, self._name, self._unit = header, body, name, unit
        self.width = max(map(len, body.values()), default=0)
        # R leaves the column of row names out of the header.
        if len(header) > 1 and {len(cells) for cells in body.values()} == {len(header) + 1}:
            self._header = ["", *header] if self._counts_rows(0) else header
        self._keys = [_key(cell) for cell in self._header]

    def refuse(self, line: int, fault: str) -> NoReturn:
        """Raise an error on one line. `fault` ends with its cure."""
        raise ValueError(f"{self._unit} {line} of {self._name} {fault}, or delete it.")

    def column(self, at: int) -> dict[int, str]:
        """A column's cells, by line."""
        return {line: cells[at] if at < len(cells) else "" for line, cells in self._body.items()}

    def named(self, keys: tuple[str, ...]) -> list[int]:
        """The columns whose header is among `keys`."""
        return [at for at, key in enumerate(self._keys) if key in keys]

    def title(self, at: int) -> str:
        """A column's header, or else its position."""
        return self._header[at] if at < len(self._header) else str(at)

    def titled(self, option: str, title: str | int) -> int:
        """The column that an `option` calls `title`, in any spelling, or that has that position."""
        found = [at for at, each in enumerate(self._header) if each == title]
        found = found or self.named((_key(str(title)),))
        if not (found := found or [at for at in range(self.width) if str(at) == str(title)]):
            refuse_column(option, title, self._header or list(range(self.width)))
        if len(found) > 1:
            raise ValueError(f"{self._name} has several columns {title!r}. Rename all but one.")
        return found[0]

    def filled(self, at: int, what: str) -> dict[int, str]:
        """A column's cells by line, if none of them is missing."""
        cells = self.column(at)
        for cell in filter(is_missing, dict.fromkeys(cells.values())):
            found = f", but {cell!r}" if cell else ""
            self.refuse(_first_line(cells, cell), f"has no {what}{found}. Fill it in")
        return cells

    def file_columns(self, names_file: Callable[[str], bool]) -> list[int]:
        """The column of the images, and then any others that hold files, such as their masks."""
        counts = {
            at: count
            for at in range(self.width)
            if (count := sum(map(names_file, set(self.column(at).values()))))
        }
        if not counts:
            raise ValueError(f"No row of {self._name} names an image file in or below its folder.")
        named = [
            at for keys in (_PATH_HEADERS, _ID_HEADERS) for at in self.named(keys) if at in counts
        ]
        # Where files are numbered, a row's number or its label may be a file's name by chance.
        unlabelled = [at for at in counts if at not in self.named(_LABEL_HEADERS)] or list(counts)
        best = max(unlabelled, key=lambda at: (not self._is_index(at), counts[at]))
        first = named[0] if named else best
        return [first, *(at for at in counts if at != first and not self._holds_numbers(at))]

    def holds_splits(self, at: int) -> bool:
        """Whether a column says which split each image belongs to."""
        if at in self.named(_LABEL_HEADERS):
            return False
        kinds = set(map(split_kind, set(self.column(at).values())))
        return at in self.named(_SPLIT_HEADERS) or (None not in kinds and len(kinds) > 1)

    def label_columns(self, taken: set[int | None]) -> list[int]:
        """The column of the labels, or several that may be one-hot; none if there are no labels."""
        named = (
            self.named(("label",)) or self.named(_LABEL_HEADERS) or self.named(_LABEL_ID_HEADERS)
        )
        if len(named) == 1:
            return named
        taken = {*taken, *self.named((*_ID_HEADERS, *_OTHER_HEADERS))}
        others = [
            at for at in range(self.width) if at not in taken and any(self.column(at).values())
        ]
        others = [at for at in others if not self._is_index(at)]
        others = [at for at in others if not self._counts_rows(at)] or others
        binary = [at for at in others if self._is_binary(at)]
        if len(others) <= 1 and not named:
            return others
        if binary == others and not named and max(binary) < len(self._header):
            return binary
        choices = f" Its columns are {', '.join(map(repr, self._header))}." if self._header else ""
        raise ValueError(
            f"It is unclear which column of {self._name} holds the labels.{choices} Pass its "
            "name or its position as label_column=, or a list of one-hot columns."
        )

    def labels(self, at: int) -> list[str]:
        """The cells of the column of labels, if each is one class."""
        for line, row in self._body.items():
            if len(row) > len(self._header) > 1 and at == len(self._header) - 1:
                raise ValueError(
                    f"{self._unit} {line} of {self._name} has more cells than the header. Put "
                    "quotes around a label that holds the separator, or give the extra column a "
                    "name. Each image takes one label."
                )
        cells = {line: _spelled_out(cell) for line, cell in self.filled(at, "label").items()}
        counts = Counter(cells.values())
        alone = {label.casefold() for label in counts}
        for label in counts:
            if _holds_several(label, alone):
                fault = (
                    f"has several labels, {label!r}, and a classifier's image takes one. {_SEVERAL}"
                )
                self.refuse(_first_line(cells, label), fault)
        for label in _placeholders(counts):
            fault = f"has {label!r} for a label, unlike the other rows. Fill it in or rename it"
            self.refuse(_first_line(cells, label), fault)
        return list(cells.values())

    def one_hot(self, columns: list[int]) -> list[str]:
        """For each row, the header of the one among `columns` that is marked."""
        marked = self.label_sets(columns)
        for line, names in zip(self._body, marked, strict=True):
            if len(names) != 1:
                fault = (
                    f"marks {len(names)} of the one-hot columns, and a classifier's image takes one"
                )
                self.refuse(line, f"{fault}. {_SEVERAL}")
        return [names[0] for names in marked]

    def label_sets(self, columns: list[int]) -> list[list[str]]:
        """For each row, the headers of the `columns` that are marked, or the parts of its one."""
        if len(columns) == 1:
            cells = self.column(columns[0]).values()
            separator = r"[;|,]" if any(re.search(r"[;|,]", cell) for cell in cells) else r"\s"
            parts = (re.split(separator, cell.strip("[]")) for cell in cells)
            return [[name for part in each if (name := part.strip(" '\""))] for each in parts]
        by_column = {self.title(at): self.column(at) for at in columns}
        for title, cells_by_line in by_column.items():
            for line, cell in cells_by_line.items():
                if cell.lower() not in _YES | _NO:
                    self.refuse(
                        line, f"has {cell!r} under {title!r}, which is not 0 or 1. Correct it"
                    )
        return [
            [t for t, of in by_column.items() if of[line].lower() in _YES] for line in self._body
        ]

    def numbers(self, columns: list[int]) -> list[list[float]]:
        """For each row, the numbers in the `columns`."""
        found: dict[int, list[float]] = {line: [] for line in self._body}
        for line, cell in (each for at in columns for each in self.filled(at, "number").items()):
            try:
                found[line].append(float(cell.replace(",", ".").replace("−", "-")))
            except ValueError:
                self.refuse(line, f"has {cell!r} for a number. Correct it")
        return list(found.values())

    def notes(self, labels: list[int], splits: list[int], used: set[int | None]) -> Iterator[str]:
        """What was chosen and what was ignored."""
        for at in splits:
            if len(kinds := sorted(set(self.column(at).values()))) > 1:
                yield (
                    f"The table's splits, {', '.join(kinds)}, are no classes, and are all taken. "
                    "To leave out the model's training images, keep only the rows of one split."
                )
        is_titled = len(labels) == 1 and labels[0] < len(self._header)
        if is_titled and self._keys[labels[0]] not in _LABEL_HEADERS:
            yield f"The labels are taken from the column {self._header[labels[0]]!r}."
        taken = {*labels, *splits, *used}
        if ignored := [
            repr(title) for at, title in enumerate(self._header) if title and at not in taken
        ]:
            cure = " To take one for the labels, name it in label_column=."
            cure = " To judge the slices of one, name it in by=." if labels else cure
            yield f"Columns that are ignored: {', '.join(ignored)}.{cure}"

    def _is_binary(self, at: int) -> bool:
        """Whether a column says yes or no, but for a slip that is then refused by its line."""
        slips = sum(cell.lower() not in _YES | _NO for cell in self.column(at).values())
        return slips <= _RARE * len(self._body)

    def _is_index(self, at: int) -> bool:
        """Whether a column is a data frame's index: numbers, under a header that skips them."""
        if at not in self.named(_INDEX_HEADERS) or not self._holds_numbers(at):
            return False
        return len(set(self.column(at).values())) == len(self._body)

    def _holds_numbers(self, at: int) -> bool:
        return all(map(_NUMBER.fullmatch, set(self.column(at).values())))

    def _counts_rows(self, at: int) -> bool:
        """Whether a column only numbers the rows, from 0 or 1."""
        cells = list(self.column(at).values())
        starts = (0, 1) if len(cells) > 2 else ()
        return any(all(cell == str(row) for row, cell in enumerate(cells, at)) for at in starts)


def _key(header: str) -> str:
    return re.sub(r"[\W_]", "", header).lower()


def _spelled_out(cell: str) -> str:
    """`cell`, but a whole number such as 1.0E+01 in plain digits."""
    if not re.fullmatch(r"-?\d([.,]\d+)?[eE]\+0\d", cell):
        return cell
    number = float(cell.replace(",", "."))
    return str(int(number)) if number.is_integer() else cell


def _first_line(cells: dict[int, str], text: str) -> int:
    return next(line for line, cell in cells.items() if cell == text)


def _holds_several(label: str, alone: set[str]) -> bool:
    """Whether `label` lists several classes. `alone` holds all cells, in folded case.

    "hot dog" and "tench, Tinca tinca" are one class each, so its parts must be classes too.
    """
    if _WHOLE_NUMBER.fullmatch(label) or re.fullmatch(r"-?\d+\.\d+", label):
        return False
    if re.fullmatch(r"[\[({].*,.*[\])}]|\d+([ ;|]+\d+)+", label):
        return True
    for separator, among in ((r"[;|]", any), (r"[,/+&]|\band\b", all), (r"\s", all)):
        parts = {part.strip() for part in re.split(separator, label.casefold())} - {""}
        if len(parts) > 1 and among(part in alone for part in parts):
            return True
    return False


def _placeholders(counts: Counter[str]) -> list[str]:
    """The labels that are no class: a lone sign among words, or stray text among numbers."""
    signs = [label for label in counts if not re.search(r"\w", label)]
    if signs and (len(signs) == 1 or set(signs) == {"?", "-"}) and len(counts) > 2:
        return [sign for sign in signs if set(sign) <= set("?-–—.")]
    texts = [label for label in counts if not _NUMBER.fullmatch(label)]
    if len(counts) - len(texts) < 2:
        return []
    are_rare = sum(counts[label] for label in texts) <= max(1, _RARE * counts.total())
    return texts if are_rare or all(label.lower() in _DOUBTS for label in texts) else []


def _classes(labels: list[str]) -> list[str] | list[int]:
    """Whole numbers, however written; or text, where spacing makes no new class."""
    counts = Counter(labels)
    numbers = {label: _WHOLE_NUMBER.fullmatch(label) for label in counts}
    if all(numbers.values()) and not any(re.match(r"0\d", label) for label in counts):
        return [int(number[1]) for number in map(numbers.get, labels) if number]
    return [" ".join(label.split()) for label in labels]


def with_one_spelling(labels: Labels, declared: Collection[str]) -> Labels:
    """A table's `labels`, where a stray " Dog" has become "dog".

    Other labels that differ only in letter case are refused, unless they are `declared` as classes.
    """
    sizes, usual, names = np.bincount(labels.codes), dict[str, int](), labels.names
    merged = np.arange(len(names))
    for code in np.lexsort((np.char.lower(names) != names, -sizes)).tolist():
        other = usual.setdefault(names[code].casefold(), code)
        if other == code or (names[code] in declared and names[other] in declared):
            continue
        if len(names[code]) == 1 or sizes[code] > max(1, _RARE * sizes[other]):
            raise ValueError(
                f"The labels {names[other]!r} and {names[code]!r} differ only in letter case. If "
                "they are one class, spell them alike. If they are two, name all classes in "
                "head_classes=, or pass (a list of files, labels)."
            )
        merged[code] = other
    if len(set(merged)) == len(merged):
        return labels
    return Labels.of(labels.classes[merged[labels.codes]], len(labels), "table")
