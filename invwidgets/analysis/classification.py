"""A model's task, and the classes of its analysis: the labels, or else pseudo-labels."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster.vq import kmeans2, vq

from invwidgets.analysis.class_mapping import ClassMapper, Head
from invwidgets.data.dataset import ImageSet
from invwidgets.data.labels import Labels
from invwidgets.models.extractor import FeatureBatch
from invwidgets.models.wrapper import PreparedModel
from invwidgets.options import ExtractionOptions
from invwidgets.validation import Array

# Predictions serve as pseudo-labels if classes of at least this many images cover this share.
_LEAST_IMAGES, _COVERAGE = 5, 0.8
_IMAGES_PER_CLUSTER, _MOST_CLUSTERS, _CLUSTER_ROUNDS = 30, 10, 20


@dataclass(frozen=True, eq=False, kw_only=True)
class Classes:
    """The classes of n images, and the head that predicts them."""

    codes: Array  # (n,) indices into `names`
    names: tuple[str, ...]
    head: Head | None
    notes: tuple[str, ...] = ()


def task_name(model: PreparedModel, images: ImageSet, options: ExtractionOptions) -> str:
    """The task that was asked for, or that is plain. A classifier has yet to prove itself one."""
    if options.task != "auto":
        return options.task
    if images.targets is not None or "ForSemanticSegmentation" in type(model.call).__name__:
        return "segmentation"
    is_headless = model.has_head is False and options.head_classes is None
    return "embedding" if is_headless else "classification"


def classes_of(
    labels: Labels | None, mapper: ClassMapper, indices: Array, reference: FeatureBatch, seed: int
) -> Classes:
    """The classes of the images at `indices`, given what the model makes of them untransformed."""
    scores = None if reference.outputs is None else reference.outputs.cpu().numpy()
    head = None if scores is None else mapper.head(scores, indices)
    if labels is not None:
        return Classes(codes=labels.codes[indices], names=labels.names, head=head)
    predicted = head.ranked(scores)[:, 0] if head and scores is not None else None
    found = _pseudo_labels(reference.features.cpu().numpy(), predicted, mapper.captions, seed)
    if head:
        head = replace(head, codes=head.codes + len(found.names), names=found.names + head.names)
    return replace(found, head=head)


def _pseudo_labels(
    features: Array, predicted: Array | None, outputs: list[str], seed: int
) -> Classes:
    """The head's own predictions if they form classes worth fitting, and otherwise clusters."""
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
    return Classes(codes=codes, names=names, head=None, notes=(note,))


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
