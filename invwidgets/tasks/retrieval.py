"""The task of an embedding that is searched: an image finds another one of its label."""

from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from torch import Tensor

from invwidgets.data.dataset import Dataset
from invwidgets.data.loading import load_data
from invwidgets.models.adapters.base import Adapter
from invwidgets.options import StudyOptions
from invwidgets.runtime.hashing import digest
from invwidgets.tasks.base import ExamplePicture, Scorer, refuse_masks
from invwidgets.tasks.chance import AT_CHANCE, clearly_above
from invwidgets.tasks.gallery import MAX_GALLERY, Gallery
from invwidgets.tasks.items import ScoredItems, SweepStep
from invwidgets.tasks.searching import SearchScorer, SearchTask
from invwidgets.tasks.values import ANSWER, NEAREST, SCORE
from invwidgets.validation import Array
from invwidgets.wording import percent


@dataclass(frozen=True)
class Retrieval(SearchTask):
    """An image scores 1 if its nearest untransformed image by cosine has its label.

    The image itself and its exact copies do not count. One whose label no other has is not scored.

    Args:
        top_k: How many of the nearest images may hold one of its label.
        gallery: The labelled images that are searched, in any form that `data` takes. None is the
            other images of the sample.
        output: The index, key or function that picks the embedding from what the model returns.
    """

    gallery: Any = field(default=None, repr=False)

    @cached_property
    def settings(self) -> dict[str, Any]:
        found: dict[str, Any] = {"top_k": self.top_k} if self.top_k > 1 else {}
        if isinstance(data := self.gallery, Dataset) and data.labels:
            names = [data.labels.names[code] for code in data.labels.codes]
            found["gallery"] = digest([data.content_key(at) for at in range(len(data))], names)
        return found

    @property
    def runs_user_code(self) -> bool:
        return self.gallery is not None or super().runs_user_code

    @staticmethod
    def suits(model: Adapter, data: Dataset, options: StudyOptions) -> bool:
        if model.has_head is not False or options.head_classes is not None or not data.labels:
            return False
        sizes = np.bincount(data.labels.codes)
        return len(sizes) > 1 and sizes[sizes > 1].sum() > len(data) / 2

    def with_data_read(self, options: StudyOptions) -> Self:
        if self.gallery is None:
            return self
        gallery = load_data(
            self.gallery,
            options.layout,
            options.value_range,
            skip_broken=options.skip_broken,
            label_column=options.label_column,
            private=True,
        )
        if gallery.labels is None:
            raise ValueError("The gallery needs labels, as the data does. Give labelled images.")
        if len(gallery) > MAX_GALLERY:
            raise ValueError(
                f"The gallery has {len(gallery):,} images, and the limit is {MAX_GALLERY:,}. Give "
                "a part of them."
            )
        return replace(self, gallery=gallery)

    def check_data(self, data: Dataset, count: int) -> None:
        super().check_data(data, count)
        refuse_masks(data)
        if data.labels is None:
            raise ValueError(
                'Retrieval needs each image\'s label. Give those, or use task="embedding", which '
                "only looks for an image's own original."
            )

    def for_a_preview(self, order: Array, data: Dataset) -> Array:
        """Each label's images in pairs, since a few random ones of many labels have no match."""
        assert data.labels is not None
        by_label = np.argsort(codes := data.labels.codes[order], kind="stable")
        ranks = np.arange(len(order)) - np.searchsorted(codes[by_label], codes[by_label])
        first_of_pair = by_label[np.arange(len(order)) - ranks % 2]
        return order[by_label[np.argsort(first_of_pair, kind="stable")]]

    def scorer(self, items: ScoredItems) -> Scorer:
        return _RetrievalScorer(self, items)


class _RetrievalScorer(SearchScorer):
    task: Retrieval
    mistakes = "{share} of the new misses land on {name}."

    def __init__(self, task: Retrieval, items: ScoredItems) -> None:
        super().__init__(task, items)
        assert items.data.labels is not None
        self._label_of, self.answer_names = items.data.labels.codes, list(self.class_names)
        if task.gallery is None:
            self._search_the_sample()
        else:
            self._search_other_data(task.gallery)
        self._describe(f"retrieval, in a{' separate' * (task.gallery is not None)} gallery")

    def spare(self, indices: Array) -> Array:
        # With a second image of the label, one is left even if the first is a copy of the query.
        labels = np.unique(np.column_stack([self._labels, self.gallery.originals]), axis=0)[:, 0]
        fewest = 1 if self.task.gallery is not None else 2
        sizes = np.bincount(labels, minlength=len(self.answer_names))
        return indices[sizes[self._label_of[indices]] >= fewest]

    def opening(self, score: float, images: str) -> str:
        among = f" among the nearest {self.task.top_k}" if self.task.top_k > 1 else ""
        return (
            f"Finds another image of the label{among} for {percent(score)} of {images} "
            f"untransformed, in a gallery of {len(self.gallery):,}."
        )

    def obstacle(self, reference: Array) -> str | None:
        matches = np.bincount(self._labels)[self._label_of[self.items.indices[: len(reference)]]]
        is_among_them = self.task.gallery is None
        shares = (matches - is_among_them) / (len(self.gallery) - is_among_them)
        chance = float(np.mean(1 - (1 - shares) ** self.task.top_k))
        variance = chance * (1 - chance) / len(reference)
        return None if clearly_above(float(reference.mean()), chance, variance) else AT_CHANCE

    def preview(self, row: int) -> tuple[str, dict[str, ExamplePicture]]:
        shown = ExamplePicture(self.items.picture(row, None), "")
        return self._label(row), {"input": shown, "its nearest": self._nearest(row, None)}

    def example(self, row: int, at: SweepStep | None, scores: Array) -> list[ExamplePicture]:
        return [
            ExamplePicture(self.items.picture(row, None), self._label(row)),
            ExamplePicture(self.items.picture(row, at), ""),
            self._nearest(row, at),
        ]

    def _label(self, row: int) -> str:
        return self.answer_names[self._label_of[self.items.index_of(np.array([row]))[0]]]

    def _nearest(self, row: int, at: SweepStep | None) -> ExamplePicture:
        place, hit = (self.values.get(each, at, np.array([row]))[0] for each in (NEAREST, SCORE))
        label = self.answer_names[self._labels[int(place)]]
        return self.gallery.picture(int(place), label, wrong=not hit)

    def _hits(self, queries: Tensor, rows: Array, at: SweepStep | None) -> Array:
        originals = self.gallery.originals_of(self.items, rows)
        sought = self._label_of[self.items.index_of(rows)], self._labels
        found = self.gallery.search(queries, originals, self.task.top_k, sought)
        self.values.put(NEAREST, at, rows, found.nearest)
        self.values.put(ANSWER, at, rows, self._labels[found.nearest])
        return found.hits

    def _search_the_sample(self) -> None:
        """The gallery is the scored images, and those that are alone in their class in the data.

        So it follows from the scored ones alone, which is all that a saved baseline tells.
        """
        items, label_of = self.items, self._label_of
        gallery = Gallery.read(items)
        labels = label_of[items.indices]
        asked = has_match(labels, labels, gallery.originals, gallery.originals)
        self._keep(asked, "no other of their label in the sample", "Give more, or raise samples=.")
        self.gallery = gallery.part(np.flatnonzero(asked))
        alone = np.flatnonzero(np.bincount(label_of)[label_of] == 1)[: len(items)]
        if len(alone):
            others = copy(items)
            others.take(alone, len(alone))
            self.gallery = self.gallery.joined(Gallery.read(others))
        self._labels = label_of[self.gallery.items.indices]

    def _search_other_data(self, data: Dataset) -> None:
        items, count = self.items, len(data)
        assert data.labels is not None
        searched = ScoredItems(
            items.reader.on(data),
            items.reference_sweep,
            np.arange(count),
            count,
            np.arange(count),
            items.before_read,
            is_exhaustive=True,
        )
        self.gallery, self.notes = Gallery.read(searched), (*data.notes, *searched.notes)
        code_of = {name: code for code, name in enumerate(self.answer_names)}
        codes = [code_of.setdefault(name, len(code_of)) for name in data.labels.names]
        self.answer_names = list(code_of)
        self._labels = np.array(codes)[data.labels.codes[searched.indices]]
        rows = np.concatenate(list(items.spans()))
        originals = self.gallery.originals_of(items, rows)
        asked = has_match(
            self._label_of[items.indices], self._labels, originals, self.gallery.originals
        )
        cure = (
            f"The data has labels such as {self.class_names[0]!r}, and the gallery such as "
            f"{data.labels.names[0]!r}. Give both the same ones, on different images."
        )
        self._keep(asked, "no other of their label in the gallery", cure)

    def _keep(self, asked: Array, cause: str, cure: str) -> None:
        """Score only the items that are `asked` for something which can be found."""
        items, count = self.items, int(asked.sum())
        if count < 2:
            raise ValueError(f"The images have {cause}, so there is nothing to find. {cure}")
        if count < len(asked):
            left_out = f"{len(asked) - count:,} of {len(asked):,} images are not scored"
            self.notes += (f"{left_out}, since they have {cause}.",)
            items.take(items.indices[asked], count)


def has_match(labels: Array, searched: Array, originals: Array, of_searched: Array) -> Array:
    """Whether each query's label is among the `searched` ones, on an item that is not its copy."""
    size = max(labels.max(), searched.max()) + 1
    lowest, highest = np.full(size, len(searched)), np.full(size, -1)
    np.minimum.at(lowest, searched, of_searched)
    np.maximum.at(highest, searched, of_searched)
    return (highest[labels] >= 0) & ((lowest[labels] != originals) | (highest[labels] != originals))
