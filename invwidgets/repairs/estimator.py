"""The path by which estimators pickled with release 0.1.0 name their class."""

from invwidgets.sparse.estimator import SparseLinearClassifier

__all__ = ["SparseLinearClassifier"]
