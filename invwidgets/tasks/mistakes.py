"""Where a model's new mistakes go, if one class clearly takes them."""

from collections.abc import Sequence

import numpy as np
from scipy.special import betaincinv

from invwidgets.validation import Array
from invwidgets.wording import percent

_RISK = 0.025
_LEAST_SHARE = 0.25  # that a class must be shown to take, and more than an even one of the rest


def where_mistakes_go(answers: Array, names: Sequence[str], sentence: str) -> str:
    """The `sentence`, with the `share` and `name` of the commonest of the `answers`; else empty.

    They are indices into `names`, or NaN where an item that loses has none.
    """
    counts = np.bincount(answers[~np.isnan(answers)].astype(np.int64), minlength=1)
    most, total = int(counts.max()), len(answers)
    least = max(_LEAST_SHARE, 1 / max(2, len(names) - 1))
    if most == 0 or betaincinv(most, total - most + 1, _RISK / len(names)) <= least:
        return ""
    name = names[int(counts.argmax())]
    return sentence.format(
        share=percent(most / total), name=f"class {name}" if name.isdigit() else name
    )
