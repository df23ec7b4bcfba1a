"""What the tasks of an embedding share: where it is taken, and the gallery that is searched."""

from abc import abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from invwidgets.data.dataset import Dataset
from invwidgets.features.decoder import Decoder, FeaturesOnly, Trial
from invwidgets.models.heads import final_linear
from invwidgets.models.layers import Layer
from invwidgets.models.outputs import tensor_fields
from invwidgets.runtime.limits import check_fits
from invwidgets.similarity.tiles import spans
from invwidgets.tasks.base import ExamplePicture, Scorer, Shown, Task, refuse_detector
from invwidgets.tasks.items import ScoredItems, SweepStep
from invwidgets.tasks.values import COSINE, SCORE
from invwidgets.validation import Array

# Gives another model's embeddings of some untransformed rows, whose unit ones it is also given.
Embed: TypeAlias = Callable[[ScoredItems, Array, Tensor], Tensor]

MAX_GALLERY = 100_000

_FIELDS = ("image_embeds", "embedding", "embeddings")
_NEIGHBORS = 4
_BLOCK_VALUES = 2**21  # of the gallery, that are searched at a time


@dataclass(frozen=True)
class GalleryTask(Task):
    """A task that scores the features, which by default are the model's output."""

    cure, tests_setup = "adapt", False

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


class Found(NamedTuple):
    """What a search finds for n queries."""

    hits: Array  # (n,): whether what is sought is among the nearest
    nearest: Array  # (n,): a place in the gallery; for a miss, the nearest that is not sought


@dataclass(frozen=True, eq=False)
class Gallery:
    """Some untransformed items, and their embeddings."""

    items: ScoredItems
    embeddings: Tensor  # (len(items), d), of unit length

    @classmethod
    def read(cls, items: ScoredItems) -> Self:
        """Embed all `items`. They may then take others, and the gallery keeps these."""
        width = items.reader.extractor.width
        what = f"A gallery of {len(items):,} embeddings of {width:,} numbers"
        check_fits(what, 8.0 * len(items) * width, 'Lower samples=, or use pool="mean".')
        embeddings = torch.empty(len(items), width, dtype=torch.float64)
        for rows in items.spans():
            embeddings[rows] = _rounded(items.outputs(rows, None))
        return cls(copy(items), embeddings[: len(items)])

    def __len__(self) -> int:
        return len(self.embeddings)

    def part(self, places: Array) -> Self:
        """The gallery of the items at these `places`, in that order."""
        items = copy(self.items)
        items.take(self.items.indices[places], len(places))
        return replace(self, items=items, embeddings=self.embeddings[places])

    def joined(self, other: "Gallery") -> Self:
        """These items, and then those of an `other` gallery of the same data."""
        items, indices = copy(self.items), np.concatenate([self.items.indices, other.items.indices])
        items.take(indices, len(indices))
        return replace(self, items=items, embeddings=torch.cat([self.embeddings, other.embeddings]))

    def embedded_by(self, embed: Embed) -> Self:
        """The same items, as another model embeds them."""
        rows = np.arange(len(self))
        return replace(self, embeddings=_rounded(embed(self.items, rows, self.embeddings)))

    @cached_property
    def originals(self) -> Array:
        """For each item, a number that only its exact copies share."""
        return self.originals_of(self.items, np.arange(len(self)))

    def originals_of(self, items: ScoredItems, rows: Array) -> Array:
        """The same for some `rows` of any `items`; −1 for one that has no copy here."""
        digests = items.inputs.digests(items.index_of(rows))
        return np.array([self._place_of.get(digest, -1) for digest in digests], np.int64)

    def search(
        self,
        queries: Tensor,
        originals: Array,
        top_k: int,
        sought: Array | tuple[Array, Array],
    ) -> Found:
        """Search for unit `queries` (n, d), among all items but the copies of their `originals`.

        Args:
            sought: Each query's cosine to what it must find; or the queries' labels and the
                gallery's, and then any item of the same label will do.
        """
        count = len(queries)
        by_label = isinstance(sought, tuple)
        best = torch.from_numpy(np.full(count, -2.0) if isinstance(sought, tuple) else sought)
        right, wrong = torch.zeros(2, count, dtype=torch.int64)
        rivals = torch.full((count, top_k), -2.0, dtype=torch.float64)
        for block in spans(len(self), _BLOCK_VALUES // max(self.embeddings.shape[1], 256)):
            cosines = queries @ self.embeddings[block].T
            cosines[torch.from_numpy(originals[:, None] == self.originals[block])] = -2
            if by_label:
                is_sought = torch.from_numpy(sought[0][:, None] == sought[1][block])
                highest, place = cosines.masked_fill(~is_sought, -2).max(1)
                right = torch.where(highest > best, block.start + place, right)
                best, cosines[is_sought] = torch.maximum(best, highest), -2
            highest, place = cosines.max(1)
            wrong = torch.where(highest > rivals[:, 0], block.start + place, wrong)
            rivals = torch.cat([rivals, cosines], 1).topk(top_k).values
        # A tie is a miss, and embeddings that differ only by float32's rounding are tied.
        hits = rivals[:, -1] < best - 1e-6 * (2 - 2 * best).clamp(min=0).sqrt() - 1e-12
        return Found(hits.numpy(), torch.where(hits & by_label, right, wrong).numpy())

    def picture(self, place: int, caption: str = "", wrong: bool = False) -> ExamplePicture:
        """One item, above its `caption` or else its name."""
        items = self.items
        return ExamplePicture(items.picture(place, None), caption or items.name(place), wrong)

    @cached_property
    def _place_of(self) -> dict[bytes, int]:
        digests = self.items.inputs.digests(self.items.indices)
        return {digest: place for place, digest in enumerate(digests)}


class GalleryScorer(Scorer):
    """Holds a gallery, which it embeds before the first look.

    Attributes:
        gallery: Unless it is of other data, it starts with the scored items, in their order.
    """

    gallery: Gallery
    _embed: Embed | None = None

    def score_reference(self, rows: Array) -> Array:
        return self._scored(self._originals(rows), rows, None)

    def score(self, rows: Array, outputs: Any, at: SweepStep | None) -> Array:
        return self._scored(_rounded(outputs), rows, at)

    def embedded_by(self, embed: Embed) -> Self:
        """As `for_another_model`, where that model has embedded the gallery again."""
        other = self.for_another_model()
        other.gallery, other._embed = self.gallery.embedded_by(embed), embed
        return other

    def without_targets(self, items: ScoredItems) -> Scorer:
        return _Visitor(self.task, items, self.gallery)

    def shown(self, row: int, at: SweepStep | None, outputs: Any, side: int) -> Shown:
        items, rows, gallery = self.items, np.array([row]), self.gallery
        cosines = (_rounded(outputs) @ gallery.embeddings.T)[0].numpy()
        if self.task.uses_targets:  # Its own original does not count then.
            cosines[gallery.originals == gallery.originals_of(items, rows)[0]] = -2
        own, neighbors = _label_of(items, row), []
        for place in np.argsort(-cosines, kind="stable")[:_NEIGHBORS].tolist():
            label = _label_of(gallery.items, place)
            caption = f"{label or PurePath(gallery.items.name(place)).name}\n{cosines[place]:.2f}"
            neighbors.append(gallery.picture(place, caption, bool(own) and label != own))
        score, cosine = (self.values.get(each, at, rows)[0] for each in (SCORE, COSINE))
        caption = ": ".join(filter(None, [own, "found" if score else "missed"]))
        picture = ExamplePicture(items.picture(row, at, side), caption, not score)
        return Shown(picture, neighbors=neighbors, strength=("cosine to the untransformed", cosine))

    def _originals(self, rows: Array) -> Tensor:
        """The unit embeddings of some untransformed rows, which need not be in the gallery."""
        items, embed = self.items, self._embed
        if self.gallery.items.data is items.data and rows.max() < len(items):
            return self.gallery.embeddings[rows]
        own = items.kept("embeddings", rows, lambda: _rounded(items.outputs(rows, None)))
        return items.kept(embed, rows, lambda: _rounded(embed(items, rows, own))) if embed else own

    def _scored(self, queries: Tensor, rows: Array, at: SweepStep | None) -> Array:
        self.values.put(COSINE, at, rows, (queries * self._originals(rows)).sum(1).numpy())
        return self._hits(queries, rows, at)

    @abstractmethod
    def _hits(self, queries: Tensor, rows: Array, at: SweepStep | None) -> Array:
        """The scores of some rows' unit embeddings (n, d) at one step."""


class _Visitor(GalleryScorer):
    """An image without a label scores 1 while its nearest has the label that it first had."""

    def __init__(self, task: Task, items: ScoredItems, gallery: Gallery) -> None:
        super().__init__(task, items)
        self.gallery, self.has_targets = gallery, False

    def _hits(self, queries: Tensor, rows: Array, at: SweepStep | None) -> Array:
        gallery, labels = self.gallery, self.gallery.items.data.labels
        cosines = torch.stack([self._originals(rows), queries]) @ gallery.embeddings.T
        first, now = gallery.items.indices[cosines.argmax(2).numpy()]
        return labels.codes[first] == labels.codes[now] if labels else first == now


def _label_of(items: ScoredItems, row: int) -> str:
    labels = items.data.labels
    return labels.names[labels.codes[items.index_of(np.array([row]))[0]]] if labels else ""


def unit(embeddings: Tensor) -> Tensor:
    """Rows of length 1 on the CPU, in float64. A row of zeros stays so."""
    return functional.normalize(embeddings.cpu().double(), eps=1e-300)


def _rounded(embeddings: Tensor) -> Tensor:
    """Unit rows, after float32's rounding, so that those which differ by less are equal."""
    return unit(unit(embeddings).float())
