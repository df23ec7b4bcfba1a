"""Elastic-net paths against the fastest peer, on one thread, with Gram matrices included."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

import invwidgets as iw
from benchmarks import inputs
from benchmarks.solvers import PEERS, Solver
from benchmarks.timing import one_thread, race, report, seconds
from invwidgets.validation import Array

# A peer stops as early as it can while every path is this close to the optimum, in relative norm.
ACCURACY = 1e-5


def narrow() -> None:
    """31 × 2,000 × 128."""
    _compare(*inputs.narrow_features())


def wide() -> None:
    """ResNet-50's features."""
    _compare(*inputs.wide_features(3, 2000))


def loosest(solver: Solver, features: Array, labels: Array, lambdas: Array) -> float | None:
    """The largest power of ten at which `solver` is accurate enough on `features` (τ, n, d)."""
    exact = [iw.sparse_path(each, labels, lambdas=lambdas).weights for each in features]
    for tolerance in 10.0 ** -np.arange(2, 21):
        errors = (
            np.linalg.norm(solver(each, labels, lambdas, tolerance) - best) / np.linalg.norm(best)
            for each, best in zip(features, exact, strict=True)
        )
        if all(error <= ACCURACY for error in errors):
            return tolerance
    return None


def _compare(raw: Array, labels: Array) -> None:
    middle = len(raw) // 2
    spread = raw[middle].std(0, dtype=np.float64)
    features = raw / float(np.sqrt(np.mean(spread[spread > 0] ** 2)))
    lambdas = iw.sparse_path(features[middle], labels, device="cpu").lambdas
    work = "All paths, {} × {:,} × {:,}".format(*features.shape)
    with one_thread(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # One path settles which two peers run them all. glm_saga is beaten before it is accurate.
        heats = {}
        for name, solver in PEERS.items():
            found = None if name == "glm_saga" else loosest(solver, features[:1], labels, lambdas)
            heats[name] = seconds(partial(solver, features[0], labels, lambdas, found or 1e-7))
            state = f"tolerance {found:g}" if found else "and still short of the accuracy"
            print(f"  one path by {name}: {heats[name]:.3g} s, {state}", flush=True)
        finalists, runs = sorted(heats, key=heats.__getitem__)[:2], []
        for name in finalists:
            tolerance = loosest(PEERS[name], features, labels, lambdas)
            assert tolerance, f"{name} does not reach the accuracy"
            runs.append(partial(_for_each, PEERS[name], features, labels, lambdas, tolerance))
        own = partial(iw.sparse_path, labels=labels, lambdas=lambdas, device="cpu")
        ours, *theirs = race(partial(_for_each, own, features), *runs, laps=5)
    report(work, ours, finalists[int(np.argmin(theirs))], min(theirs))


def _for_each(fit: Callable[..., object], features: Array, *rest: object) -> list[object]:
    return [fit(each, *rest) for each in features]
