"""The picture of a survey: each model's score and worst loss, in the survey's order."""

import re
from collections.abc import Sequence

import numpy as np

from invwidgets.surveys.records import Record, WorstDrop
from invwidgets.validation import one_of
from invwidgets.views.cards import Card, CurvesCard, MatrixCard, Steps
from invwidgets.views.scales import loss_scale, round_range, tick_indices

_MOST_DOTS = 60


def survey_cards(records: Sequence[Record], along: str | None, max_drop: float) -> list[Card]:
    """The cards of `records`, sorted by the metadata column `along` if there is one."""
    if all(record.error for record in records):
        raise ValueError("Every model of this survey failed, so there is nothing to draw.")
    records, steps = _in_order(records, along)
    scores = np.array([record.score for record in records], float)[:, None]
    losses, limit = 100 * np.array(list(map(_worst_loss, records))), 100 * max_drop
    # After an early stop, some values are unseen, and the worst loss may be anything up to 100.
    highest = np.nanmax(losses[losses < 100], initial=max(2 * limit, 1))
    is_dotted = len(records) <= _MOST_DOTS
    cards: list[Card] = [
        CurvesCard(
            name="score",
            title="Untransformed score",
            help="Each model's score on the images as they are.",
            curves=[scores],
            names=["untransformed"],
            steps=steps,
            label="score (%)",
            dotted=is_dotted,
        ),
        CurvesCard(
            name="loss",
            title="Worst loss",
            help="The most that each model loses at any value, with its interval if known.",
            curves=[losses, np.full((len(records), 1), limit)],
            names=["worst loss, with its interval", f"your limit, {limit:g}"],
            steps=steps,
            label="points lost",
            range=round_range(np.nanmin(losses[:, 0], initial=0), highest),
            percent=False,
            dotted=is_dotted,
        ),
    ]
    transforms = list(dict.fromkeys(name for record in records for name in record.drops))
    if any(record.is_audit for record in records) and transforms:
        cards.append(_transforms_card(records, transforms[::-1], steps))
    return cards


def _transforms_card(records: Sequence[Record], transforms: list[str], steps: Steps) -> Card:
    drops = [[record.drops.get(name) for record in records] for name in transforms]
    losses = 100 * np.array([[each.drop if each else np.nan for each in row] for row in drops])
    return MatrixCard(
        name="transforms",
        title="Points lost under each transform",
        help="Each audit stops early, so a large loss is known only roughly.",
        values=losses,
        rows=Steps.named("", transforms),
        columns=steps,
        quantity="points lost",
        scale=loss_scale(losses),
        layout="profile",
        digits=0,
        span=1.3,
    )


def _worst_loss(record: Record) -> tuple[float, float, float]:
    """A model's worst drop and its interval. A record of format 1 has no interval."""
    if record.drops:
        worst = WorstDrop.of_all(record.drops.values())
        return worst.drop, max(worst.low, 0), worst.high
    figures = record.summary.figures if record.summary else {}
    lost = figures.get("accuracy", np.nan) - figures.get("worst_accuracy", np.nan)
    return figures.get("flip_rate", np.nan) if np.isnan(lost) else lost, np.nan, np.nan


def _in_order(records: Sequence[Record], along: str | None) -> tuple[Sequence[Record], Steps]:
    label, names = "model", [record.name for record in records]
    if along is not None:
        label = one_of("metadata column", along, {key for each in records for key in each.metadata})
        records = [each for each in records if each.metadata.get(along) is not None]
        records.sort(key=lambda each: (isinstance(value := each.metadata[along], str), value))
        names = [str(each.metadata[along]) for each in records]
    elif len(pattern := {re.sub(r"\d+", "N", name, count=1) for name in names}) == 1 < len(names):
        # Names that differ in one number, as checkpoints do, are told by that alone.
        label, names = pattern.pop(), [re.findall(r"\d+", name)[0] for name in names]
    fits = sum(len(name) + 2 for name in names) <= 50
    ticks = range(len(names)) if fits else tick_indices(len(names)) if len(names) > 1 else [0]
    longest = max(8, 50 // len(ticks))
    shown = [name if len(name) <= longest else f"…{name[1 - longest :]}" for name in names]
    return records, Steps(label, names, [(at, shown[at]) for at in ticks])
