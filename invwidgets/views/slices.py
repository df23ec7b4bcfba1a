"""The card of the slices that fare worst."""

from typing import Any

from invwidgets.scores.evidence import Evidence
from invwidgets.scores.members import FEWEST_IMAGES
from invwidgets.scores.slice_report import LISTED, slice_cells, slice_rows
from invwidgets.views.cards import TableCard

HELP = (
    "A slice is a class, or a part of the images that by= names. Each is shown at the value at "
    "which it loses the most. It is outside if it is shown to lose more than the limit for a "
    f"slice, and within if it is shown to lose less. Fewer than {FEWEST_IMAGES} images are mostly "
    "too few to tell."
)


def slices_card(evidence: Evidence, **common: Any) -> TableCard:
    """A row for each of the worst slices. The evidence must have some."""
    assert evidence.slices is not None
    rows, total, limit = (
        slice_rows(evidence, LISTED),
        len(evidence.slices.names),
        evidence.limits.slice_limit,
    )
    header, *cells = slice_cells(evidence, rows)
    count = "Worst first" if len(rows) == total else f"The worst {len(rows)} of {total:,}"
    return TableCard(
        **common,
        subtitle=f"{count}; each may lose {100 * limit:g} points" if limit < 1 else count,
        help=HELP,
        header=[title.lower() for title in header],
        rows=cells,
        tooltips=[row.title for row in rows],
    )
