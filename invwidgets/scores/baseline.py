"""Whether two models' scores can be paired image by image."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from invwidgets.data.boxes import Objects
from invwidgets.data.dataset import Dataset
from invwidgets.data.files import read_file
from invwidgets.data.masks import MaskFile, are_masks
from invwidgets.runtime.hashing import content_digest, digest
from invwidgets.scores.baseline_v1 import matches_key
from invwidgets.scores.findings import AuditFindings
from invwidgets.scores.suite import key_of
from invwidgets.scores.table import Recorded
from invwidgets.tasks.base import Scorer
from invwidgets.tasks.items import ScoredItems
from invwidgets.tasks.values import SCORE
from invwidgets.transforms.conditions import conditions_of
from invwidgets.transforms.sweep import Sweep, axis_of, is_built_in
from invwidgets.validation import Array

_KEY_VERSION = "2 "  # The keys in files of version 1 have no prefix.
_CURE = (
    "Pass the earlier model itself as the baseline, or audit it again on these images and sweeps "
    "with stop_early=False."
)
_OTHER_IMAGES = (
    f"The baseline audit is of other images: a file or a label differs, or samples=. {_CURE}"
)


def scoring_of(scorer: Scorer) -> dict[str, Any]:
    """What decides the meaning of a task's scores, by the words for it in a message."""
    return {"task": scorer.task.name, **scorer.task.settings, "targets": scorer.has_targets}


def data_key(data: Dataset, indices: Array) -> str:
    """Stands for the bytes and the targets of the items at `indices`, wherever they lie."""
    parts = ((data.content_key(at), content_digest(_target(data, at))) for at in indices.tolist())
    return _KEY_VERSION + digest(list(parts))


def check_earlier_audit(earlier: AuditFindings, suite: list[Sweep]) -> tuple[str, ...]:
    """Refuse an audit that lacks some scores of the `suite`. Returns any notes on it."""
    if not earlier.images_key:
        raise ValueError(f"The baseline audit stopped early, so it lacks most scores. {_CURE}")
    if earlier.scoring.get("score") == "":
        raise ValueError(f"The baseline's score= has no name to know it by. Use a def. {_CURE}")
    rows, by_name = {row.name: row for row in earlier.rows}, []
    for sweep in suite:
        if conditions_of(sweep):
            raise ValueError(
                "Under real conditions, pass the earlier model itself as the baseline."
            )
        if (row := rows.get(sweep.name)) is None or row.error:
            raise ValueError(f"The baseline audit has no scores under {sweep.name}. {_CURE}")
        is_same = row.key == key_of(sweep) != ""
        if _is_version_1(earlier) and not is_built_in(sweep) and row.findings:
            old, new = row.findings.limits.axis, axis_of(sweep)
            is_same = (old.value_labels, old.identity) == (new.value_labels, new.identity)
            by_name.append(sweep.name)
        if not is_same:
            raise ValueError(
                f"The baseline audit's {sweep.name} has other values, settings or code. {_CURE}"
            )
    by_name += ["score"] if _is_version_1(earlier) and "score" in earlier.scoring else []
    if not by_name:
        return ()
    return (
        f"The baseline's file is of version 1, so your code for {' and '.join(by_name)} is known "
        "by its name alone. If you have changed it since, audit the earlier model again.",
    )


def earlier_samples(earlier: AuditFindings, data: Dataset, samples: int | None) -> int:
    """How many images an audit asked for. Data that cannot hold those that it took is refused."""
    is_short = len(data) < earlier.samples or earlier.all_indices.max(initial=0) >= len(data)
    if is_short or not len(earlier.indices) or samples not in (None, earlier.samples):
        raise ValueError(_OTHER_IMAGES)
    return earlier.samples


def check_same_scoring(new: dict[str, Any], old: dict[str, Any]) -> None:
    """Refuse a baseline whose scores mean something else."""
    if new["targets"] != old["targets"] and new["task"] == old["task"]:
        raise ValueError(
            "Only one of the two models has outputs that match the labels, so their scores mean "
            "different things. Name the classes with head_classes=."
        )
    if "score" in new and old.get("score") == new["score"].partition(" ")[0]:
        new = new | {"score": old["score"]}  # A file of version 1 has only the function's name.
    for name in new | old:
        if new.get(name) != old.get(name):
            raise ValueError(
                f"The baseline's scores mean something else, since its {name}= is another. Give "
                f"both the same. {_CURE}"
            )


def check_same_items(items: ScoredItems, baseline: ScoredItems | AuditFindings) -> None:
    """Refuse a baseline that is scored on other images, or in another order."""
    data, indices = items.data, items.indices
    if not isinstance(baseline, AuditFindings):
        if not np.array_equal(indices, baseline.indices):
            raise ValueError(
                "The two models know different classes, so they are scored on different images. "
                "Give only the images of the classes that both know."
            )
    elif not _is_version_1(baseline):
        if (
            data_key(data, np.concatenate([indices, baseline.all_indices[len(indices) :]]))
            != baseline.images_key
        ):
            raise ValueError(_OTHER_IMAGES)
    elif not matches_key(baseline.images_key, data, indices, _target):
        versions = "A file of version 1 with targets also needs the same NumPy and torch."
        raise ValueError(_OTHER_IMAGES if data.targets is None else f"{_OTHER_IMAGES} {versions}")


def earlier_scores(earlier: AuditFindings, name: str) -> Recorded:
    """An earlier audit's scores under the sweep of that `name`. An old file has only the plain."""
    if name == "untransformed":
        return earlier.recorded or Recorded(earlier.indices, {SCORE: earlier.reference[None]})
    (row,) = (row for row in earlier.rows if row.name == name)
    if (found := row.findings) is None:
        raise ValueError(f"The baseline audit has no scores here. {row.inapplicable}")
    return found.recorded or Recorded(found.indices, {SCORE: found.table.swept})


def missing_scores(earlier: AuditFindings, scorer: Scorer) -> tuple[str, ...]:
    """A note if an old file lacks scores that the `scorer`'s task now tests."""
    if earlier.recorded or not (scorer.scores_strangers or scorer.scores_classes):
        return ()
    what = "strangers" if scorer.scores_strangers else "single classes"
    return (f"The baseline's file has no scores for {what}, so those are not compared. {_CURE}",)


def _is_version_1(earlier: AuditFindings) -> bool:
    return not earlier.images_key.startswith(_KEY_VERSION)


def _target(data: Dataset, index: int) -> Any:
    """What is stored of an item's target, or else the name of its label."""
    if data.targets is None:
        return data.labels and data.labels.names[data.labels.codes[index]]
    target = data.targets[index]
    if isinstance(target, Objects):
        return target.content
    if isinstance(target, Image.Image):
        return np.asarray(target)
    if isinstance(target, str | os.PathLike) and are_masks([target]):
        return read_file(Path(target))
    return target.read() if isinstance(target, MaskFile) else target
