"""What the tasks of an embedding share: where it is taken, and the untransformed items' own."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from invwidgets.data.dataset import Dataset
from invwidgets.features.decoder import Decoder, FeaturesOnly, Trial
from invwidgets.models.heads import final_linear
from invwidgets.models.layers import Layer
from invwidgets.models.outputs import tensor_fields
from invwidgets.runtime.limits import check_fits
from invwidgets.tasks.base import Scorer, Task, refuse_detector
from invwidgets.tasks.items import SweepStep
from invwidgets.tasks.values import COSINE
from invwidgets.validation import Array

MAX_GALLERY = 100_000

_FIELDS = ("image_embeds", "embedding", "embeddings")


@dataclass(frozen=True)
class GalleryTask(Task):
    """A task that scores the features, which by default are the model's output."""

    can_be_repaired, tests_setup = True, False

    def check_data(self, data: Dataset, count: int) -> None:
        if count > MAX_GALLERY:
            raise ValueError(
                f"The gallery would hold {count:,} images, and the limit is {MAX_GALLERY:,}. Lower "
                "samples=."
            )

    def decoder(self, trial: Trial) -> Decoder:
        refuse_detector(trial)
        return _EmbeddingDecoder()


class _EmbeddingDecoder(FeaturesOnly):
    scores_features = True

    def feature_source(self, trial: Trial) -> Layer | str | None:
        """A last linear layer is the embedding's projection, unless it is known to be a head."""
        fields, head = tensor_fields(trial.trace.output), final_linear(trial.trace)
        is_head = head and trial.model.names_classes(head.shape[0])
        return next((key for key in _FIELDS if key in fields), head if is_head else None)


class GalleryScorer(Scorer):
    """Holds the embeddings of all untransformed items, which it computes before the first look."""

    def score_reference(self, rows: Array) -> Array:
        return self._scored(self._originals(rows), rows, None)

    def score(self, rows: Array, outputs: Any, at: SweepStep | None) -> Array:
        return self._scored(_rounded(outputs), rows, at)

    def _read_gallery(self) -> None:
        items, width = self.items, self.items.reader.extractor.width
        what = f"A gallery of {len(items):,} embeddings of {width:,} numbers"
        check_fits(what, 8.0 * len(items) * width, 'Lower samples=, or use pool="mean".')
        gallery = torch.empty(len(items), width, dtype=torch.float64)
        for rows in items.spans():
            gallery[rows] = _rounded(items.outputs(rows, None))
        self._gallery = gallery[: len(items)]

    def _originals(self, rows: Array) -> Tensor:
        """The unit embeddings of some untransformed rows. The extras are not in the gallery."""
        if rows.max() < len(self._gallery):
            return self._gallery[rows]
        return _rounded(self.items.outputs(rows, None))

    def _scored(self, queries: Tensor, rows: Array, at: SweepStep | None) -> Array:
        self.values.put(COSINE, at, rows, (queries * self._originals(rows)).sum(1).numpy())
        return self._hits(queries, rows, at)

    @abstractmethod
    def _hits(self, queries: Tensor, rows: Array, at: SweepStep | None) -> Array:
        """The scores of some rows' unit embeddings (n, d) at one step."""


def unit(embeddings: Tensor) -> Tensor:
    """Rows of length 1 on the CPU, in float64. A row of zeros stays so."""
    return functional.normalize(embeddings.cpu().double(), eps=1e-300)


def _rounded(embeddings: Tensor) -> Tensor:
    """Unit rows, after float32's rounding, so that those which differ by less are equal."""
    return unit(unit(embeddings).float())
