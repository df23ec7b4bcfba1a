"""What the explorer and the viewer share: boards under controls."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from typing import Any

import ipywidgets as ipw

from invwidgets.validation import one_of
from invwidgets.views.analysis import VIEWS, ViewOptions
from invwidgets.views.cards import Card, Picture
from invwidgets.widgets.base import BaseWidget
from invwidgets.widgets.card_grid import CardGrid
from invwidgets.widgets.explorer.viewing import Viewing


class Panel(BaseWidget, Viewing):
    """A subclass puts its controls above `_board(VIEWS)`."""

    def __init__(self) -> None:
        self._boards: list[CardGrid] = []
        self._published: tuple[list[Card] | None, str, str] | None = None
        self._link = uuid.uuid4().hex
        super().__init__()

    def view(self, name: str) -> ipw.DOMWidget:
        """One view as a widget of its own, which follows this one.

        `name` is "matrix", "layers", "cka", "classes", "images", "fragile", "behavior",
        "associativity", "transfer", "check" or "verdict".
        """
        return self._board([one_of("view", name, VIEWS)])

    def close(self) -> None:
        """Remove the widget."""
        self._others += self._boards
        self._boards = []
        super().close()

    def _choose(self, name: str, value: Any) -> None:
        """Take a value from the browser, where an exception would go unseen."""
        raise NotImplementedError

    def _board(self, views: Sequence[str]) -> CardGrid:
        board = CardGrid(on_choice=self._choose, names=views, link=self._link)
        self._boards.append(board)
        if self._published:
            board.show(*self._published)
        return board

    def _publish(
        self,
        cards: list[Card] | None,
        state: str,
        message: str,
        preview: list[Picture] | None,
    ) -> None:
        self._published = cards, state, message
        for board in self._boards:
            with board.hold_sync():
                board.show(cards, state, message)
                if preview is not None:
                    board.show_preview(preview)

    def _viewpoint(self) -> ViewOptions:
        return ViewOptions(
            self._divergences[self.divergence],
            self.sparsity,
            self.class_name,
            self.cell,
            self._window,
            bool(self.fixed_scale),
            self.max_drop,
        )
