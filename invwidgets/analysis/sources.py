"""What an analysis asks of the source of its features, which is a model or the user's array."""

from typing import Any, NamedTuple, Protocol

import torch

from invwidgets.analysis.cures import CureTrial, ReadFeatures
from invwidgets.analysis.findings import AnalysisInfo
from invwidgets.analysis.predictions import HeadKind, Predictions, TaskInfo
from invwidgets.analysis.task_answers import TaskAnswers
from invwidgets.data.sampling import Sample
from invwidgets.runtime.placement import Placement
from invwidgets.runtime.progress import CancelCheck
from invwidgets.scores.evidence import Evidence
from invwidgets.scores.findings import PreviewFindings
from invwidgets.scores.table import ScoreTable
from invwidgets.similarity.tiles import Matrix
from invwidgets.tasks.class_mapping import Head
from invwidgets.validation import Array


class SlotFeatures(NamedTuple):
    """The n images of an analysis at one slot."""

    features: torch.Tensor  # (rows, d), contiguous, on the analysis's device
    predicted: Array | None  # (n,) indices into the head's names; −1 for an unscored image
    stored: Matrix | None = None  # where the features can be read again, if anywhere
    no_op: bool = False  # whether the transform changes no pixel, though this is not the reference
    notes: tuple[str, ...] = ()
    at_head: torch.Tensor | None = None  # what a classifier's head reads, if that is not `features`


class Source(Protocol):
    """The features of one sample of images at each slot, and all that is known about them."""

    info: AnalysisInfo
    sample: Sample
    rows: Sample  # of the features: the `sample`, or for a segmenter some of its pixels
    classifies: bool  # if so, the predictions of a head or of a stand-in are what is scored
    head: Head | None
    head_kind: HeadKind
    labelled: bool  # False if the classes are pseudo-labels
    notes: tuple[str, ...]
    settings: dict[str, Any]  # its part of the result's
    placement: Placement
    device: torch.device

    def read(self, slot: int, check_cancelled: CancelCheck) -> SlotFeatures:
        """One slot's features."""

    def scores(self, predictions: Predictions | None) -> tuple[ScoreTable, TaskInfo]:
        """The scores of the slots that have been read, whose `predictions` these are."""

    def evidence(self, predictions: Predictions | None) -> Evidence:
        """What the `scores` show, once all slots have been read."""

    def answers(self, check_cancelled: CancelCheck) -> TaskAnswers | None:
        """A task's own pictures, once all slots have been read; None for a classifier."""

    def try_cure(self, read: ReadFeatures, check_cancelled: CancelCheck) -> CureTrial:
        """Try the cheap cure of another task than classification."""

    def preview(self) -> PreviewFindings | None:
        """What the model gets and answers; None if there is no model."""

    def image_name(self, index: int) -> str:
        """What to call the image at `index` of the user's data."""


class OnCpu:
    """Another `Source`, whose features are brought to the CPU since the GPU has too little room."""

    def __init__(self, source: Source) -> None:
        self._source, self.device = source, torch.device("cpu")
        note = "The GPU has too little free memory for the layers and CKA, so the CPU has those."
        self.notes: tuple[str, ...] = (*source.notes, note)
        source.device = self.device  # An array's features need not go there and back.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def read(self, slot: int, check_cancelled: CancelCheck) -> SlotFeatures:
        """One slot's features."""
        read = self._source.read(slot, check_cancelled)
        return read._replace(features=read.features.cpu())
