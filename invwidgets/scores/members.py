"""Which items each slice has, and on how many of them it must be tried."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from invwidgets.data.slicing import Slicing
from invwidgets.tasks.values import SCORE
from invwidgets.validation import Array

CLASS = "class"
OF_STRANGERS = "strangers by "  # starts the `by` of a slice that is judged by its strangers
# Before "within", that many slices are each tried on that many items, or on all that they have.
MOST_TRIED = 100
FEWEST_IMAGES = 20
# A slice that looks bad goes on to these numbers of items, beyond the sample if need be.
SLICE_LOOKS = FEWEST_IMAGES * 2 ** np.arange(4)
_MOST_EXTRAS = 4000


class Division(NamedTuple):
    """One way to divide items into slices. An item may be in several, or in none."""

    by: str
    names: Sequence[str]
    # For some positions in the data, pairs of (places among those, indices into `names`).
    members: Callable[[Array], tuple[Array, Array]]
    channel: Callable[[int], str] = lambda _: SCORE  # of each slice's scores

    @classmethod
    def of(cls, slicing: Slicing) -> "Division":
        """One slice for each item, judged by the item's score."""
        return cls(slicing.by, slicing.names, partial(_one_each, slicing.codes))


@dataclass(frozen=True, eq=False, kw_only=True)
class Members:
    """The e *entries* of k slices. Each slice has its own together, in a random order.

    They are its items in the sample, and then those beyond, so any first part of them is fair.
    """

    names: tuple[tuple[str, str], ...]  # (k,): each one's `by`, and its own name
    channels: tuple[str, ...]  # (k,)
    codes: Array  # (e,), rising
    rows: Array  # (e,); those from `covered` on stand for the `extras`
    covered: int  # how many of the sample's rows they are known for
    extras: Array  # positions in the data
    needed: Array | None  # (k,): how many items each must be tried on; None until all are known
    is_group: Array  # (k,): whether it is one whole group, whose items then count one by one

    @cached_property
    def sizes(self) -> Array:
        """How many entries each slice has, (k,)."""
        return np.bincount(self.codes, minlength=len(self.names))

    @cached_property
    def ranks(self) -> Array:
        """Each entry's place within its slice, (e,)."""
        return _ranks(self.codes)

    @property
    def needed_rows(self) -> Array:
        """The rows that the slices must be tried on."""
        assert self.needed is not None
        return self.rows[self.ranks < self.needed[self.codes]]

    def among_first(self, count: int) -> Array:
        """How many of the sample's first `count` items each slice has, (k,)."""
        return np.bincount(self.codes[self.rows < count], minlength=len(self.names))

    def runs(self) -> Iterator[tuple[str, slice]]:
        """Neighboring slices that share a channel, with that channel."""
        start = 0
        for channel, same in groupby(self.channels):
            yield channel, slice(start, start := start + len(list(same)))


def find_members(
    divisions: Iterable[Division],
    sample: Array,
    group_of: Array,
    spare: Array | None = None,
    can_add: Callable[[Array], Array] | None = None,
) -> Members:
    """The members of all slices among the items at the positions `sample` of the data.

    Args:
        spare: The data's other items, in a random order. None says that more of the sample may
            follow, so that no slice is complete.
        can_add: Which of some spare items may be scored. With None none is, and yet a slice needs
            as many as it could have.
    """
    indices = sample if spare is None else np.concatenate([sample, spare])
    names, channels, parts = list[tuple[str, str]](), list[str](), list[tuple[Array, ...]]()
    for each in divisions:
        places, codes = each.members(indices)
        present, codes, sizes = np.unique(codes, return_inverse=True, return_counts=True)
        order = np.lexsort((places, codes))
        groups = group_of[indices[places]]
        units = len(np.unique(np.column_stack([codes, groups]), axis=0)) if each.by != CLASS else -1
        is_group = np.full(len(present), units == len(present))
        # The largest slices of every division come first.
        precedence = np.argsort(np.argsort(-sizes, kind="stable"))
        parts.append((places[order], codes[order] + len(names), sizes, precedence, is_group))
        names += [(each.by, each.names[code]) for code in present.tolist()]
        channels += map(each.channel, present.tolist())
    places, codes, sizes, precedence, is_group = map(np.concatenate, zip(*parts, strict=True))
    is_tried = np.argsort(np.argsort(precedence, kind="stable")) < MOST_TRIED
    needed, ranks = is_tried * sizes.clip(max=FEWEST_IMAGES), _ranks(codes)

    is_kept = places < len(sample)
    if can_add is not None:
        wanted = np.flatnonzero(~is_kept & is_tried[codes] & (ranks < SLICE_LOOKS[-1]))
        wanted = wanted[np.argsort(ranks[wanted], kind="stable")][:_MOST_EXTRAS]
        is_kept[wanted] = can_add(indices[places[wanted]])
        lengths = leading(is_kept, codes, ranks, sizes)
        is_kept, needed = ranks < lengths[codes], np.minimum(needed, lengths)
    places, codes = places[is_kept], codes[is_kept]
    extras = np.unique(places[places >= len(sample)])
    return Members(
        names=tuple(names),
        channels=tuple(channels),
        codes=codes,
        rows=np.where(places < len(sample), places, len(sample) + np.searchsorted(extras, places)),
        covered=len(sample),
        extras=indices[extras],
        needed=None if spare is None else needed,
        is_group=is_group,
    )


def spare_items(sample: Array, count: int) -> Array:
    """The positions that a `sample` leaves of `count` items, in a random order."""
    order = np.random.default_rng([0, 3]).permutation(count)
    return order[~np.isin(order, sample)]


def leading(is_known: Array, codes: Array, ranks: Array, sizes: Array) -> Array:
    """How many entries of each slice come before its first unknown one."""
    lengths = sizes.copy()
    np.minimum.at(lengths, codes[~is_known], ranks[~is_known])
    return lengths


def _one_each(codes: Array, indices: Array) -> tuple[Array, Array]:
    return np.arange(len(indices)), codes[indices]


def _ranks(codes: Array) -> Array:
    return np.arange(len(codes)) - np.searchsorted(codes, codes)
