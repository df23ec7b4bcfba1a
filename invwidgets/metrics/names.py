"""The names of the divergences, merges and scores, and what each one means."""

from collections.abc import Callable
from typing import TypeAlias

from invwidgets.validation import Array

# A name, or a function of two paths' weights, each (k, classes, d).
Divergence: TypeAlias = str | Callable[[Array, Array], float]

# Their formulas are in divergences.py, which imports torch.
DIVERGENCES = {
    "response": "how differently two paths answer on the untransformed images",
    "cosine": "1 − the cosine between two paths' weights",
    "l2": "the distance between two paths' weights, relative to their size",
    "jaccard": "the share of non-zero weights that two paths do not have in common",
}

MERGES = ("max", "magnitude")


# The tolerances that the views offer.
MAX_DROPS = (0.005, 0.01, 0.02, 0.05, 0.1)


def divergence_name(divergence: Divergence) -> str:
    """What to call a divergence in a title."""
    if isinstance(divergence, str):
        return divergence
    return getattr(divergence, "__name__", "").replace("<lambda>", "") or "custom"
