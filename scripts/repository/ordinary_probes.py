"""The paper's two claims about ordinary linear probes: they vary by run, and use most features."""

from itertools import combinations, islice

import numpy as np
import torch
from sklearn.linear_model import SGDClassifier

import invwidgets as iw
from invwidgets.data.fashion import read_sample
from invwidgets.models.families import FamilyCNN
from invwidgets.validation import Array
from invwidgets.workshop.zoo.catalog import zoo_entries
from scripts.repository.figures import show
from scripts.repository.training import label, trained

_MODELS, _RUNS, _IMAGES = 60, 3, 1500
# A weight counts as used if it is at least this share of its class's largest.
_NEGLIGIBLE = 0.1


def ordinary_probes() -> None:
    """Medians over models, of runs that differ in their seed and the order of the images."""
    images, labels = (each[:_IMAGES] for each in read_sample())
    measured: dict[str, list[list[float]]] = {}
    for entry in islice(
        (m for m in zoo_entries().values() if label(m).name != "near chance"), _MODELS
    ):
        model = trained(entry)
        assert isinstance(model, FamilyCNN)
        with torch.no_grad():
            features = model.hidden(model.body(torch.from_numpy(images[:, None]) / 255)).numpy()
        features = features[:, features.std(0) > 0].astype(float)
        features = (features - features.mean(0)) / np.sqrt(features.var(0).mean())
        orders = [np.random.default_rng(run).permutation(_IMAGES) for run in range(_RUNS)]
        for name, loss in (("Linear SVM, by SGD", "hinge"), ("Logistic, by SGD", "log_loss")):
            fits = [
                SGDClassifier(loss, random_state=run).fit(features, labels) for run in range(_RUNS)
            ]
            measured.setdefault(name, []).append(_measured([fit.coef_ for fit in fits]))
        paths = [iw.sparse_path(features[order], labels[order]) for order in orders]
        measured.setdefault("The densest sparse layer", []).append(
            _measured([p.weights[-1] for p in paths])
        )
    lines = []
    for name, rows in measured.items():
        apart, used, notable = np.median(rows, axis=0)
        lines.append([name, f"{apart:z.3f}", f"{100 * used:.0f} %", f"{100 * notable:.0f} %"])
    show(["Probe", "Cosine divergence between runs", "Features a class uses", "… notably"], lines)


def _measured(runs: list[Array]) -> list[float]:
    unit = [weights.ravel() / np.linalg.norm(weights) for weights in runs]
    sizes = np.abs(runs[0])
    notable = sizes > _NEGLIGIBLE * sizes.max(1, keepdims=True)
    apart = np.mean([1 - first @ second for first, second in combinations(unit, 2)])
    return [float(apart), float(np.mean(sizes > 0)), float(notable.mean())]
