"""The images of one check: their random order, and the model's outputs for spans of them."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from torch import Tensor
from torch.utils import _pytree as pytree

from invwidgets.checks.sequential import look_sizes
from invwidgets.data.dataset import BrokenImageError, ImageSet
from invwidgets.data.sampling import fewest_images, order_of
from invwidgets.features.reader import FeatureReader
from invwidgets.models.extractor import FeatureBatch
from invwidgets.models.outputs import all_tensors
from invwidgets.runtime.limits import release_memory
from invwidgets.runtime.lru import LRUCache
from invwidgets.runtime.progress import CancelCheck, never_cancelled
from invwidgets.transforms.sweep import Sweep, axis_of
from invwidgets.validation import Array

T = TypeVar("T")

# Of decoded images, and of untransformed outputs and masks. What is dropped is computed again.
DECODED_BYTES, _KEPT_BYTES = 48 * 2**20, 48 * 2**20
_PICTURE_SIDE = 128
_IMAGES_BETWEEN_RELEASES = 256


class SweepStep(NamedTuple):
    """One value of one sweep. Where None may stand in its place, that is the reference."""

    sweep: Sweep
    step: int

    @property
    def value(self) -> float:
        """The sweep's value at this step."""
        return self.sweep.values[self.step].item()


def in_words(at: SweepStep | None) -> str:
    """A step for a message, such as "at 15°"."""
    return "untransformed" if at is None else f"at {axis_of(at.sweep).value_labels[at.step]}"


def shuffled(data: ImageSet, groups: Any, count: int, seed: int) -> tuple[Array, Array]:
    """The order of all images, of which the first `count` are checked; and each image's group.

    Those are the ones that `analyze` takes. It needs two of each class, though, and with fewer its
    order would favor the first classes.
    """
    ordered, random = order_of(data, groups, 0, seed), np.random.default_rng([seed, 1])
    indices, group_of = ordered.indices.copy(), ordered.groups[np.argsort(ordered.indices)]
    random.shuffle(indices[: count if count >= fewest_images(data.labels) else None])
    return indices, group_of


class CheckedImages:
    """The first `count` readable images of `order`. A *span* is a slice of them.

    They are decoded only when they are needed. An unreadable one then makes way for a later one.

    Attributes:
        reference_sweep: The sweep whose identity gives the reference images.
        group_of: The group of each image of the data.
        notes: Name the images that were skipped.
        before_read: Called before the model may run, and may raise to cancel.
        stops_at_looks: If False, the spans are the chunks in which an analysis caches features.
    """

    stops_at_looks = True

    def __init__(
        self,
        reader: FeatureReader,
        reference_sweep: Sweep,
        order: Array,
        count: int,
        group_of: Array,
        before_read: CancelCheck = never_cancelled,
    ) -> None:
        self.reader, self.reference_sweep, self.group_of = reader, reference_sweep, group_of
        self.data, self.notes, self.before_read = reader.inputs.data, list[str](), before_read
        self.take(order, count)

    def __len__(self) -> int:
        return min(self._count, len(self._order))

    @property
    def indices(self) -> Array:
        """The images' positions in the user's data, (n,)."""
        return self._order[: self._count]

    def take(self, order: Array, count: int) -> None:
        """Start over, with the first `count` readable images of another `order`."""
        self._order, self._count, self._readable = order, count, 0
        self._kept: LRUCache[Any] = LRUCache(_KEPT_BYTES)

    def spans(self, stop: int | None = None, start: int = 0) -> Iterator[slice]:
        """The spans from `start` to `stop`, each decoded as it comes. No span crosses a look."""
        sizes = look_sizes()
        boundary = 0 if self.stops_at_looks else len(self)
        while start < min(len(self), len(self) if stop is None else stop):
            while boundary <= start:
                boundary = next(sizes)
            end = min(start + self.reader.chunk_size, boundary, len(self))
            self._decode(end)
            if start < (end := min(end, len(self))):
                yield slice(start, end)
            start = end

    def sweep_and_value(self, at: SweepStep | None) -> tuple[Sweep, float | None]:
        """What to apply to the images for a step, or for the reference."""
        return (at.sweep, at.value) if at else (self.reference_sweep, self.reference_sweep.identity)

    def read(self, span: slice, at: SweepStep | None) -> FeatureBatch:
        """What the model gives for a span at one step."""
        return self.reader.read(self.indices[span], *self.sweep_and_value(at), self.before_read)

    def output(self, span: slice, at: SweepStep | None) -> Any:
        """What the model returns for a span at one step, in any form, on the CPU."""
        self.before_read()
        output = self.reader.output(self.indices[span], *self.sweep_and_value(at))
        return pytree.tree_map_only(Tensor, lambda each: each.detach().cpu().contiguous(), output)

    def kept(self, name: Hashable, span: slice, compute: Callable[[], T]) -> T:
        """What `compute` gives for a span, which is kept under `name` while there is room."""
        key = name, span.start, span.stop
        if (value := self._kept.get(key)) is None:
            value = compute()
            self._kept.put(key, value, 1000 + sum(each.nbytes for each in all_tensors(value)))
        return value

    def picture(self, row: int, at: SweepStep | None) -> Array:
        """One image as the model sees it at one step, uint8 (1 or 3, height, width)."""
        sweep, value = self.sweep_and_value(at)
        return self.reader.inputs.pictures(self.indices[[row]], sweep, value, _PICTURE_SIDE)[0]

    def name(self, row: int) -> str:
        """The file name of one image, or else its number in the user's data."""
        return self.data.name(int(self.indices[row]))

    def _decode(self, count: int) -> None:
        done = self._readable
        if count <= done:
            return
        if count // _IMAGES_BETWEEN_RELEASES > done // _IMAGES_BETWEEN_RELEASES:
            release_memory()  # Small arrays that are kept would pin the large gaps between them.
        rest = self._order[done:]
        try:
            positions, notes = self.reader.inputs.readable(rest, count - done)
        except BrokenImageError as error:
            if not self.reader.options.skip_broken:
                raise
            positions, notes = np.arange(0), (str(error),)  # All that are left are broken.
        if notes:
            later = rest[positions[-1] + 1 :] if len(positions) == count - done else rest[:0]
            self._order = np.concatenate([self._order[:done], rest[positions], later])
            self.notes += notes
        self._readable = done + len(positions)
