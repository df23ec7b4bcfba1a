"""The data sets that an uploaded archive may hold, for a user who can pass no arguments."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from invwidgets.data.annotations import YOLO_SPLITS, is_voc_file, read_coco, read_voc, read_yolo
from invwidgets.data.columns import Columns
from invwidgets.data.decoding import SUFFIXES
from invwidgets.data.files import FileTree
from invwidgets.data.folders import by_folders, by_table
from invwidgets.data.images import ImageSet
from invwidgets.data.label_table import split_kind
from invwidgets.data.masks import are_masks_of, mask_files, paired_trees
from invwidgets.data.table_formats import TABLE_SUFFIXES

_Reading = tuple[str, Callable[[str], ImageSet]]  # a name, and what reads the set under its name

_MOST_SETS = 24


def data_sets(tree: FileTree, name: str, wanted: Columns) -> list[ImageSet]:
    """Each set in a `tree`, with those for testing first. If none can be read, that is raised."""
    files = tree.list_files()
    top = posixpath.commonpath([posixpath.dirname(each) for each in files] or [""])
    readings = list(_readings(tree.below(top), wanted))
    readings.sort(key=lambda each: {"test": 0, "val": 1, "train": 3}.get(_split(each[0]), 2))
    found, errors = [], []
    for part, read in readings[:_MOST_SETS] or [("", partial(by_folders, tree, wanted=wanted))]:
        origin = f"{name}: {part}" if len(readings) > 1 else name
        try:
            found.append(replace(read(origin), origin=origin))
        except ValueError as error:
            errors.append(error)
    if not found:
        raise errors[0]
    return [each.with_notes(*(f"Not read: {error}" for error in errors)) for each in found]


def _split(name: str) -> str:
    return split_kind(name.replace("/", " ")) or ""


def _readings(tree: FileTree, wanted: Columns) -> Iterator[_Reading]:
    files = tree.list_files()
    annotated = [*_of_detectors(tree, files), *_of_segmenters(tree, files)]
    yield from annotated
    tables = [each for each in files if each.lower().endswith(TABLE_SUFFIXES)]
    for each in () if annotated else (name for name in tables if "/" not in name):
        if not each.lower().endswith(".txt"):
            annotated.append((each, partial(by_table, tree.read(each), tree, wanted=wanted)))
            yield annotated[-1]
    tops = sorted({each.partition("/")[0] for each in files if "/" in each})
    splits = [top for top in tops if split_kind(top)]
    if not annotated and len(set(map(split_kind, splits))) > 1:
        for top in splits:
            yield top, partial(by_folders, tree.below(top), wanted=wanted)
    elif annotated and len(tops) > 1 and not splits and annotated[-1][0] in tables:
        without = replace(tree, list_files=lambda: [each for each in files if each not in tables])
        yield "class folders", partial(by_folders, without, wanted=wanted)


def _of_detectors(tree: FileTree, files: list[str]) -> Iterator[_Reading]:
    with_images = {posixpath.dirname(each) for each in files if each.lower().endswith(SUFFIXES)}
    for file in files:
        folder, base = posixpath.split(file)
        if base.lower().endswith(".json") and b'"annotations"' in (content := tree.read(file)):
            yield file, partial(read_coco, tree.below(folder * (folder in with_images)), content)
        elif base.lower().endswith((".yaml", ".yml")):
            lines = tree.read(file).decode("utf-8-sig", "replace").splitlines()
            for split in YOLO_SPLITS:
                if any(
                    line.startswith(f"{split}:")
                    and line[len(split) + 1 :].partition("#")[0].strip()
                    for line in lines
                ):
                    yield (
                        f"{file}, {split}",
                        partial(read_yolo, tree.below(folder), base, split=split),
                    )
    for folder in sorted({posixpath.dirname(each) for each in files if is_voc_file(each)}):
        beside = posixpath.join(posixpath.dirname(folder), "JPEGImages")
        for images in [each for each in (folder, beside, *with_images) if each in with_images][:1]:
            read = partial(read_voc, tree.below(images), tree.below(folder), skip_missing=True)
            yield f"{images or 'images'} with boxes", read


def _of_segmenters(tree: FileTree, files: list[str]) -> Iterator[_Reading]:
    """Folders whose files have the names of another's, and masks that lie beside their images."""
    by_folder = defaultdict(list)
    for file in (each for each in files if each.lower().endswith(SUFFIXES)):
        by_folder[posixpath.dirname(file)].append(posixpath.basename(file))
    for masks, names in by_folder.items():
        if len(mask_files(names)) > len(names) / 3:
            pairs = [masks]
        else:
            pairs = [each for each in by_folder if are_masks_of(masks, each, by_folder)]
            pairs = [each for each in pairs if _split(each) == _split(masks)] or pairs
        for images in pairs[:1]:
            read = partial(_with_masks, tree.below(images), tree.below(masks), images == masks)
            yield f"{images or 'images'} with {masks if images != masks else 'masks'}", read


def _with_masks(images: FileTree, masks: FileTree, are_one: bool, origin: str) -> ImageSet:
    found, targets = paired_trees(images, masks, (origin, origin), are_one, skip_missing=True)
    return replace(found, targets=targets)
