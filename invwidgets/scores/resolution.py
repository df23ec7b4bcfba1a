"""The smallest limit that a sample can show, and how many images a smaller one takes."""

import bisect
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from invwidgets.scores.answer import new_groups
from invwidgets.scores.estimates import Estimate
from invwidgets.scores.findings import CheckFindings
from invwidgets.wording import points

# A value that loses nothing meets a limit four times in five, if its interval is this share of it.
_ROOM = 0.7


class Resolution(NamedTuple):
    """What a sample is too small for."""

    sentence: str
    samples: int  # those that the sentence suggests; 0 if it has none


def resolution_of(findings: list[CheckFindings]) -> Resolution | None:
    """From how much the scores change at the ends of the undecided sweeps; None if they suffice."""
    undecided = [each for each in findings if each.label == "inconclusive" and each.last_look]
    ends = [
        each.drops[step]
        for each in undecided
        for step in each.limits.axis.ends
        if each.drops.images[step]
    ]
    if not ends:
        return None
    found, most = undecided[0], max(ends, key=lambda each: int(each.images))
    assert found.last_look is not None
    size, squares = np.median(
        [(each.lost + each.gained, each.lost_squared + each.gained_squared) for each in ends], 0
    )
    balanced = replace(
        most, lost=size / 2, gained=size / 2, lost_squared=squares / 2, gained_squared=squares / 2
    )
    whole, images, limit = (
        balanced.at_look(found.last_look),
        found.last_look.images,
        found.limits.max_drop,
    )
    if _shown(whole) <= limit / _ROOM:
        return None
    shown = _rough(_shown(whole))
    sample = f"{images:,} images in so few groups" if new_groups(most) else f"{images:,} images"
    sentence = f"{sample} can show a limit of about {shown} points, not {100 * limit:g}."
    if found.available < 1.2 * images or new_groups(most):
        return Resolution(sentence, 0)

    def shown_by(count: int) -> float:
        return _shown(whole.grown(count / images))

    counts = range(images, found.available + 1)
    if (place := bisect.bisect(counts, False, key=lambda n: shown_by(n) <= limit)) == len(counts):
        amount = _rough(shown_by(count := found.available))
        return Resolution(
            f"{sentence} All of them, with samples={count}, can show {amount}.", count
        )
    count = min(found.available, int(float(f"{counts[place]:.2g}")))
    return Resolution(f"{sentence} samples={count} can show that.", count)


def _shown(estimate: Estimate) -> float:
    return min(1, float(estimate.high) / _ROOM)


def _rough(share: float) -> str:
    return points(share, whole_from=0.025)
