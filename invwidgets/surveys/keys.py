"""The key of a survey's inputs, which says whether a folder's results were computed from them.

It is text of the form "2 options=HASH sweep=HASH images=HASH code=HASH", so that a refusal can name
the part that differs. A model has a key of its own; see `Candidate.key`.
"""

import hashlib
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from invwidgets.audits.baseline import target_key
from invwidgets.audits.suite import key_of
from invwidgets.data.dataset import ImageSet
from invwidgets.runtime.hashing import content_key, digest
from invwidgets.transforms.builtin import Operation
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array

VERSION = "2"
UNKNOWN = "unknown"

# These change how the work is done, and not its outcome.
INCIDENTAL_OPTIONS = ("cache", "device", "progress")

_CODE_OPTIONS = ("preprocess", "score", "baseline")

_DIFFERENCES = {
    "options": "other options",
    "sweep": "another sweep",
    "images": "other images: a photo or a label was edited, added or removed",
    "code": "other code: the sweep's function, preprocess, or something that they use has changed",
}


@dataclass(frozen=True, kw_only=True)
class InputsKey:
    """A hash of each thing that all models of a survey share."""

    options: str
    sweep: str
    images: str
    code: str  # of the user's transform and preprocess, or UNKNOWN

    def __str__(self) -> str:
        return " ".join([VERSION, *(f"{part}={getattr(self, part)}" for part in _DIFFERENCES)])

    def difference(self, stored: str) -> str | None:
        """In words, how the `stored` key's inputs differ from these; None if they do not."""
        parts = stored.split()
        for part, words in _DIFFERENCES.items():
            if f"{part}={getattr(self, part)}" not in parts:
                return words
        return None


def inputs_key(
    images: ImageSet, used: Array, sweep: Sweep | list[Sweep], options: Mapping[str, Any]
) -> InputsKey:
    """The key of a survey's inputs. It does not depend on where the images lie.

    Args:
        sweep: That of the analyses, or the suite of the audits.
        used: The indices of the images whose files are read for the key.
        options: Those that differ from their defaults, so that a new option leaves
            existing keys as they are.
    """
    functions = [options.get("preprocess")]
    if isinstance(sweep, list):
        described: list[Any] = [(each.name, key_of(each)) for each in sweep]
        functions += [options.get("score"), options.get("baseline")]
        is_known = all(key for _, key in described)
    else:
        built_in = sweep.fn.to_settings() if isinstance(sweep.fn, Operation) else None
        described, is_known = [built_in, sweep.name, sweep.unit, sweep.values, sweep.identity], True
        functions.insert(0, None if built_in else sweep.fn)
    code = [
        None if each is None else model_key(each, options.get("cache_key")) for each in functions
    ]
    values = {name: options[name] for name in sorted(options) if name not in _CODE_OPTIONS}
    return InputsKey(
        options=digest(_canonical(values)),
        sweep=digest(_canonical(described)),
        images=_images_key(images, used),
        code=digest(code) if is_known and "" not in code else UNKNOWN,
    )


def model_key(model: Any, cache_key: str | None) -> str:
    """The content key of a model or a function; empty if it cannot be known.

    With `cache_key` the user answers for what a plain function reads, as in the feature cache.
    """
    key = content_key(model)
    if key is None and cache_key is not None and inspect.isfunction(model):
        key = content_key((cache_key, model.__code__))
    return key or ""


def _images_key(images: ImageSet, used: Array) -> str:
    pixels: list[object]
    if isinstance(images.images, np.ndarray):
        pixels = [images.images.shape, images.images.dtype.str, _sha256(images.images)]
    else:
        pixels = [len(images), *map(images.content_key, used.tolist())]
    if images.targets is not None:
        pixels += [target_key(images, index) for index in used.tolist()]
    paths = [name.replace("\\", "/").split("/") for name in images.names or ()]
    levels = zip(*paths, strict=False)
    shared_folders = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    labels = images.labels and (images.labels.names, images.labels.classes, images.labels.codes)
    relative_names = [path[shared_folders:] for path in paths]
    return digest(pixels, relative_names, _canonical([labels, images.groups]))


def _sha256(array: Array) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()


def _canonical(value: Any) -> Any:
    """`value` in Python's own lists and numbers, whose repr no library's version can change."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return [_canonical(item) for item in value.items()]
    if isinstance(value, list | tuple | range):
        return [_canonical(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_canonical, value), key=repr)
    return int(value) if isinstance(value, float) and value.is_integer() else value
