"""Reads images with their objects, from the files of COCO, YOLO and Pascal VOC."""

import json
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias
from xml.etree import ElementTree

import numpy as np

from invwidgets.data.boxes import Categories, Objects, from_centers
from invwidgets.data.dataset import DataError
from invwidgets.data.decoding import SUFFIXES
from invwidgets.data.files import FileFinder, FileTree, folder_tree, image_files, read_file, tree_at
from invwidgets.data.images import ImageSet
from invwidgets.validation import Array
from invwidgets.wording import counted

# Each image's name, with the path of its file in a tree, and its objects.
_Annotated: TypeAlias = dict[str, tuple[str, Objects]]

_YAML = (".yaml", ".yml")
_ROBOFLOW = "_annotations.coco.json"
YOLO_SPLITS = ("val", "test", "train")  # in the order in which they are preferred
_LARGEST_SHARE = 1.1  # Rounding and mirroring take a YOLO label a little beyond 1.


def is_annotation_file(path: Path) -> bool:
    """Whether `path` is named as the file of COCO or of YOLO is."""
    return path.suffix.lower() in (".json", *_YAML) and not path.is_dir()


def read_annotation_file(file: Path, folder: Path | None = None) -> ImageSet:
    """The images that a `file` of COCO or YOLO describes, which may be those of a `folder`."""
    if folder is not None and not file.exists() and (folder / file).exists():
        file = folder / file
    beside = folder_tree(file.absolute().parent)
    if file.suffix.lower() in _YAML:
        return read_yolo(
            beside, file.name, str(file), folder.absolute().as_posix() if folder else None
        )
    return read_coco(beside if folder is None else tree_at(folder), read_file(file), str(file))


def found_annotations(
    tree: FileTree, listed: list[str], origin: str, skip_missing: bool
) -> Callable[[], ImageSet] | None:
    """What reads a `tree` whose `listed` files are laid out as a detector's data set; or None."""
    top = posixpath.commonpath([posixpath.dirname(name) for name in listed] or [""])
    inner, names = tree.below(top), [posixpath.relpath(name, top or ".") for name in listed]
    if any(name.startswith("Annotations/") and name.endswith(".xml") for name in names) and any(
        name.startswith("JPEGImages/") for name in names
    ):
        return partial(_read_voc_root, inner, origin, skip_missing)
    if _ROBOFLOW in names:
        return lambda: read_coco(inner, inner.read(_ROBOFLOW), f"{origin}/{_ROBOFLOW}")
    described = [name for name in names if "/" not in name and name.lower().endswith(_YAML)]
    if len(described) == 1 and any("/labels/" in f"/{name}" for name in names):
        return partial(read_yolo, inner, described[0], f"{origin}/{described[0]}")
    return None


def read_coco(images: FileTree, content: bytes, origin: str) -> ImageSet:
    """The `images` that the `content` of a COCO file lists."""
    with _reading(origin, "COCO's annotations"):
        stored = json.loads(content)
        if not (isinstance(stored, dict) and {"images", "annotations", "categories"} <= {*stored}):
            raise DataError(
                f"{origin} is not a COCO file, with 'images', 'annotations' and 'categories'. If "
                f"it is a table, pass pandas.read_json({origin!r})."
            )
        listed = sorted((int(each["id"]), str(each["name"])) for each in stored["categories"])
        categories = Categories(tuple(n for _, n in listed), tuple(at for at, _ in listed))
        code_of = {at: code for code, (at, _) in enumerate(listed)}
        by_image = defaultdict(list)
        for each in stored["annotations"]:
            by_image[str(each["image_id"])].append(each)
    finder, found = FileFinder(images), _Annotated()
    for image in stored["images"]:
        with _reading(f"{origin}, at the image {image.get('id')},", "COCO's annotations"):
            own, file = by_image.pop(str(image["id"]), []), finder.locate(image["file_name"])
            if file in found:
                raise ValueError(f"{file} is listed twice")
            for each in (each for each in own if int(each["category_id"]) not in code_of):
                raise ValueError(f"the category {each['category_id']} is not among 'categories'")
            boxes = np.array([each["bbox"] for each in own], float).reshape(len(own), 4)
            size = float(image.get("height") or 0), float(image.get("width") or 0)
            found[file] = (
                file,
                Objects.of(
                    np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]),
                    [code_of[int(each["category_id"])] for each in own],
                    categories,
                    size=size if all(size) else None,
                    crowd=[bool(int(each.get("iscrowd") or 0)) for each in own],
                    difficult=[bool(each.get("ignore") or each.get("difficult")) for each in own],
                    outlines=[_polygons(each.get("segmentation")) for each in own],
                ),
            )
    if stored["annotations"] and not any(len(each.boxes) for _, each in found.values()):
        raise DataError(f"No annotation of {origin} has the id of one of its images. Mend those.")
    if found and not any(map(images.has, found)):
        raise DataError(
            f"None of the images of {origin} is found, such as {next(iter(found))}. Pass (the "
            f"folder of the images, {origin!r})."
        )
    return _image_set(images, found, origin)


def read_yolo(
    tree: FileTree, file: str, origin: str, folder: str | None = None, split: str | None = None
) -> ImageSet:
    """The images of one `split` that the `file` in a `tree` describes, or those of a `folder`."""
    import yaml

    with _reading(origin, "a YOLO data set", yaml.YAMLError):
        # With this loader a class called "no" or "007" stays a text.
        stored = yaml.load(tree.read(file), yaml.BaseLoader)
        names = stored["names"] if "names" in stored else list(map(str, range(int(stored["nc"]))))
        listed = sorted(
            (int(at), str(name))
            for at, name in (names.items() if isinstance(names, dict) else enumerate(names))
        )
    ids = tuple(at for at, _ in listed)
    categories = Categories(tuple(name for _, name in listed), ids, "names" in stored)
    split = split or next((each for each in YOLO_SPLITS if stored.get(each)), None)
    if not (entries := folder or stored.get(split)):
        raise DataError(f"{origin} names no images under 'val'. Pass (their folder, {origin!r}).")
    found, labelled = _Annotated(), 0
    several = not isinstance(entries, str)
    skips = str(stored.get("skip_if_label_file_missing")).lower() == "true"
    for entry in entries if several else [entries]:
        for name, path in _yolo_images(tree, str(stored.get("path", "")), entry, origin):
            start, mark, end = f"/{path}".rpartition("/images/")
            labels = posixpath.splitext(f"{start}/labels/{end}" if mark else end)[0][1:] + ".txt"
            try:
                content, labelled = tree.read(labels), labelled + 1
            except FileNotFoundError:  # That is how an image without objects is marked.
                content = b""
                if skips:
                    continue
            with _reading(labels, "YOLO's labels"):
                objects = _yolo_objects(content, categories, "kpt_shape" in stored)
            found[path if several else name] = path, objects
    if not labelled:
        raise DataError(
            f"No image of {origin} has labels, which would lie at {labels}. Put them there."
        )
    notes = [f"The images are those under {split!r} in {file}."] * (folder is None)
    if unlabelled := len(found) - labelled:
        notes.append(f"Without a file of labels, and so without objects: {unlabelled:,} images.")
    return _image_set(tree, found, origin, tuple(notes))


def read_voc(
    images: FileTree,
    annotations: FileTree,
    origin: str,
    skip_missing: bool,
    wanted: set[str] | None = None,
) -> ImageSet:
    """The `images`, each with the XML file of its name. `wanted` holds the only names to take."""
    files = {_stem(name): name for name in annotations.list_files() if is_voc_file(name)}
    photos = image_files(images.list_files(), origin)
    photos = [name for name in photos if wanted is None or _stem(name) in wanted]
    parsed, notes = {}, tuple[str, ...]()
    if missing := [name for name in photos if _stem(name) not in files]:
        notes = (
            f"There is no XML file for {counted(len(missing), 'image')}, such as {missing[0]}.",
        )
        if not skip_missing:
            raise DataError(
                f"{notes[0]} Give an image without objects a file without any. To take only the "
                "others, pass skip_broken=True."
            )
    for name in (name for name in photos if _stem(name) in files):
        with _reading(files[_stem(name)], "Pascal VOC's XML", ElementTree.ParseError):
            root = ElementTree.fromstring(annotations.read(files[_stem(name)]))
            objects, sides = root.findall("object"), ("xmin", "ymin", "xmax", "ymax")
            parsed[name] = (
                np.array([[float(_text(o, f"bndbox/{s}")) for s in sides] for o in objects]),
                [_text(each, "name") for each in objects],
                [(each.findtext("difficult") or "").strip() in ("1", "true") for each in objects],
                [float(root.findtext(f"size/{side}") or 0) for side in ("height", "width")],
            )
    names = sorted({name for _, own, _, _ in parsed.values() for name in own})
    categories, code_of = Categories(tuple(names), None), {n: at for at, n in enumerate(names)}
    # The format counts pixels from 1, but some tools count from 0.
    first = int(all(boxes.min(initial=1) >= 1 for boxes, *_ in parsed.values()))
    found = _Annotated()
    for name, (boxes, own, difficult, (height, width)) in parsed.items():
        with _reading(files[_stem(name)], "Pascal VOC's XML"):
            boxes, codes = boxes.reshape(-1, 4) - [first, first, 0, 0], [code_of[n] for n in own]
            size = (height, width) if height and width else None
            found[name] = name, Objects.of(boxes, codes, categories, size=size, difficult=difficult)
    return _image_set(images, found, origin, notes)


def is_voc_file(name: str) -> bool:
    """Whether a file is named as Pascal VOC's annotations are."""
    return name.lower().endswith(".xml")


def _read_voc_root(tree: FileTree, origin: str, skip_missing: bool) -> ImageSet:
    """The images that are kept for testing, if a list says which those are."""
    lists = (f"ImageSets/Main/{split}.txt" for split in ("val", "test"))
    split = next(filter(tree.has, lists), None)
    wanted = set(tree.read(split).decode("utf-8-sig").casefold().split()) if split else None
    images, annotations = tree.below("JPEGImages"), tree.below("Annotations")
    found = read_voc(images, annotations, origin, skip_missing, wanted)
    return found.with_notes(*[f"The images are those of {split}."] * bool(split))


def _yolo_images(tree: FileTree, root: str, entry: str, origin: str) -> list[tuple[str, str]]:
    """The names and paths of the images in a folder, or in a list, that an `entry` names."""
    entry, root = entry.replace("\\", "/"), root.replace("\\", "/")
    # Such files travel, so `path` is often another machine's. Roboflow's entries start with "../".
    starts = [(root, entry), ("", entry), ("", entry.removeprefix("../")), (f"../{root}", entry)]
    starts.insert(3, (posixpath.basename(root.rstrip("/")), entry))
    for place in (posixpath.normpath(posixpath.join(*each)) for each in starts):
        if not place.endswith(".txt"):
            names = [n for n in tree.below(place).list_files() if n.lower().endswith(SUFFIXES)]
            if names:
                return [(name, posixpath.join(place, name)) for name in names]
        elif tree.below(folder := posixpath.dirname(place)).has(posixpath.basename(place)):
            lines = tree.read(place).decode("utf-8-sig").replace("\\", "/").splitlines()
            paths = (posixpath.join(folder, line.strip()) for line in lines if line.strip())
            return [(path, path) for path in map(posixpath.normpath, paths)]
    raise DataError(
        f"{origin} names the images {posixpath.join(root, entry)}, and there are none. Pass (their "
        f"folder, {origin!r})."
    )


def _yolo_objects(content: bytes, categories: Categories, has_keypoints: bool) -> Objects:
    """Each line has a class, and then a box by its center, or the points of an outline."""
    boxes, codes, outlines = [], [], list[Array | None]()
    assert categories.ids is not None
    for line in dict.fromkeys(
        filter(None, map(str.strip, content.decode("utf-8-sig").split("\n")))
    ):
        label, *numbers = map(float, line.split()[: 5 if has_keypoints else None])
        if len(numbers) < 4 or len(numbers) % 2:
            raise ValueError(f"a line has {len(numbers) + 1} numbers, and a class with a box has 5")
        if max(numbers) > _LARGEST_SHARE:
            raise ValueError(f"it has {max(numbers):g}, where a share from 0 to 1 belongs")
        if label not in categories.ids:
            raise ValueError(f"the class {label:g} is not among the 'names'")
        points, is_box = np.reshape(numbers, (-1, 2)), len(numbers) == 4
        extent = np.hstack([points.min(0), points.max(0)])
        boxes.append(from_centers(np.array([numbers]))[0] if is_box else extent)
        outlines.append(None if is_box else points)
        codes.append(categories.ids.index(int(label)))
    return Objects.of(boxes, codes, categories, size=(1, 1), outlines=outlines)


def _polygons(segmentation: Any) -> Array | None:
    """All points of a COCO annotation's polygons; None if it has none, or a coded mask."""
    if not isinstance(segmentation, list) or not segmentation:
        return None
    points = np.hstack(segmentation).astype(float).reshape(-1, 2)
    return points if len(points) > 2 else None


def _image_set(
    tree: FileTree, found: Mapping[str, tuple[str, Objects]], origin: str, notes: Any = ()
) -> ImageSet:
    """Sorted by name, so that every format gives the same sample."""
    if not (names := sorted(found)):
        raise DataError(f"{origin} lists no images. Give annotations of some.")
    openers = [partial(tree.read, found[name][0]) for name in names]
    targets = [found[name][1] for name in names]
    return ImageSet(openers, None, names, notes=notes, origin=origin, targets=targets)


def _text(element: ElementTree.Element, path: str) -> str:
    if not (text := (element.findtext(path) or "").strip()):
        raise KeyError(path)
    return text


def _stem(name: str) -> str:
    return PurePosixPath(name).with_suffix("").as_posix().casefold()


@contextmanager
def _reading(what: str, kind: str, other: type[Exception] = ValueError) -> Iterator[None]:
    """Say which file is at fault, for any error of its content."""
    try:
        yield
    except DataError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, other) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise DataError(f"{what} cannot be read as {kind}: {cause}. Mend it there.") from error
