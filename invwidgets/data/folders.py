"""Finds images and their classes in a folder, a ZIP file, a table or a data frame."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from invwidgets.data.annotations import found_annotations, is_annotation_file, read_annotation_file
from invwidgets.data.columns import Columns
from invwidgets.data.files import (
    FileFinder,
    FileTree,
    folder_tree,
    image_files,
    read_file,
    tree_at,
)
from invwidgets.data.images import ImageSet
from invwidgets.data.label_table import LabelTable, split_kind
from invwidgets.data.labels import Labels
from invwidgets.data.masks import folders_of_images_and_masks, mask_files
from invwidgets.data.table_formats import TABLE_SUFFIXES, read_table, table_of_columns

# A table of one of these names labels the folder that it lies in.
_TINY_IMAGENET = "val_annotations.txt"  # It has no header, and boxes after its labels.
_TABLES = ("labels.csv", "metadata.csv", "metadata.jsonl", "_classes.csv", _TINY_IMAGENET)
_ANY_COLUMNS = Columns()
_OTHER_TABLE_SUFFIXES = (".xlsx", ".xls", ".ods", ".parquet", ".json")
_NAMED = 4


def read_path(path: Path, wanted: Columns = _ANY_COLUMNS, skip_missing: bool = False) -> ImageSet:
    """List the images at `path`, with the `wanted` columns of any table. None is decoded yet."""
    suffix = path.suffix.lower()
    if path.is_file() and suffix in TABLE_SUFFIXES:
        tree = folder_tree(path.resolve().parent)
        return by_table(read_file(path), tree, str(path), wanted)
    if path.is_file() and is_annotation_file(path):
        return read_annotation_file(path)
    return by_folders(tree_at(path), str(path), wanted, skip_missing)


def read_unlabelled(path: Path) -> ImageSet:
    """List the images of a folder or a ZIP file, by their paths inside, whatever its subfolders."""
    tree = tree_at(path)
    files, notes = _without_masks(image_files(tree.list_files(), str(path)))
    openers = [partial(tree.read, name) for name in files]
    return ImageSet(openers, None, files, notes=notes, origin=str(path))


def read_data_frame(columns: Mapping[str, Sequence[Any]], wanted: Columns) -> ImageSet:
    """The images that a data frame names, in the order of its rows."""
    table = table_of_columns(columns, wanted)
    openers = [partial(read_file, Path(path).expanduser()) for path in table.paths]
    labels = Labels.of(table.labels, len(openers), "table") if table.labels else None
    return ImageSet(
        openers,
        labels,
        table.paths,
        table.groups,
        table.notes,
        "given data frame",
        targets=table.targets,
        target_names=table.target_names,
        columns=table.columns,
    )


def by_folders(
    tree: FileTree, origin: str, wanted: Columns = _ANY_COLUMNS, skip_missing: bool = False
) -> ImageSet:
    """The images of `tree`, with a detector's annotations, or labelled by a table or by folders."""
    listed = tree.list_files()
    if annotated := found_annotations(tree, listed, origin, skip_missing):
        return annotated()
    files = image_files(listed, origin)
    # Folders that only wrap everything, as in most ZIP files, are no classes.
    levels = zip(*(name.split("/")[:-1] for name in files), strict=False)
    shared = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
    others = [
        name for name in listed if name.lower().endswith(TABLE_SUFFIXES + _OTHER_TABLE_SUFFIXES)
    ]
    for depth in range(len(shared), -1, -1):
        tables = ["/".join([*shared[:depth], table]).lower() for table in _TABLES]
        for name in others:
            if name.lower() in tables:
                return by_table(tree.read(name), tree, f"{origin}/{name}", wanted, len(files))
    wrapper = "".join(f"{folder}/" for folder in shared)
    root = f"{origin}/{wrapper}".removesuffix("/")
    names = [name.removeprefix(wrapper) for name in files]
    notes = _check_top_folders(names, root)
    names, left_out = _without_masks(names)
    _refuse_twins(names, root)
    notes += left_out
    labels = None
    if len({name.partition("/")[0] for name in names if "/" in name}) > 1:
        total, names = len(names), [name for name in names if "/" in name]
        labels = Labels.of([name.partition("/")[0] for name in names], len(names), "folders")
        if total > len(names):
            notes += (f"{total - len(names)} images outside the class folders are left out.",)
    unread = [name for name in others if name.count("/") <= len(shared)]
    unread = [name for name in unread if not labels or name.lower().endswith((".csv", ".jsonl"))]
    if unread:
        notes += (
            f"Not read: {_listed(unread)}. To take labels from a table, pass it as the data.",
        )
    openers = [partial(tree.read, wrapper + name) for name in names]
    return ImageSet(openers, labels, names, notes=notes, origin=origin)


def _check_top_folders(names: list[str], root: str) -> tuple[str, ...]:
    """Refuse folders at the top that are no classes. Returns a note if they only may be none."""
    subfolders: dict[str, set[str]] = defaultdict(set)
    for top, *inner, _ in (name.split("/") for name in names if "/" in name):
        subfolders[top].update(inner[:1])
    if len(subfolders) < 2:
        return ()
    tops = sorted(subfolders)
    splits = [top for top in tops if split_kind(top)]
    # "train" alone may be the vehicle, and so may "freight_train" beside it.
    are_splits = 2 * len(splits) >= len(tops) and (
        len(set(map(split_kind, splits))) > 1 or any(len(subfolders[top]) > 1 for top in splits)
    )
    if not are_splits and (pair := folders_of_images_and_masks(names)):
        images, masks = (f"{root}/{top}" for top in pair)
        raise ValueError(
            f"The folder {pair[1]} in {root} holds masks, and is no class. Give {images} for the "
            f"images alone, or ({images!r}, {masks!r}) to check a segmenter. If they are classes, "
            "label the files in a table."
        )
    nested = [each for each in subfolders.values() if each]
    common = set.intersection(*nested) if 2 * len(nested) > len(tops) else set()
    may_be_splits = len(common) > 1 and not any(map(split_kind, common))
    may_be_splits = may_be_splits and not folders_of_images_and_masks(f"{at}/" for at in common)
    if are_splits or (may_be_splits and len(tops) <= len(common)):
        tests = [top for top in splits if split_kind(top) != "train"]
        example = max(tests or tops, key=lambda top: len(subfolders[top]))
        raise ValueError(
            f"The folders in {root} are {_listed(tops)}, which look like splits and not classes. "
            f"Give one of them, such as {root}/{example}. If they are classes, pass the folder "
            "with a function from a path to its label."
        )
    if may_be_splits:
        return (
            f"The classes are taken to be {_listed(tops)}, which all hold "
            f"{_listed(sorted(common))}. If the former are splits, give one of them.",
        )
    if inner_splits := sorted(filter(split_kind, common)):
        return (f"Each class is taken whole, with its splits {_listed(inner_splits)}.",)
    return ()


def _without_masks(names: list[str]) -> tuple[list[str], tuple[str, ...]]:
    masks = mask_files(names)
    if not masks:
        return names, ()
    note = (
        f"{len(masks):,} files are masks of other images, and are left out, such as {min(masks)}."
    )
    return [name for name in names if name not in masks], (note,)


def _refuse_twins(names: list[str], root: str) -> None:
    """Refuse files that mostly come in pairs, such as 1.jpg and 1.png."""
    by_stem = defaultdict(list)
    for name in names:
        by_stem[name.rpartition(".")[0]].append(name)
    twins = [files for files in by_stem.values() if len(files) > 1]
    if len(twins) > 0.9 * len(by_stem):
        raise ValueError(
            f"The files in {root} come in pairs, such as {twins[0][0]} and {twins[0][1]}. One of "
            "each is probably a mask or a copy. Move those to a folder elsewhere, or name the "
            "images in a table."
        )


def by_table(
    content: bytes, tree: FileTree, origin: str, wanted: Columns, found: int | None = None
) -> ImageSet:
    """The images that a table names. If it lay in a given folder, `found` counts that one's."""
    finder = FileFinder(tree)
    if origin.endswith(_TINY_IMAGENET) and not wanted.labels:
        wanted = wanted._replace(labels=(1,))
    table = read_table(content, origin, finder.is_id, wanted)
    # Sorted by file, so that the order of the rows does not change the result.
    rows: dict[str, int] = {}
    for file, row in sorted((finder.locate(path), row) for row, path in enumerate(table.paths)):
        _check_same_label(table, rows.setdefault(file, row), row, f"{origin} labels {file}")
    kept, notes = list(rows.values()), table.notes
    if found is not None:
        name = re.split(r"[/\\]", origin)[-1]
        unnamed = f" It leaves out {found - len(kept):,} images." if found > len(kept) else ""
        listed = "labels" if table.labels or table.targets else "files"
        notes = (
            f"The {listed} come from {name}.{unnamed}",
            *notes,
        )
    labels = None
    if table.labels:
        labels = Labels.of([table.labels[row] for row in kept], len(kept), "table")
    groups = [table.groups[row] for row in kept] if table.groups else None
    openers = [partial(tree.read, file) for file in rows]
    return ImageSet(
        openers,
        labels,
        list(rows),
        groups,
        notes,
        origin,
        columns={name: [cells[row] for row in kept] for name, cells in table.columns.items()},
        targets=table.targets and [table.targets[row] for row in kept],
        target_names=table.target_names,
        is_reordered=kept != sorted(kept),
    )


def _check_same_label(table: LabelTable, first: int, second: int, what: str) -> None:
    if table.labels and table.labels[first] != table.labels[second]:
        raise ValueError(
            f"{what} as {table.labels[first]!r} and as {table.labels[second]!r}. Keep one of those "
            "rows."
        )


def _listed(names: Sequence[str]) -> str:
    return ", ".join([*names[:_NAMED], "…"] if len(names) > _NAMED else names)
