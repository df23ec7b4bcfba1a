"""The task of an embedding that is searched: a transformed image finds its own original."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from invwidgets.data.dataset import Dataset
from invwidgets.models.adapters.base import Adapter
from invwidgets.options import StudyOptions
from invwidgets.similarity.tiles import spans
from invwidgets.tasks.base import ExamplePicture, Scorer
from invwidgets.tasks.gallery import GalleryScorer, GalleryTask
from invwidgets.tasks.items import ScoredItems, SweepStep
from invwidgets.tasks.values import COSINE
from invwidgets.validation import Array, whole
from invwidgets.wording import percent

_BLOCK_VALUES = 2**21  # of the gallery, that are searched at a time
_NEAREST = "nearest"


@dataclass(frozen=True)
class Embedding(GalleryTask):
    """An image scores 1 if, among all untransformed images, its own is the nearest by cosine.

    Args:
        top_k: How many of the nearest images count as right.
        output: The index, key or function that picks the embedding from what the model returns.
    """

    target_kind = "any"
    uses_targets = False

    top_k: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["top_k"] = whole("top_k", self.top_k, 1)

    @property
    def score_name(self) -> str:
        return "recall"

    @staticmethod
    def suits(model: Adapter, data: Dataset, options: StudyOptions) -> bool:
        return model.has_head is False and options.head_classes is None and data.targets is None

    def scorer(self, items: ScoredItems) -> Scorer:
        return _EmbeddingScorer(self, items)


class _EmbeddingScorer(GalleryScorer):
    task: Embedding
    example_rows = ("untransformed", "transformed", "its nearest")

    def __init__(self, task: Embedding, items: ScoredItems) -> None:
        super().__init__(task, items)
        if task.top_k >= len(items):
            raise ValueError(
                f"top_k is {task.top_k}, and the gallery has {len(items)} images, so none could be "
                "missed. Lower top_k, or give more images."
            )
        self._read_gallery()
        digests = items.inputs.digests(items.indices)
        self._original_of = {digest: row for row, digest in enumerate(digests)}
        self._copies = torch.tensor([self._original_of[digest] for digest in digests])
        self.description = f"embedding, in a gallery of {len(items):,} images"
        if task.top_k > 1:
            self.description += f"; the nearest {task.top_k} count"
        self.notes = ("More images in the gallery make more misses, so compare at equal samples=.",)

    def opening(self, score: float, images: str) -> str:
        gallery = f"in a gallery of {len(self.items):,}"
        return f"Finds {percent(score)} of {images} untransformed, {gallery}."

    def obstacle(self, reference: Array) -> str | None:
        if len(self._copies.unique()) <= self.task.top_k:
            return "The gallery has too few different images for any to be missed."
        if reference.mean() <= 0.5:
            return "Different images get the same embedding, so it has collapsed."
        return None

    def example(self, row: int, at: SweepStep | None, scores: Array) -> list[ExamplePicture]:
        items, rows = self.items, np.array([row])
        nearest, cosine = (
            int(self.values.get(_NEAREST, at, rows)[0]),
            self.values.get(COSINE, at, rows)[0],
        )
        return [
            ExamplePicture(items.picture(row, None), items.name(row)),
            ExamplePicture(items.picture(row, at), f"cosine {cosine:.2f}"),
            ExamplePicture(items.picture(nearest, None), items.name(nearest), True),
        ]

    def _hits(self, queries: Tensor, rows: Array, at: SweepStep | None) -> Array:
        own = torch.from_numpy(self.values.get(COSINE, at, rows))[:, None]
        digests = self.items.inputs.digests(self.items.index_of(rows))
        copies = torch.tensor([self._original_of.get(digest, -1) for digest in digests])
        # A tie is a miss, and embeddings that differ only by float32's rounding are tied.
        bar = own - 1e-6 * (2 - 2 * own).clamp(min=0).sqrt() - 1e-12
        ahead = torch.zeros(len(queries), dtype=torch.int64)
        best, nearest = torch.full_like(own[:, 0], -torch.inf), torch.zeros_like(ahead)
        for block in spans(len(self._gallery), _BLOCK_VALUES // max(self._gallery.shape[1], 256)):
            cosines = queries @ self._gallery[block].T
            cosines[copies[:, None] == self._copies[block]] = -torch.inf
            ahead += (cosines >= bar).sum(1)
            highest, place = cosines.max(1)
            nearest = torch.where(highest > best, block.start + place, nearest)
            best = torch.maximum(best, highest)
        self.values.put(_NEAREST, at, rows, nearest.numpy())
        return (ahead < self.task.top_k).numpy()
