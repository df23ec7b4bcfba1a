"""Classes for images that have no labels."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.cluster.vq import kmeans2

from invwidgets.validation import Array

# Predictions serve if classes of at least this many images cover this share of all.
_LEAST_IMAGES, _COVERAGE = 5, 0.8
_IMAGES_PER_CLUSTER, _MOST_CLUSTERS = 30, 10


@dataclass(frozen=True, eq=False)
class StandIns:
    """Computed labels."""

    codes: Array
    names: tuple[str, ...]
    note: str


def stand_ins(features: Array, chosen: Array | None, outputs: list[str], seed: int) -> StandIns:
    """The head's own predictions if they form classes worth fitting, and otherwise clusters."""
    if chosen is not None:
        sizes = np.bincount(chosen)
        common = np.flatnonzero(sizes >= _LEAST_IMAGES)
        if len(common) >= 2 and sizes[common].sum() >= _COVERAGE * len(chosen):
            codes = np.where(
                sizes[chosen] >= _LEAST_IMAGES, common.searchsorted(chosen), len(common)
            )
            names = (*(outputs[at] for at in common), "rare predictions")[: codes.max() + 1]
            return StandIns(codes, names, _note("the model's own predictions"))
    centered = features.astype(np.float64) - features[0]
    count = min(_MOST_CLUSTERS, max(2, len(features) // _IMAGES_PER_CLUSTER))
    count = min(count, len(np.unique(centered, axis=0)))
    if count < 2:
        raise ValueError(
            "The images have no labels, and their features are all the same, so no classes can "
            "stand in. Give labels, or choose another layer."
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        clusters = kmeans2(centered / np.abs(centered).max(), count, 20, minit="++", seed=seed)[1]
    kept, codes = np.unique(clusters, return_inverse=True)
    names = tuple(f"cluster {number}" for number in range(1, len(kept) + 1))
    return StandIns(codes.astype(np.int64), names, _note(f"{len(kept)} clusters of the features"))


def _note(what: str) -> str:
    return (
        f"The images are unlabelled, so {what} on the untransformed images are stand-in labels. "
        "Nothing here measures whether the model is right."
    )
