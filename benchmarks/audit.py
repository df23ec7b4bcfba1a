"""The audit of the built-in CNN in a warm kernel, against a check of each sweep in full."""

from functools import partial
from time import perf_counter

import invwidgets as iw
from benchmarks.timing import seconds

MODEL = "no-augmentation"


def built_in() -> None:
    """Until the widget has a settled row and is done, and `audit` against a loop of checks."""
    iw.explore_audit("untrained", samples=40, cache=False, background=False).close()
    started = perf_counter()
    widget, settled = iw.explore_audit(MODEL, cache=False), list[float]()
    grid = widget._bench.audit._grid  # type: ignore[union-attr]

    def note_a_settled_row(_: object) -> None:
        rows = (row for card in grid.cards for row in card.get("rows", ()))
        if any(row["badge"]["text"] in ("within", "outside") for row in rows):
            settled.append(perf_counter() - started)

    grid.observe(note_a_settled_row, "cards")
    widget.wait()
    live = perf_counter() - started
    widget.close()
    ours = seconds(partial(iw.audit, MODEL, cache=False, progress=False))
    full = partial(iw.check, MODEL, None, stop_early=False, cache=False, progress=False)
    theirs = seconds(lambda: [full(sweep) for sweep in iw.camera()])
    print(
        f"The built-in audit: {ours:.2g} s, {theirs / ours:.1f}× as fast as a full check of each "
        f"sweep. Its widget has a settled row after {settled[0]:.2g} s, and ends at {live:.2g} s",
        flush=True,
    )
