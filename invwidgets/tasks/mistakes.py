"""Where a model's new mistakes go, if one class clearly takes them."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import betaincinv

from invwidgets.validation import Array
from invwidgets.wording import listed, percent, points

_RISK = 0.025
_VISIBLE = 0.0005  # a tenth of a point, when rounded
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


def split_in_words(losses: Mapping[str, float]) -> str:
    """A sentence on what each kind of mistake loses; empty if they lose nothing together."""
    if not sum(losses.values()) > _VISIBLE:
        return ""
    ranked = sorted(losses, key=losses.__getitem__, reverse=True)
    costs = [f"{name} ({points(losses[name])})" for name in ranked if losses[name] >= _VISIBLE]
    gains = [f"{name} ({points(-losses[name])})" for name in ranked if losses[name] <= -_VISIBLE]
    back = f" Points come back from fewer {listed(gains)}." if gains else ""
    return f"The points go to {listed(costs)}.{back}" if costs else ""
