"""The sparse solver as a scikit-learn estimator."""

import warnings
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from invwidgets.options import check_l1_ratio
from invwidgets.sparse.fit import NOT_CONVERGED, fit_path
from invwidgets.sparse.moments import Moments, Scaler, check_width
from invwidgets.validation import Array, one_of, real

# The fit follows a path of this many λ down to alpha, each starting from the last one's weights.
_WARM_STARTS = 10


class SparseLinearClassifier(ClassifierMixin, BaseEstimator):
    """One sparse layer: the elastic net on one-hot labels, solved exactly.

    >>> features, labels = np.random.default_rng(0).normal(size=(90, 8)), np.arange(90) % 3
    >>> iw.SparseLinearClassifier().fit(features, labels).coef_.shape
    (3, 8)

    Args:
        alpha: λ, the strength of the penalty.
        l1_ratio: Above 0 and at most 1.
        scale: "global" divides all features by one number, "feature" each by its own, and None
            leaves them. The scale is folded into `coef_`.

    Attributes:
        coef_: (classes, d); for two classes (1, d), the second's weights less the first's.
        intercept_: (classes,), or (1,).
    """

    def __init__(
        self, alpha: float = 0.05, *, l1_ratio: float = 0.1, scale: str | None = "global"
    ) -> None:
        self.alpha, self.l1_ratio, self.scale = alpha, l1_ratio, scale

    def fit(self, X: Any, y: Any) -> "SparseLinearClassifier":
        """Fit to features (n, d) and labels (n,)."""
        l1_ratio = check_l1_ratio(self.l1_ratio)
        if real("alpha", self.alpha) <= 0:
            raise ValueError(f"alpha must be above 0, but it is {self.alpha:g}. Try 0.05.")
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        check_width(X.shape[1])
        self.classes_, codes = np.unique(y, return_inverse=True)
        if (classes := len(self.classes_)) < 2:
            raise ValueError("The labels hold only one class. Give at least two.")
        features, scaler = torch.from_numpy(np.array(X, order="C")), None
        if self.scale is None:
            moments = Moments.of(features, codes, classes)
        else:
            scaler = Scaler(features, one_of("scale", self.scale, ("global", "feature")))
            moments = scaler.moments(features, np.arange(len(X)), codes, classes)
        largest = max(float(moments.cross.abs().max()) / l1_ratio, 2 * self.alpha)
        path = fit_path(moments, np.geomspace(largest, self.alpha, _WARM_STARTS), l1_ratio)
        if not path.converged[-1]:
            warnings.warn(NOT_CONVERGED, ConvergenceWarning, stacklevel=2)
        sparse_layer = torch.from_numpy(path.weights[-1]), torch.from_numpy(path.bias[-1])
        self.coef_, self.intercept_ = (
            (part.diff(dim=0) if classes == 2 else part).numpy()
            for part in (scaler.folded(*sparse_layer) if scaler else sparse_layer)
        )
        return self

    def decision_function(self, X: Any) -> Array:
        """The scores, (n, classes); for two classes (n,), positive for the second."""
        check_is_fitted(self)
        scores = validate_data(self, X, reset=False) @ self.coef_.T + self.intercept_
        return scores[:, 0] if len(self.coef_) == 1 else scores

    def predict(self, X: Any) -> Array:
        """For each row of features (n, d), the class with the highest score."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]
