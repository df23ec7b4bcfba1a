"""Each slice's drop at each value, from as many of its items as a look allows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from invwidgets.scores.estimates import Estimate
from invwidgets.scores.members import SLICE_LOOKS, Members, leading
from invwidgets.scores.table import ScoreTable
from invwidgets.tasks.values import SCORE
from invwidgets.validation import Array

# The part of a slice's risk for its look at the whole sample. Its other looks share the rest.
_WHOLE_SAMPLE = 0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class Slices:
    """What is known of k slices at τ values."""

    names: tuple[tuple[str, str], ...]  # (k,): each one's `by`, and its own name
    drops: Estimate  # (τ, k), with each look's part of the `risk`
    scores: Array  # (τ, k): the mean score there
    has_more: Array  # (τ, k): whether more of its items can be scored
    untried: Array  # (τ,): how many slices lack items that "within" needs
    risk: float  # of either wrong label
    can_grow: bool = True  # False for an analysis, which scores only its own sample

    @classmethod
    def unknown(cls, names: tuple[tuple[str, str], ...], steps: int, risk: float) -> "Slices":
        """Before any item is scored."""
        shape = steps, len(names)
        return cls(
            names=names,
            drops=Estimate.unknown(*shape),
            scores=np.full(shape, np.nan),
            has_more=np.ones(shape, bool),
            untried=np.full(steps, len(names)),
            risk=risk,
        )

    def at_risk(self, risk: float) -> "Slices":
        """The same at another confidence."""
        scaled = self.drops.risk_low * risk / self.risk
        return replace(self, drops=self.drops.at_risk(scaled, scaled), risk=risk)


class SliceTest:
    """Estimates the slices of some `members`, and says which of their items to score next.

    A slice's *looks* are its numbers of items at the `sample_looks`, and `SLICE_LOOKS`. None of
    those depends on a score, so the work may follow the data.

    Args:
        part: Gives the table of one step, for some rows and one channel.

    Attributes:
        slices: As of the latest `renew`.
    """

    def __init__(
        self,
        members: Members,
        part: Callable[[int, Array, str], ScoreTable],
        sample_looks: Sequence[int],
        steps: int,
        risk: float,
    ) -> None:
        self.members, self._part = members, part
        is_complete, sizes = members.needed is not None, members.sizes
        own = [np.where(is_complete | (sizes >= at), sizes.clip(max=at), 0) for at in SLICE_LOOKS]
        shared = [
            members.among_first(min(at, members.covered)) * (is_complete or at <= members.covered)
            for at in sample_looks
        ]
        self._looks = np.array([*own, *shared])  # the whole sample's is the last
        self._counts = np.zeros((steps, len(sizes)), np.int64)  # at each one's latest look
        self.slices = Slices.unknown(members.names, steps, risk)

    def renew(self, steps: Iterable[int]) -> None:
        """Estimate all slices at some `steps`, each at the latest look that it has reached."""
        members, looks, slices = self.members, self._looks, self.slices
        parts, scores, all_counts = [], slices.scores.copy(), self._counts.copy()
        for step in steps:
            is_known = ~np.isnan(self._part(step, members.rows, SCORE).changes[0])
            reached = leading(is_known, members.codes, members.ranks, members.sizes)
            counts = all_counts[step] = np.where(looks <= reached, looks, 0).max(0)
            others = (1 - _WHOLE_SAMPLE) / (len(looks) - 1)
            risks = slices.risk * np.where(counts == looks[-1], _WHOLE_SAMPLE, others)
            for channel, run in members.runs():
                entries = np.arange(*np.searchsorted(members.codes, [run.start, run.stop]))
                entries = entries[members.ranks[entries] < counts[members.codes[entries]]]
                rows, codes = members.rows[entries], members.codes[entries]
                table, count = self._part(step, rows, channel), run.stop - run.start
                alone = table.groups.max(initial=0) + 1 + np.arange(len(rows))
                table = replace(
                    table, groups=np.where(members.is_group[codes], alone, table.groups)
                )
                drops = table.drops(0, codes - run.start, count).at_risk(risks[run], risks[run])
                parts.append(((step, run), drops))
                paired = np.where(np.isnan(table.compared[0]), np.nan, table.swept[0])
                scores[step, run] = table.means(paired, codes - run.start, count)
        needed = np.inf if members.needed is None else members.needed
        self.slices = replace(
            slices,
            drops=slices.drops.updated(parts),
            scores=scores,
            has_more=(all_counts < members.sizes) | (members.needed is None),
            untried=(all_counts < needed).sum(1),
        )
        self._counts = all_counts

    def rows_to_score(self, step: int, is_suspect: Array) -> Array:
        """What takes each slice to the items that it needs, and each suspect to twice as many."""
        members, counts = self.members, self._counts[step]
        assert members.needed is not None
        wanted = np.maximum(members.needed, is_suspect * 2 * counts)
        targets = np.where(self._looks >= wanted, self._looks, members.sizes).min(0)
        targets = np.where(counts < wanted, targets, 0)
        return np.unique(members.rows[members.ranks < targets[members.codes]])
