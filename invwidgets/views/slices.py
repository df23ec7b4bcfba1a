"""The cards of where a loss falls: on which slices, and on which kinds of mistake."""

from typing import Any

from invwidgets.scores.evidence import Evidence
from invwidgets.scores.members import FEWEST_IMAGES
from invwidgets.scores.slice_report import LISTED, SliceRow, slice_rows
from invwidgets.views.cards import TableCard
from invwidgets.wording import points

_SIGNS = {"outside": "✕ ", "within": "✓ "}
HELP = (
    "A slice is a class, or a part of the images that by= names. Each is shown at the value at "
    "which it loses the most. It is outside (✕) if it is shown to lose more than the limit for a "
    f"slice, within (✓) if it is shown to lose less, and else may be in doubt (?). "
    f"Fewer than {FEWEST_IMAGES} images are mostly "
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
    count = "Worst first" if len(rows) == total else f"The worst {len(rows)} of {total:,}"
    return TableCard(
        **common,
        subtitle=f"{count}; each may lose {100 * limit:g} points" if limit < 1 else count,
        help=HELP,
        header=["slice", "lost", "score (%)", "at", "images"],
        rows=[_cells(row, evidence) for row in rows],
        tooltips=[f"{row.title}: {row.status}" for row in rows],
    )


def _cells(row: SliceRow, evidence: Evidence) -> list[str]:
    limits, sign = evidence.limits, "? " if row.is_doubted else _SIGNS.get(row.label, "")
    scores = (points(each, 0, 1, whole_from=0) for each in (row.before, row.score))
    lost, value = points(row.drop, limits.slice_limit), limits.axis.value_labels[row.step]
    return [row.title, sign + lost, " → ".join(scores), value, f"{row.images:,}"]


def causes_card(evidence: Evidence | None, step: int, **common: Any) -> TableCard:
    """What each kind of a detector's mistakes loses at one `step`."""
    causes = evidence.causes if evidence else {}
    losses = {name: float(each[step]) for name, each in causes.items()}
    names = sorted(losses, key=losses.__getitem__, reverse=True)
    return TableCard(
        **common,
        subtitle=f"At {evidence.limits.axis.value_labels[step]}" if evidence else "",
        help="These add up to the points of F1 that are lost. A box with the wrong class lies on "
        "an object. One that drifts has the right class, and overlaps its object too little. A "
        "kind of mistake that becomes rarer has a negative number.",
        header=["mistake", "lost"],
        rows=[[name, points(losses[name])] for name in names],
        bars=[max(0, losses[name]) for name in names],
    )
