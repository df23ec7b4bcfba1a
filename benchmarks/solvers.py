"""The peers' elastic-net paths. Each takes features (n, d), labels, λs and a tolerance.

All return weights (k, classes, d), and get warm starts and every shortcut that they offer.
"""

import contextlib
import io
from collections.abc import Callable

import numpy as np
import torch

from invwidgets.validation import Array

L1_RATIO = 0.1

Solver = Callable[[Array, Array, Array, float], Array]


def _centered(features: Array, labels: Array) -> tuple[Array, Array]:
    targets = np.eye(labels.max() + 1)[:, labels]
    return features - features.mean(0, dtype=np.float64), targets - targets.mean(1, keepdims=True)


def scikit_learn(features: Array, labels: Array, lambdas: Array, tolerance: float) -> Array:
    """`enet_path` on one Gram matrix for all classes, with its input checks off."""
    import sklearn
    from sklearn.linear_model import enet_path

    x, targets = _centered(features, labels)
    gram, crosses = x.T @ x, targets @ x
    options = {"l1_ratio": L1_RATIO, "tol": tolerance, "max_iter": 10**5, "check_input": False}
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        paths = [
            enet_path(x, y, alphas=lambdas.copy(), precompute=gram, Xy=cross, **options)[1].T
            for y, cross in zip(targets, crosses, strict=True)
        ]
    return np.stack(paths, 1)


def adelie_naive(features: Array, labels: Array, lambdas: Array, tolerance: float) -> Array:
    """`grpnet`, which needs no Gram matrix."""
    import adelie

    x, targets = _centered(features, labels)
    matrix = adelie.matrix.dense(np.asfortranarray(x), method="naive")
    options = _adelie_options(lambdas, tolerance) | {"intercept": False}
    states = [adelie.grpnet(matrix, adelie.glm.gaussian(y), **options) for y in targets]
    return np.stack([state.betas.toarray() for state in states], 1)


def adelie_covariance(features: Array, labels: Array, lambdas: Array, tolerance: float) -> Array:
    """`gaussian_cov` on one Gram matrix for all classes."""
    import adelie

    x, targets = _centered(features, labels)
    matrix = adelie.matrix.dense((x.T @ x / len(x)).T, method="cov")
    options = _adelie_options(lambdas, tolerance) | {"rdev_tol": 0}
    states = [adelie.gaussian_cov(matrix, cross, **options) for cross in targets @ x / len(x)]
    return np.stack([state.betas.toarray() for state in states], 1)


def _adelie_options(lambdas: Array, tolerance: float) -> dict[str, object]:
    quiet = {"early_exit": False, "progress_bar": False}
    return {"alpha": L1_RATIO, "lmda_path": lambdas.copy(), "tol": tolerance, **quiet}


def skglm(features: Array, labels: Array, lambdas: Array, tolerance: float) -> Array:
    """`ElasticNet.path`: working sets and Anderson acceleration."""
    from skglm import ElasticNet

    x, targets = _centered(features, labels)
    x = np.asfortranarray(x)
    model = ElasticNet(l1_ratio=L1_RATIO, tol=tolerance, fit_intercept=False, max_iter=1000)
    return np.stack([model.path(x, y, lambdas.copy())[1].T for y in targets], 1)


def glm_saga(
    features: Array,
    labels: Array,
    lambdas: Array,
    tolerance: float,
    device: torch.device | None = None,
) -> Array:
    """`train_saga` with the squared loss, in batches of 250, for at most 30 epochs at each λ."""
    from glm_saga.elasticnet import train_saga

    x, targets = (torch.from_numpy(each).to(device) for each in _centered(features, labels))
    linear = torch.nn.Linear(x.shape[1], len(targets), device=device)
    for parameter in linear.parameters():
        parameter.data.zero_()
    batches = [
        (x[rows].float(), targets.T[rows].float(), rows) for rows in torch.arange(len(x)).split(250)
    ]
    step = 0.5 / float(torch.lobpcg(x.T @ x / len(x))[0])
    state, weights = None, []
    options = {"group": False, "tol": tolerance, "family": "gaussian"}
    for value in lambdas.tolist():
        with contextlib.redirect_stdout(io.StringIO()):
            state = train_saga(linear, batches, step, 30, value, L1_RATIO, state=state, **options)
        weights.append(linear.weight.detach().cpu().numpy().copy())
    return np.stack(weights)


PEERS: dict[str, Solver] = {
    "scikit-learn, precompute": scikit_learn,
    "adelie, covariance": adelie_covariance,
    "adelie, naive": adelie_naive,
    "skglm": skglm,
    "glm_saga": glm_saga,
}
