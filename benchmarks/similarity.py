"""The CKA matrix against ckatorch, pair by pair."""

from itertools import combinations

import numpy as np
import torch

from benchmarks import inputs
from benchmarks.timing import race, report, seconds
from invwidgets.runtime.progress import never_cancelled
from invwidgets.similarity.hsic import Centered
from invwidgets.similarity.pairwise import CKAMatrix
from invwidgets.similarity.tiles import Matrix
from invwidgets.validation import Array


def narrow() -> None:
    """31 × 2,000 × 128."""
    _compare(inputs.narrow_features()[0])


def wide() -> None:
    """31 × 500 × 2,048. The time does not depend on the values, so real ones are blended."""
    ends = inputs.wide_features(3, 2000)[0][[0, 2], :500]
    _compare(
        np.stack(
            [ends[0] + share * (ends[1] - ends[0]) for share in np.linspace(0, 1, 31).tolist()]
        )
    )


def pair_by_pair(features: Array) -> Array:
    """ckatorch's debiased CKA, once for each pair, without the diagonal."""
    from ckatorch.core import cka_base

    tensors, matrix = torch.from_numpy(features).double(), np.eye(len(features))
    for i, j in combinations(range(len(features)), 2):
        matrix[i, j] = matrix[j, i] = cka_base(tensors[i], tensors[j], unbiased=True)
    return matrix


def _ours(features: Array) -> Array:
    alignments = CKAMatrix(features.shape[0], features.shape[1], features.shape[2], seed=0)
    for slot, each in enumerate(features):
        alignments.add(slot, Centered(Matrix(each), torch.device("cpu")))
    alignments.update(never_cancelled)
    return alignments.matrix(debiased=True)


def _compare(features: Array) -> None:
    found: list[Array] = []
    theirs = seconds(lambda: found.append(pair_by_pair(features)))
    (ours,) = race(lambda: found.append(_ours(features)), laps=3)
    np.testing.assert_allclose(found[1], found[0], atol=1e-5)
    report("CKA matrix, {} × {:,} × {:,}".format(*features.shape), ours, "ckatorch", theirs)
