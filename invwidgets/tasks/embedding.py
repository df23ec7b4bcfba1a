"""The task of an embedding that finds duplicates: a transformed image finds its own original."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from invwidgets.data.dataset import Dataset
from invwidgets.models.adapters.base import Adapter
from invwidgets.options import StudyOptions
from invwidgets.tasks.base import ExamplePicture, Scorer
from invwidgets.tasks.gallery import Gallery
from invwidgets.tasks.items import ScoredItems, SweepStep
from invwidgets.tasks.retrieval import Retrieval, has_match
from invwidgets.tasks.searching import SearchScorer, SearchTask
from invwidgets.tasks.values import COSINE, NEAREST, RETRIEVED
from invwidgets.validation import Array
from invwidgets.wording import percent


@dataclass(frozen=True)
class Embedding(SearchTask):
    """An image scores 1 if, among all untransformed images, its own is the nearest by cosine.

    That is far easier than to find another image of the same thing, which `Retrieval` asks.

    Args:
        top_k: How many of the nearest images count as right.
        output: The index, key or function that picks the embedding from what the model returns.
    """

    target_kind = "any"
    uses_targets = False

    @staticmethod
    def suits(model: Adapter, data: Dataset, options: StudyOptions) -> bool:
        is_headless = model.has_head is False and options.head_classes is None
        return is_headless and data.targets is None and not Retrieval.suits(model, data, options)

    def scorer(self, items: ScoredItems) -> Scorer:
        return _EmbeddingScorer(self, items)


class _EmbeddingScorer(SearchScorer):
    def __init__(self, task: Embedding, items: ScoredItems) -> None:
        super().__init__(task, items)
        self.gallery = Gallery.read(items)
        self._describe("embedding, in a gallery")
        self.notes = ("More images in the gallery make more misses, so compare at equal samples=.",)

    def opening(self, score: float, images: str) -> str:
        return (
            f"Finds {percent(score)} of {images} untransformed, in a gallery of "
            f"{len(self.items):,}. It only looks for each image's own original."
        )

    def obstacle(self, reference: Array) -> str | None:
        if len(np.unique(self.gallery.originals)) <= self.task.top_k:
            return "The gallery has too few different images for any to be missed."
        if reference.mean() <= 0.5:
            return "Different images get the same embedding, so it has collapsed."
        return None

    def example(self, row: int, at: SweepStep | None, scores: Array) -> list[ExamplePicture]:
        items, rows = self.items, np.array([row])
        nearest, cosine = (self.values.get(each, at, rows)[0] for each in (NEAREST, COSINE))
        return [
            ExamplePicture(items.picture(row, None), items.name(row)),
            ExamplePicture(items.picture(row, at), f"cosine {cosine:.2f}"),
            self.gallery.picture(int(nearest), wrong=True),
        ]

    def _hits(self, queries: Tensor, rows: Array, at: SweepStep | None) -> Array:
        items, gallery, top_k = self.items, self.gallery, self.task.top_k
        originals = gallery.originals_of(items, rows)
        found = gallery.search(queries, originals, top_k, self.values.get(COSINE, at, rows))
        self.values.put(NEAREST, at, rows, found.nearest)
        if labels := items.data.labels:
            sought = labels.codes[items.index_of(rows)], labels.codes[gallery.items.indices]
            asked = has_match(*sought, originals, gallery.originals)
            if asked.any():
                hits = gallery.search(queries, originals, top_k, sought).hits
                self.values.put(RETRIEVED, at, rows[asked], hits[asked])
        return found.hits
