"""The numbers of images at which a value is tested, and the risk that each may spend."""

from dataclasses import dataclass
from itertools import takewhile

from invwidgets.data.sampling import look_sizes

# The last look's part of the risk. A clear failure shows early even on a small part, but "within"
# mostly needs all the images.
_LAST_OUTSIDE, _LAST_WITHIN = 0.5, 0.8


@dataclass(frozen=True)
class Look:
    """A number of images at which a value is tested, and the risks that this test may spend."""

    images: int
    risk_high: float  # of a wrong "within"
    risk_low: float  # of a wrong "outside"


def plan_looks(count: int, max_drop: float, confidence: float, stop_early: bool) -> list[Look]:
    """The looks at `count` images. On either side, their risks add up to (1 − `confidence`) / 2.

    They suit limits up to `max_drop`. With 1 they suit any, which may then be chosen afterwards.
    """
    risk = (1 - confidence) / 2
    early = list(takewhile(lambda size: size < 0.85 * count, look_sizes())) if stop_early else []
    # No risk is spent on "within" at looks so small that even a flawless model would not pass.
    hopeful = early
    while hopeful and (1 - max_drop) ** hopeful[0] > risk * (1 - _LAST_WITHIN) / len(hopeful):
        hopeful = hopeful[1:]
    looks = [
        Look(
            size,
            risk * (1 - _LAST_WITHIN) / len(hopeful) if size in hopeful else 0,
            risk * (1 - _LAST_OUTSIDE) / len(early),
        )
        for size in early
    ]
    last = risk * (_LAST_WITHIN if hopeful else 1), risk * (_LAST_OUTSIDE if early else 1)
    return [*looks, Look(count, *last)]
