"""Which images an analysis takes, in what order, and which of them it holds out.

Order and split depend on the labels, the groups and the seed alone. So a smaller sample is always
the start of a larger one, and each start is stratified by class.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from invwidgets.data.dataset import Dataset
from invwidgets.data.labels import Labels, check_two_classes, encode
from invwidgets.validation import Array, whole

MIN_IMAGES, FIRST_LOOK = 10, 32

_GOLDEN = (5**0.5 - 1) / 2
# Class sizes that are off by this much bias a mean by at most half of the standard error that
# stratifying saves, so the intervals still hold.
_NEGLIGIBLE_CHI_SQUARE = 0.25


@dataclass(frozen=True, eq=False)
class Sample:
    """The images of one analysis. Every array has shape (n,), in the order of analysis."""

    indices: Array  # positions in the user's data
    codes: Array  # classes
    groups: Array  # images with the same number are not independent
    held_out: Array  # True: scored, never fitted on
    second_half: Array  # another split, into halves, for the sampling variability
    class_sizes: Array  # (classes,): how many images of each there were to choose from

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def available(self) -> int:
        """How many images there were to choose from."""
        return int(self.class_sizes.sum())

    @property
    def weights(self) -> Array | None:
        """What makes each class count as in the data, (n,); None if it does so as it is."""
        if len(self.class_sizes) == 1:
            return None
        taken = np.bincount(self.codes, minlength=len(self.class_sizes))
        fair = self.class_sizes * len(self) / self.available
        if np.sum((taken - fair) ** 2 / fair.clip(1e-9)) <= _NEGLIGIBLE_CHI_SQUARE:
            return None
        return fair[self.codes] / taken[self.codes]

    @property
    def group_of(self) -> Array:
        """The groups by position in the data; 0 for an image that is not in the sample."""
        groups = np.zeros(self.available, np.int64)
        groups[self.indices] = self.groups
        return groups

    def part(self, rows: slice | Array) -> "Sample":
        """The sample of the images at `rows` of this one."""
        arrays = (self.indices, self.codes, self.groups, self.held_out, self.second_half)
        indices, codes, groups, held_out, second_half = (array[rows] for array in arrays)
        return Sample(indices, codes, groups, held_out, second_half, self.class_sizes)


def arrange(labels: Labels | None, count: int, groups: Any, holdout: float, seed: int) -> Sample:
    """Put all `count` images in order, and split them. Without `labels` they form one class."""
    unordered_codes = labels.codes if labels else np.zeros(count, np.int64)
    rank, sizes = _ranks(unordered_codes, np.random.default_rng(seed).permutation(count))
    position = np.where(rank == 0, 0, (rank + 0.5) / sizes)
    indices = np.lexsort((unordered_codes, position))
    codes = unordered_codes[indices]

    units = (np.arange(count) if groups is None else encode("groups", groups, count)[1])[indices]
    # A group counts under the class of its first image, and goes to one side whole.
    firsts = np.unique(units, return_index=True)[1]
    unit_codes = codes[firsts]
    unit_rank, _ = _ranks(unit_codes, np.argsort(firsts))
    # Classes start at different phases, so that small ones do not all round the same way. No
    # phase holds out a class's first image, so every class is fitted on.
    phase = (unit_codes + 1) * _GOLDEN % 1 * (1 - holdout)
    held_out = np.floor((unit_rank + 1) * holdout + phase) > np.floor(unit_rank * holdout + phase)
    second_half = (unit_rank + unit_codes) % 2 == 1
    return Sample(indices, codes, units, held_out[units], second_half[units], np.bincount(codes))


def order_of(data: Dataset, seed: int, holdout: float = 0) -> Sample:
    """Order and split all of `data`."""
    return arrange(data.labels, len(data), data.groups, holdout, seed)


def shuffled(ordered: Sample, count: int, seed: int) -> Array:
    """The positions of all images in a random order, of which a check takes the first `count`.

    Those are the first of `ordered`, as in an analysis, unless those misstate the classes' shares.
    """
    indices, sizes = ordered.indices.copy(), ordered.class_sizes
    is_fair = count >= max(MIN_IMAGES, 2 * len(sizes)) and sizes.min() * count >= len(ordered)
    is_fair = is_fair and ordered.part(slice(count)).weights is None
    np.random.default_rng([seed, 1]).shuffle(indices[: count if is_fair else None])
    return indices


def look_sizes() -> Iterator[int]:
    """The numbers of images at which a check may stop: 32, 48, 64, 96, 128 and so on."""
    size = FIRST_LOOK
    while True:
        yield from (size, size * 3 // 2)
        size *= 2


def first_of_groups(groups: Array, digests: Sequence[bytes]) -> Array:
    """For each of n images, the position of the first that it is tied to, by `groups` or copies.

    Images are copies if their `digests` are equal.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    def firsts(values: Any) -> Array:
        _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
        return first[inverse]

    count = len(groups)
    ends = np.tile(np.arange(count), 2), np.concatenate([firsts(groups), firsts(digests)])
    ties = coo_array((np.ones(2 * count), ends), (count, count))
    return firsts(connected_components(ties, directed=False)[1])


def effective_count(groups: Array, weights: Array | None = None) -> float:
    """How many independent images those in these `groups` are sure to be worth.

    A group counts as one, since no sample can rule out that whole groups fail now and then.
    """
    sizes = np.bincount(groups, weights)
    return float(sizes.sum() ** 2 / (sizes @ sizes))


def with_copies_joined(sample: Sample, digests: Sequence[bytes]) -> Sample:
    """`sample`, where each copy of an image has that image's group and its side of each split."""
    if len(set(digests)) == len(digests):
        return sample
    first = first_of_groups(sample.groups, digests)
    joined = replace(sample, groups=sample.groups[first])
    if sample.held_out.any() and not sample.held_out[first].any():
        return joined  # So few are distinct that no interval will decide anything.
    return replace(joined, held_out=sample.held_out[first], second_half=sample.second_half[first])


def default_count(data: Dataset, pixels: int) -> int:
    """How many images to take when the user does not say: fewer if each has many `pixels`."""
    count = 2000 if pixels <= 96 * 96 else 500
    return min(len(data), max(count, 10 * fewest_images(data.labels)))


def fewest_images(labels: Labels | None) -> int:
    """The size of the smallest sample with these classes that can be analyzed."""
    return max(MIN_IMAGES, 2 * len(labels.classes) if labels else 0)


def take(ordered: Sample, labels: Labels | None, count: int, holdout: float) -> Sample:
    """The first `count` images of `ordered`. Too few or too many are refused."""
    if labels:
        check_two_classes(labels)
    if whole("samples", count, 0) > len(ordered):
        raise ValueError(
            f"samples={count}, but there are only {len(ordered)} images. Lower samples."
        )
    if count < fewest_images(labels):
        classes = f" for {len(labels.classes)} classes" if labels else ""
        raise ValueError(
            f"Too few images: {count}. Give at least {fewest_images(labels)} samples{classes}; "
            "some hundreds make the numbers reliable."
        )
    sample = ordered.part(slice(count))
    if holdout > 0 and not sample.held_out.any():
        raise ValueError(
            f"Too few images to hold out {holdout:.0%}: there are {count}, in "
            f"{len(np.unique(sample.groups))} groups. Give more images or groups, or raise holdout."
        )
    return sample


def _ranks(codes: Array, order: Array) -> tuple[Array, Array]:
    """Each item's rank within its class when taken in `order`, and the size of its class."""
    by_class = order[np.argsort(codes[order], kind="stable")]
    sizes = np.bincount(codes)
    rank = np.empty(len(codes), np.int64)
    rank[by_class] = np.arange(len(codes)) - (np.cumsum(sizes) - sizes)[codes[by_class]]
    return rank, sizes[codes]
