"""Classes that sparse layers are fitted to where the images have no labels."""

import numpy as np
from scipy.cluster.vq import kmeans2, vq

from invwidgets.validation import Array

# Predictions serve as pseudo-labels if classes of at least this many images cover this share.
_LEAST_IMAGES, _COVERAGE = 5, 0.8
_IMAGES_PER_CLUSTER, _MOST_CLUSTERS, _CLUSTER_ROUNDS = 30, 10, 20


def pseudo_labels(
    features: Array, predicted: Array | None, outputs: tuple[str, ...], seed: int
) -> tuple[Array, tuple[str, ...], str]:
    """Each image's class (n,), the classes' names, and a note on them.

    They are the `predicted` of a head's `outputs` if those are worth fitting, or else clusters.
    """
    codes = None
    if predicted is not None:
        sizes = np.bincount(predicted)
        common = np.flatnonzero(sizes >= _LEAST_IMAGES)
        if len(common) >= 2 and sizes[common].sum() >= _COVERAGE * len(predicted):
            is_common = sizes[predicted] >= _LEAST_IMAGES
            codes = np.where(is_common, common.searchsorted(predicted), len(common))
            names = (*(outputs[each] for each in common), "rare predictions")[: codes.max() + 1]
            origin = "the model's own predictions"
    if codes is None:
        codes = _clusters(features, seed)
        names = tuple(f"cluster {number + 1}" for number in range(codes.max() + 1))
        origin = f"{len(names)} clusters of the features"
    note = (
        f"The images are unlabelled, so {origin} on the untransformed images are stand-in labels. "
        "Nothing here measures whether the model is right."
    )
    return codes, names, note


def _clusters(features: Array, seed: int) -> Array:
    """Each image's k-means cluster (n,), numbered from 0 without gaps."""
    centered = features.astype(np.float64) - features[0]
    count = min(_MOST_CLUSTERS, max(2, len(features) // _IMAGES_PER_CLUSTER))
    count = min(count, len(np.unique(centered, axis=0)))
    if count < 2:
        raise ValueError(
            "The images have no labels, and their features are all the same, so no classes can "
            "stand in. Give labels, or choose another layer."
        )
    points = centered / np.abs(centered).max()
    # kmeans2 warns when a cluster empties, and a worker thread cannot filter warnings safely. None
    # can in the first round, where each holds its seed, so the later rounds are run here.
    centers, clusters = kmeans2(points, count, 1, minit="++", seed=seed)
    for _ in range(_CLUSTER_ROUNDS - 1):
        clusters = vq(points, centers)[0]
        for cluster in np.unique(clusters):
            centers[cluster] = points[clusters == cluster].mean(0)
    return np.unique(clusters, return_inverse=True)[1].astype(np.int64)
