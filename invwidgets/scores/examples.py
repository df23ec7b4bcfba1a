"""Has the task picture some images: the first few, or those that lose the most."""

import numpy as np

from invwidgets.modalities.previews import data_url
from invwidgets.scores.findings import Example, PreviewFindings, Thumbnail
from invwidgets.scores.table import ScoreTable
from invwidgets.tasks.base import ExamplePicture, Scorer
from invwidgets.tasks.items import ScoredItems, SweepStep
from invwidgets.transforms.axis import Axis
from invwidgets.transforms.sweep import Sweep, axis_of
from invwidgets.validation import Array
from invwidgets.wording import percent

_EXAMPLES, _MAPPED = 6, 12
_BOTH = "baseline\nmodel"  # The title of a row whose captions have a line for each.


def worst_examples(
    scorer: Scorer,
    sweep: Sweep,
    table: ScoreTable,
    rows: Array,
    center: float,
    baseline: Scorer | None = None,
) -> tuple[Example, ...]:
    """Those of the `table`'s `rows` that lose the most, each as near to `center` as it does so.

    Args:
        baseline: The scorer of the table's baseline, if that is a model.
    """
    axis, losses = axis_of(sweep), np.nan_to_num(table.changes).clip(0)
    most = losses.max(0)
    mildness = np.where(losses == most, _distances(axis, center)[:, None], np.inf)
    places = np.lexsort((mildness.min(0), -losses.sum(0), -most))[:_EXAMPLES]
    examples = []
    for place in places[most[places] > 0].tolist():
        row, step = int(rows[place]), int(mildness[:, place].argmin())
        part = table.part(np.array([place]))
        examples.append(example_of(scorer, sweep, part, row, step, baseline))
    return tuple(examples)


def example_of(
    scorer: Scorer,
    sweep: Sweep,
    table: ScoreTable,
    row: int,
    step: int,
    baseline: Scorer | None = None,
) -> Example:
    """The item at one `row` and `step`, whose scores are the only ones in the `table`."""
    at = SweepStep(sweep, step) if axis_of(sweep).changing[step] else None
    scores = np.array([table.reference[0], table.swept[step, 0]])
    shown = dict(zip(scorer.example_rows, scorer.example(row, at, scores), strict=True))
    if table.baseline is not None:
        old = _answer_of_baseline(baseline, scorer, row, at, table.baseline[step, 0])
        new = shown["transformed"]
        both = new._replace(caption=f"{old.caption}\n{new.caption}", wrong=False)
        shown = {"baseline": old, "model": new} if scorer.draws_answers else {_BOTH: both}
    return Example(scorer.items.name(row), step, thumbnails_of(shown))


def _answer_of_baseline(
    baseline: Scorer | None, scorer: Scorer, row: int, at: SweepStep | None, score: float
) -> ExamplePicture:
    """A saved audit has only scores. One of 1 still tells the answer, since that is the target."""
    if baseline is None:
        target = scorer.preview(row)[0] if score == 1 and scorer.answer_names else ""
        return ExamplePicture(scorer.items.picture(row, at), target or percent(score))
    shown = baseline.example(row, at, np.array([score, score]))
    return shown[baseline.example_rows.index("transformed")]._replace(wrong=False)


def preview_of(items: ScoredItems, scorer: Scorer | None) -> PreviewFindings:
    """The first of some `items`, with their answers if a `scorer` has scored them."""
    examples = []
    for row in range(min(_EXAMPLES, len(items))):
        target, shown = (
            scorer.preview(row)
            if scorer
            else ("", {"input": ExamplePicture(items.picture(row, None), "")})
        )
        examples.append(Example(target or items.name(row), 0, thumbnails_of(shown)))
    pairs = [f"{label} → {output}" for label, output in (scorer.mapping if scorer else ())]
    more = f", and {len(pairs) - _MAPPED:,} more" * (len(pairs) > _MAPPED)
    mapping = f"Targets and outputs: {', '.join(pairs[:_MAPPED])}{more}." * bool(pairs)
    return PreviewFindings(tuple(examples), mapping)


def thumbnails_of(shown: dict[str, ExamplePicture]) -> tuple[Thumbnail, ...]:
    """Some pictures by their titles, as they are stored."""
    return tuple(
        Thumbnail(title, data_url(each.content), each.caption, each.wrong, each.legend)
        for title, each in shown.items()
    )


def _distances(axis: Axis, center: float) -> Array:
    """How far each value is from the `center`; in a grid, from each factor's identity."""
    if not axis.factors:
        return np.abs(axis.values - center)
    shares = [
        np.abs(each.values - (each.identity or 0))
        / np.ptp(each.values)
        * (each.identity is not None)
        for each in axis.factors
    ]
    return np.sum(np.meshgrid(*shares, indexing="ij"), 0).ravel()
