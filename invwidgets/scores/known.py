"""Scores that are all there already, for the same test as those that a task computes."""

from collections.abc import Mapping, Sequence

import numpy as np

from invwidgets.scores.members import Members
from invwidgets.scores.table import ScoreTable
from invwidgets.tasks.values import SCORE
from invwidgets.validation import Array


class KnownScores:
    """The `Scores` of a complete `table`, and of the slices that have those `members`."""

    def __init__(self, table: ScoreTable, members: Members | None = None) -> None:
        self._table, self.members = table, members

    def __len__(self) -> int:
        return len(self._table)

    def part(self, step: int | None, rows: Array, channel: str = SCORE) -> ScoreTable:
        """The table of some `rows` at one `step`."""
        return self._table.part(rows, np.s_[step or 0 : (step or 0) + 1])

    def fill(self, steps: Sequence[int], count: int) -> None:
        """There is nothing to score."""

    def find_all_members(self) -> None:
        """They are all known."""

    def fill_rows(self, rows_at: Mapping[int, Array]) -> None:
        """There is nothing to score."""

    def obstacle(self) -> str | None:
        """None, since that is the owner's to say."""
        return None
