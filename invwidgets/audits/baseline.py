"""Whether two models' scores can be paired image by image."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from invwidgets.audits.findings import AuditFindings
from invwidgets.audits.suite import key_of
from invwidgets.checks.images import CheckedImages
from invwidgets.checks.task import Task
from invwidgets.data.dataset import ImageSet
from invwidgets.data.files import read_file
from invwidgets.data.masks import MaskFile, are_masks
from invwidgets.runtime.hashing import content_key, digest
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array

_CURE = (
    "Pass the earlier model itself as the baseline, or audit it again on these images and sweeps "
    "with stop_early=False."
)


def scoring_of(task: Task) -> dict[str, Any]:
    """What decides the meaning of a task's scores, by the words for it in a message."""
    options = task.options
    return {
        "task": task.name,
        "top_k": options.top_k,
        "false_accept": options.false_accept,
        "score": options.score and content_key(options.score),
        "targets": task.has_targets,
    }


def images_key(images: CheckedImages) -> str:
    """Stands for the content, the labels and the order of the checked images, wherever they lie."""
    data, parts = images.data, list[object]()
    for index in images.indices.tolist():
        label = data.labels and data.labels.names[data.labels.codes[index]]
        parts.append((data.content_key(index), label, target_key(data, index)))
    return digest(parts)


def target_key(data: ImageSet, index: int) -> str | None:
    """Stands for the mask or other target of the image at `index`, if it has one."""
    if data.targets is None:
        return None
    target = data.targets[index]
    if isinstance(target, Image.Image):
        return content_key(np.asarray(target))
    if isinstance(target, str | os.PathLike) and are_masks([target]):
        return content_key(read_file(Path(target)))
    return content_key(target.read() if isinstance(target, MaskFile) else target)


def check_earlier_audit(earlier: AuditFindings, suite: list[Sweep]) -> None:
    """Refuse an audit that lacks some scores of the `suite`. It needs no pass of a model."""
    if not earlier.images_key:
        raise ValueError(f"The baseline audit stopped early, so it lacks most scores. {_CURE}")
    rows = {row.name: row for row in earlier.rows}
    for sweep in suite:
        if sweep.name not in rows or rows[sweep.name].error:
            raise ValueError(f"The baseline audit has no scores under {sweep.name}. {_CURE}")
        if not rows[sweep.name].key or rows[sweep.name].key != key_of(sweep):
            raise ValueError(
                f"The baseline audit's {sweep.name} has other values, settings or code, or code "
                f"that cannot be compared. {_CURE}"
            )


def check_same_scoring(new: dict[str, Any], old: dict[str, Any]) -> None:
    """Refuse a baseline whose scores mean something else."""
    if new["targets"] != old["targets"] and new["task"] == old["task"]:
        raise ValueError(
            "Only one of the two models has outputs that match the labels, so their scores mean "
            "different things. Name the classes with head_classes=."
        )
    for name, value in new.items():
        if value != old[name]:
            raise ValueError(
                f"The baseline's scores mean something else, since its {name}= is another. Give "
                "both the same."
            )


def check_same_images(images: CheckedImages, baseline: CheckedImages | AuditFindings) -> None:
    """Refuse a baseline that is scored on other images, or in another order."""
    if isinstance(baseline, AuditFindings):
        if images_key(images) != baseline.images_key:
            raise ValueError(
                "The baseline audit is of other images: a file or a label differs, or samples= or "
                f"seed=. {_CURE}"
            )
    elif not np.array_equal(images.indices, baseline.indices):
        raise ValueError(
            "The two models know different classes, so they are scored on different images. Give "
            "only the images of the classes that both know."
        )


def earlier_scores(earlier: AuditFindings, name: str, count: int) -> Array:
    """An earlier audit's scores (τ, `count`) under the sweep of that `name`, padded with NaN."""
    scores = earlier.reference[None]
    if name != "untransformed":
        (row,) = (row for row in earlier.rows if row.name == name)
        if row.findings is None:
            raise ValueError(f"The baseline audit has no scores here. {row.inapplicable}")
        scores = row.findings.scores
    return np.pad(scores, [(0, 0), (0, count - scores.shape[1])], constant_values=np.nan)
