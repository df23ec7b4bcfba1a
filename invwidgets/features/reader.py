"""Gets blocks of features: from memory, from disk, or from the model.

Blocks and batches depend on shapes alone, never on timing. So on the CPU a block is the same to the
last bit whichever run computed it.
"""

import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from time import monotonic

import numpy as np
import torch
from torch import Tensor

from invwidgets.analysis.source import first_broken
from invwidgets.features.cache import DiskCache
from invwidgets.features.inputs import InputPipeline
from invwidgets.features.prefetch import Prefetcher
from invwidgets.models.extractor import Extractor, FeatureBatch
from invwidgets.options import ExtractionOptions
from invwidgets.runtime.devices import free_bytes
from invwidgets.runtime.hashing import digest, versions
from invwidgets.runtime.lru import LRUCache
from invwidgets.runtime.progress import CancelCheck, ProgressTracker
from invwidgets.similarity.tiles import spans
from invwidgets.transforms.builtin import Operation
from invwidgets.validation import Array

# Images in a block. Large ones go in few, so that little is lost and a first picture comes soon.
_SMALL_IMAGE, _BLOCK, _BLOCK_OF_LARGE = 3 * 64 * 64, 250, 16
# Input values in a batch on the CPU, where small batches stay in the cache: 8 images of 224².
_BATCH_VALUES = 8 * 3 * 256 * 256
# A forward pass is taken to hold this many tensors the size of its largest, workspace included.
_LIVE_TENSORS = 8
# A block goes to disk only if computing it took longer than this, and as much again for each MB.
WORTH_SECONDS = 0.05


@dataclass(frozen=True)
class Recall:
    """What an explorer remembers between requests."""

    store: LRUCache[FeatureBatch] = field(default_factory=lambda: LRUCache(0))
    key: Hashable = None  # stands for the model's content, its preprocessing and the images
    anew: bool = False  # whether to distrust what is on disk


class Extraction:
    """One layer of one model, on one feed."""

    def __init__(
        self,
        extractor: Extractor,
        feed: InputPipeline,
        tap: ExtractionOptions,
        recall: Recall,
        meter: ProgressTracker,
    ) -> None:
        self._extractor, self._feed, self._tap = extractor, feed, tap
        self._recall, self._meter = recall, meter
        self._operation = feed.sweep.fn if isinstance(feed.sweep.fn, Operation) else None
        values = max(math.prod(feed.frame.shape), extractor.input_values)
        few = values > _SMALL_IMAGE and feed.device.type == "cpu"
        self.block = _BLOCK_OF_LARGE if few else _BLOCK
        self.batch = max(2, _BATCH_VALUES // values)
        if feed.device.type == "cuda":
            largest = max([4 * values, *(math.prod(layer.shape) for layer in extractor.layers)])
            self.batch = max(1, free_bytes(feed.device) // 2 // (4 * _LIVE_TENSORS * largest))
        self._staging = Prefetcher(feed.device)
        self._digests: dict[bytes, str] = {}
        # Built-in transforms and recipes are known by their settings. Any other function is known
        # by the inputs that it makes, which on a GPU take longer to fetch than to use.
        self._described = self._operation is not None and feed.recipe is not None
        known = tap.cache_key is not None or extractor.is_module
        usable = tap.cache and known and (self._described or feed.device.type == "cpu")
        self.disk = DiskCache() if usable else None

    def blocks(
        self, indices: Array, value: float | None, check_cancelled: CancelCheck
    ) -> Iterator[FeatureBatch]:
        """The features of the images at `indices`, a block at a time."""
        parts = np.split(indices, range(self.block, len(indices), self.block))
        about = (self._recall.key, self._tap.layer, self._operation or id(self._feed.sweep.fn))
        for number, part in enumerate(parts):
            key, seconds = (about, value, part.tobytes()), None
            block = self._recall.store.get(key)
            if block is None:
                check_cancelled()
                block, seconds = self._fetch(
                    part, parts[number + 1 : number + 2], value, check_cancelled
                )
                self._recall.store.put(key, block, block.features.nbytes + 16 * len(part))
            self._meter.record((value, number), len(part), seconds)
            yield block

    def key_of(self, indices: Array) -> str | None:
        """Stands for the features of those images at any value, if that can be told beforehand."""
        if not (self.disk and self._described):
            return None
        parts = np.split(indices, range(self.block, len(indices), self.block))
        return digest(self._identity, self._operation, *map(self._images, parts))

    def _fetch(
        self,
        indices: Array,
        upcoming: list[Array],
        value: float | None,
        check_cancelled: CancelCheck,
    ) -> tuple[FeatureBatch, float | None]:
        """A block, and the seconds that it took to compute; None if it came from disk."""
        started, name, inputs = monotonic(), "", None
        if self.disk:
            if self._described:
                name = digest(self._identity, self._images(indices), self._operation, value)
            else:
                inputs = list(self._inputs(indices, value, check_cancelled))
                name = digest(self._identity, *inputs)
            if not self._recall.anew and (found := self.disk.get(name)):
                return found.to(self._feed.device), None
        while True:
            try:
                block = self._compute(
                    inputs or self._inputs(indices, value, check_cancelled), check_cancelled
                )
                for following in upcoming:
                    self._staging.send(following.tobytes(), partial(self._feed.pixels, following))
                break
            except torch.cuda.OutOfMemoryError as error:
                self._halve(min(self.batch, len(indices)), str(error))
                inputs = None
        self._check(block.features, indices, value)
        seconds = monotonic() - started
        if self.disk and seconds >= WORTH_SECONDS * (1 + block.features.nbytes / 1e6):
            self.disk.put(name, block)
        return block, seconds

    def _inputs(
        self, indices: Array, value: float | None, check_cancelled: CancelCheck
    ) -> Iterator[Tensor]:
        pixels = self._staging.get(indices.tobytes(), partial(self._feed.pixels, indices))
        for span in spans(len(indices), self.batch):
            check_cancelled()
            yield self._feed.inputs(pixels[span], value)

    def _compute(self, batches: Iterable[Tensor], check_cancelled: CancelCheck) -> FeatureBatch:
        parts: list[FeatureBatch] = []
        for batch in batches:
            if parts:
                check_cancelled()
            parts.append(self._extractor(batch))
        return FeatureBatch.joined(parts).to(self._feed.device)

    def _halve(self, batch: int, cause: str) -> None:
        if batch == 1:
            raise MemoryError(
                "The GPU has too little free memory for one image. Free some, lower size=, or use "
                f'device="cpu". torch says: {cause}'
            ) from None
        self.batch = batch // 2
        self._staging.release()

    def _check(self, features: Tensor, indices: Array, value: float | None) -> None:
        sweep, width = self._feed.sweep, self._extractor.width
        place = "no transform" if value is None else f"{sweep.name} {value:g}{sweep.unit}"
        if features.shape[1] != width:
            raise ValueError(
                f"There are {features.shape[1]} features at {place}, but {width} for the "
                'untransformed images. Keep the image size, or use pool="mean".'
            )
        if (row := first_broken(features)) is not None:
            raise ValueError(
                f"The features of {self._feed.data.name(indices[row])} are NaN or infinite at "
                f"{place}. Check the model, preprocess and the transform on that image, or leave "
                "it out."
            )

    @cached_property
    def _identity(self) -> str:
        """Stands for all that lies between the stored images, or the inputs, and the features."""
        about = (self._tap.cache_key, self._feed.recipe, self._feed.frame, self._feed.device.type)
        return digest(versions(), self._extractor.identity, *about)

    def _images(self, indices: Array) -> str:
        if (key := indices.tobytes()) not in self._digests:
            self._digests[key] = digest(self._feed.pixels(indices))
        return self._digests[key]
