"""The keys that release 0.1.0 wrote into a survey's folder, so that such a folder can be resumed.

Folders on disk depend on every name, order and repr below. Do not change them, and do not share
this code with anything that may change.

These keys saw too little: 16 of the photos, and of code neither its globals nor its containers.
So each function here says whether the key covered everything.
"""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from invwidgets.data.dataset import ImageSet
from invwidgets.transforms.builtin import Operation
from invwidgets.transforms.sweep import Sweep

_DEFAULTS: dict[str, Any] = {
    "layer": None,
    "pool": "auto",
    "preprocess": None,
    "size": None,
    "head_classes": None,
    "layout": None,
    "skip_broken": False,
    "precision": "float32",
    "cache_key": None,
    "samples": None,
    "groups": None,
    "l1_ratio": 0.1,
    "lambdas": 20,
    "scale": "global",
    "gain": "auto",
    "holdout": 0.25,
    "measure": "cka",
    "seed": 0,
}
_OPERATION_FIELDS = ("name", "axis", "border", "fill", "interpolation", "seed", "span")
_PHOTOS_READ = 16


class _NotDataError(Exception):
    """A value is code, or an object that the key saw only in part."""


def inputs_key(images: ImageSet, sweep: Sweep, options: Mapping[str, Any]) -> str | None:
    """The key of a survey's inputs; None if they include code, which the key cannot vouch for.

    `options` are those that the user gave, with `size` as (height, width), and without `cache`,
    `device` and `progress`.
    """
    pixels: list[object] = []
    if isinstance(images.images, np.ndarray):
        pixels = [_stable(images.images)]
    else:
        for opener in images.images[:: -(-len(images) // _PHOTOS_READ)]:
            with suppress(OSError, ValueError):
                content = opener()
                if isinstance(content, np.ndarray):
                    content = content.transpose(1, 2, 0)
                pixels.append(content if isinstance(content, bytes) else content.tobytes())
    labels = images.labels and (images.labels.names, _stable(images.labels.codes))
    sweep_fields = [sweep.fn, sweep.values, sweep.name, sweep.unit, sweep.identity]
    try:
        rest = _stable((images.names, images.groups, sweep_fields, _DEFAULTS | dict(options)))
    except _NotDataError:
        return None
    return _digest(*pixels, labels, rest)


def covers_all_images(images: ImageSet) -> bool:
    """Whether `inputs_key` saw every image."""
    return isinstance(images.images, np.ndarray) or len(images) <= _PHOTOS_READ


def named_model_key(name: str, checkpoint: Path | None) -> str:
    """The key of a built-in or a library's model, with the weights of `checkpoint`."""
    return _digest(_digest(name), *([_file_hash(checkpoint)] if checkpoint else []))


def exported_model_key(file: Path, checkpoint: Path | None) -> str:
    """The key of a .pt2 or TorchScript `file`, with the weights of `checkpoint`."""
    return _digest(_file_hash(file), "", *([_file_hash(checkpoint)] if checkpoint else []))


def _file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest(*parts: object) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(repr((part,)).encode("utf-8", "backslashreplace"))
    return total.hexdigest()


def _stable(value: Any) -> object:
    if isinstance(value, np.ndarray) and value.dtype != object:
        content = hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
        return value.shape, value.dtype.str, content
    if isinstance(value, torch.Tensor):
        header = repr((value.dtype, value.shape)).encode()
        return hashlib.sha256(header + value.detach().cpu().numpy().tobytes()).hexdigest()
    if isinstance(value, int | float | str | bytes | None):
        return _digest(value)
    if isinstance(value, Operation):
        settings = value.to_settings()
        settings["span"] = settings["span"] and tuple(settings["span"])
        return "Operation", [_stable(each) for each in ("", *map(settings.get, _OPERATION_FIELDS))]
    if isinstance(value, Mapping):
        items = [item for pair in value.items() for item in pair]
    elif isinstance(value, list | tuple | range):
        items = list(value)
    elif hasattr(value, "tolist"):
        listed = value.tolist()
        items = listed if isinstance(listed, list) else [listed]
    else:
        raise _NotDataError
    return type(value).__name__, [_stable(item) for item in items]
