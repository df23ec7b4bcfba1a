"""The explorer widget."""

from __future__ import annotations

import sys
import threading
import uuid
from typing import TYPE_CHECKING, Any

import ipywidgets as ipw
from IPython.display import display

from invwidgets.checks import one_of
from invwidgets.measures.names import Divergence
from invwidgets.widgets import host
from invwidgets.widgets.board import VIEWS, Board
from invwidgets.widgets.controls import Controls
from invwidgets.widgets.state import State
from invwidgets.widgets.still import Still
from invwidgets.widgets.workspace import Request, Workspace

if TYPE_CHECKING:
    from invwidgets.result import Result
    from invwidgets.widgets.session import Session
    from invwidgets.widgets.snapshot import Viewpoint

_CHOICES_OF_VIEWS = {"cell": "cell", "row": "sparsity", "window": "_window"}


class Explorer(ipw.VBox, State):
    """Controls and linked views. Make one with `explore`.

    Its traits can be set, observed and linked: `model`, `pinned`, `layer`, `transform`, `range`,
    `steps`, `samples`, `l1_ratio`, `divergence`, `sparsity`, `class_name`, `cell`, `fixed_scale`.
    """

    def __init__(
        self,
        workspace: Workspace,
        divergence: Divergence,
        samples: int | None,
        background: bool | None,
    ) -> None:
        self._session: Session | None = None
        self._boards: list[Board] = []
        self._closed = False
        self._lock = threading.RLock()
        super().__init__()
        try:
            self._begin(workspace, divergence, samples)
        except Exception:
            self.close()
            raise
        self._background = host.shows_background_work() if background is None else background
        self._link, self._still = uuid.uuid4().hex, Still()
        self._controls = Controls(workspace, self._choose, self.cancel, self.refresh)
        self._controls.show(self, self._divergences)
        self.add_class("iw-explorer")
        self.children = [self._controls.box, self._board(VIEWS)]
        self._on_consistent = self._update
        if self._background and host.kernel() and "invwidgets.widgets.session" not in sys.modules:
            # The first import takes seconds. On a thread, it could collide with the user's own.
            host.after_cell(self._update)
        else:
            self._update()

    def wait(self, timeout: float | None = None) -> Result:
        """Return the finished result of the chosen model, or raise what stopped it.

        After `cancel` that is `concurrent.futures.CancelledError`, and after `timeout` seconds
        `TimeoutError`. An interrupt cancels the work.
        """
        if self._session is None:
            self._update()
        if self._session is None:
            raise ValueError("This explorer is closed. Open another with explore().")
        return self._session.wait(timeout)

    def cancel(self) -> None:
        """Stop the work. What is done stays on show."""
        if self._session is None:
            self._update()
        if self._session:
            self._session.cancel()

    def refresh(self) -> None:
        """Resume after `cancel` or an error; after a finished run, compute everything anew."""
        self._update(again=True)

    def view(self, name: str) -> ipw.DOMWidget:
        """One view as a widget of its own, which follows this explorer.

        `name` is "matrix", "layers", "cka", "images", "behavior", "transfer", "associativity" or
        "verdict".
        """
        return self._board([one_of("view", name, VIEWS)])

    def close(self) -> None:
        """Stop the work, remove the widget, and free its models, images and caches."""
        session, self._session, self._closed = self._session, None, True
        if session:
            session.close()
        parts = [*self.children, *self._boards, self.layout] if self.comm else []
        super().close()
        while parts:
            part = parts.pop()
            inner = [getattr(part, name, None) for name in ("layout", "style")]
            parts += [*getattr(part, "children", ()), *filter(None, inner)]
            part.close()
        self.children, self._boards = [], []
        for name in ("_workspace", "_controls"):
            self.__dict__.pop(name, None)

    def __repr__(self) -> str:
        return f"<invwidgets explorer: {self.model} under {self.transform}>"

    def _ipython_display_(self) -> None:
        if self._closed:
            print("This explorer is closed.")
            return
        display(self._repr_mimebundle_(), raw=True)
        if host.kernel():
            self._still.display()
            if self._session:
                self._session.displayed()

    def _board(self, views: Any) -> Board:
        board = Board(views, self._link, lambda name, to: self._choose(_CHOICES_OF_VIEWS[name], to))
        self._boards.append(board)
        board.snapshot, board.status = self._boards[0].snapshot, self._boards[0].status
        return board

    def _publish(self, snapshot: dict[str, Any] | None, status: dict[str, Any]) -> None:
        for board in self._boards:
            with board.hold_sync():
                board.status = status
                if snapshot is not None:
                    board.snapshot = snapshot

    def _choose(self, name: str, value: Any) -> None:
        """Take a value from the browser, where an exception would go unseen."""
        try:
            setattr(self, name, tuple(value) if isinstance(value, list) else value)
        except (TypeError, ValueError) as error:
            if self._session:
                self._session.complain(str(error))
        else:
            self._update()

    def _update(self, again: bool = False) -> None:
        from invwidgets.widgets.session import Session

        with self._lock:
            if self._closed:
                return
            session = self._session = self._session or Session(
                self._workspace, self._controls, self._still, self._publish, self._background
            )
        session.update(self._choices, again)

    def _choices(self) -> tuple[list[Request], Viewpoint]:
        from invwidgets.widgets.snapshot import Viewpoint

        self._controls.show(self, self._divergences)
        names = self._workspace.data.labels.names
        return self._requests(), Viewpoint(
            self._divergences[self.divergence],
            self.sparsity,
            None if self.class_name is None else names.index(self.class_name),
            self.cell,
            self._window,
            bool(self.fixed_scale),
        )
