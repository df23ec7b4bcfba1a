"""The task of a user's own `score=`."""

import copy
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from invwidgets.data.boxes import Objects, is_box_dict
from invwidgets.data.dataset import Dataset
from invwidgets.data.images import ImageSet
from invwidgets.data.masks import are_masks
from invwidgets.features.decoder import Decoder, Trial
from invwidgets.modalities.base import Modality
from invwidgets.modalities.photos import PhotoModality
from invwidgets.models.heads import is_detection
from invwidgets.runtime.hashing import function_key
from invwidgets.runtime.locks import lock_for
from invwidgets.tasks.base import Framing, Scorer, Task, refuse_what_targets_cannot_follow
from invwidgets.tasks.box_targets import BoxTargets
from invwidgets.tasks.items import ScoredItems, SweepStep
from invwidgets.transforms.conditions import conditions_of
from invwidgets.transforms.sweep import Sweep, warp_at
from invwidgets.validation import Array

_POSITIONS = re.compile("box|point|mask|segment|polygon|xyxy|xywh", re.IGNORECASE)
_MOST_COLUMNS = 8  # of a table of boxes or points, as against a picture


@dataclass(frozen=True)
class OwnScore(Task):
    """A function of one batch's outputs, its untransformed outputs and its targets."""

    target_kind = "any"
    tests_setup = False  # It may compare with the untransformed outputs.

    function: Callable[[Any, Any, Any], Any]

    @property
    def name(self) -> str:
        return "score"

    @property
    def settings(self) -> dict[str, Any]:
        return {"score": function_key(self.function)}

    def framing(self, data: Dataset) -> Framing:
        first = None if data.targets is None else data.targets[0]
        if not (isinstance(data, ImageSet) and _holds_positions(first)):
            return "cropped"
        return "whole" if _is_picture(first) else "own"

    def check_sweep(self, inputs: Modality, sweep: Sweep) -> tuple[str, ...]:
        targets = inputs.data.targets
        if targets is None or all(np.isscalar(each) for each in targets):
            return ()
        for each in (
            c for c in conditions_of(sweep) if inputs.in_condition(c).data.targets is None
        ):
            raise ValueError(
                "The targets may hold positions, which are others in another photo. Give the "
                f"condition {each.name!r} as (images, targets)."
            )
        if self.framing(inputs.data) != "cropped":
            refuse_what_targets_cannot_follow(inputs, sweep, "boxes and masks")
            if _warps(sweep) and not all(map(_can_move, targets)):
                raise ValueError(
                    f"The targets hold positions, and {sweep.name} moves things away from them. "
                    "With score=, only dicts of 'boxes' (corners in pixels) and 'labels' move "
                    'along. Give those, or for masks pass task="segmentation".'
                )
        return ()

    def decoder(self, trial: Trial) -> Decoder:
        return _WholeOutput()

    def scorer(self, items: ScoredItems) -> Scorer:
        scorer, title = _OwnScorer(self, items), getattr(self.function, "__name__", "<lambda>")
        scorer.description = "your own score" + ("" if title == "<lambda>" else f", {title}")
        return scorer


class _WholeOutput(Decoder):
    has_rows = False

    def select(self, output: Any) -> Any:
        return output


class _OwnScorer(Scorer):
    task: OwnScore

    def __init__(self, task: OwnScore, items: ScoredItems) -> None:
        super().__init__(task, items)
        targets = items.data.targets
        has_boxes = isinstance(items.inputs, PhotoModality) and targets is not None
        self._boxes = BoxTargets(items) if has_boxes and _has_boxes(targets[0]) else None  # type: ignore[index]
        self.scores_padding = self._boxes is None

    def score(self, rows: Array, outputs: Any, at: SweepStep | None) -> Any:
        reference = outputs if at is None else self.items.outputs(rows, None)
        targets = self.items.targets(rows, at)
        if self._boxes:
            pairs = zip(self.items.index_of(rows).tolist(), targets, strict=True)
            targets = [self._boxes.as_dict(index, at, each) for index, each in pairs]
        elif at and targets is None and is_detection(outputs) and _warps(at.sweep):
            raise ValueError(
                f"{at.sweep.name} moves things, and the boxes in reference_outputs stay. Leave out "
                'score=, and task="detection" moves them.'
            )
        # Copied, since the function may change what it is given.
        given = copy.deepcopy(outputs), copy.deepcopy(reference), targets
        with lock_for(self.task.function), torch.no_grad():
            return self.task.function(*given)


def _warps(sweep: Sweep) -> bool:
    return warp_at(sweep, sweep.values[0].item()) is not None


def _has_boxes(target: Any) -> bool:
    return isinstance(target, Objects) or is_box_dict(target)


def _can_move(target: Any) -> bool:
    """Whether boxes in a declared format are all the positions that a `target` holds."""
    if not is_box_dict(target):
        return isinstance(target, Objects)
    return not _holds_positions({k: v for k, v in target.items() if k != "boxes"})


def _is_picture(target: Any) -> bool:
    return are_masks([target]) and min(getattr(target, "shape", [np.inf])[-2:]) > _MOST_COLUMNS


def _holds_positions(target: Any) -> bool:
    """Whether `target` has a picture, a table, four numbers that may be a box, or such a key."""
    if isinstance(target, Mapping):
        return any(_POSITIONS.search(str(key)) or _is_picture(each) for key, each in target.items())
    if isinstance(target, list | tuple) and not (target and all(map(np.isscalar, target))):
        return not target or any(np.ndim(each) or _holds_positions(each) for each in target[:1])
    is_box = np.shape(target) == (4,) and not {*np.asarray(target).tolist()} <= {0, 1}
    return isinstance(target, Objects) or are_masks([target]) or is_box
