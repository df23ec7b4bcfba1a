"""What the explorer and the viewer share: boards under controls."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import ipywidgets as ipw

from invwidgets.validation import one_of
from invwidgets.views.assets import VIEWS
from invwidgets.widgets.base import BaseWidget
from invwidgets.widgets.board import Board
from invwidgets.widgets.explorer.viewing import Viewing

if TYPE_CHECKING:
    from invwidgets.views.analysis import ViewOptions

_TRAITS_OF_CHOICES = {"row": "sparsity", "window": "_window", "class": "class_name"}


class Panel(BaseWidget, Viewing):
    """A subclass puts its controls above `_board(VIEWS)`."""

    def __init__(self) -> None:
        self._boards: list[Board] = []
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

    def _board(self, views: Sequence[str]) -> Board:
        def on_choice(name: str, value: Any) -> None:
            self._choose(
                _TRAITS_OF_CHOICES.get(name, name),
                tuple(value) if isinstance(value, list) else value,
            )

        board = Board(views, self._link, on_choice)
        self._boards.append(board)
        board.snapshot, board.status = self._boards[0].snapshot, self._boards[0].status
        return board

    def _publish(self, **traits: Any) -> None:
        """Set the boards' `status`, and their `snapshot` and `preview` unless those are None."""
        for board in self._boards:
            with board.hold_sync():
                for name, value in traits.items():
                    if value is not None and (name != "preview" or board is self._boards[0]):
                        setattr(board, name, value)

    def _viewpoint(self) -> ViewOptions:
        from invwidgets.views.analysis import ViewOptions

        return ViewOptions(
            self._divergences[self.divergence],
            self.sparsity,
            self.class_name,
            self.cell,
            self._window,
            bool(self.fixed_scale),
            self.max_drop,
        )
