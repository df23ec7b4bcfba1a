"""Analyzes each extracted case, computes its label on other images, and keeps one row for it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import invwidgets as iw
from invwidgets.analysis.evidence import evidence_of
from invwidgets.metrics.probes import dense_head_views, fit_dense_head
from invwidgets.metrics.verdict import signals
from invwidgets.result import findings_of
from invwidgets.validation import Array
from scripts.cases.extraction import ANALYZED, WORK

FOLDER = Path(__file__).parent
_RANGES = 3  # of each transform: the widest, and two narrower ones


def measure(split: str) -> None:
    """Add a row to `split`.csv for each range of each extracted file that it lacks."""
    table = FOLDER / f"{split}.csv"
    for file in sorted((WORK / split).glob("*/*.npz")):
        known = (
            pd.read_csv(table) if table.exists() else pd.DataFrame(columns=["model", "transform"])
        )
        if not ((known.model == file.parent.name) & (known["transform"] == file.stem)).any():
            rows = pd.DataFrame(_rows(file)).round(5)
            rows.to_csv(table, mode="a", header=not table.exists(), index=False)


def _rows(file: Path) -> Iterator[dict[str, Any]]:
    stored = dict(np.load(file))
    values, labels = stored["values"], stored["labels"].astype(np.int64)
    predicted = (stored["features"] @ stored["weight"].T + stored["bias"]).argmax(2)
    identity = values.tolist().index(stored["identity"])
    for left_out in range(_RANGES):
        steps = np.arange(left_out if identity else 0, len(values) - left_out)
        features, reference = stored["features"][steps], identity - int(steps[0])
        result = iw.analyze_features(
            features[:, :ANALYZED],
            labels[:ANALYZED],
            values[steps],
            reference=reference,
            predictions=predicted[steps, :ANALYZED],
            gain="remove" if file.stem == "brightness" else "keep",
            progress=False,
        )
        findings, diagnosis = findings_of(result), result.diagnosis
        assert findings.combined_accuracy is not None
        found = {name: value for name, (value, _) in signals(evidence_of(findings)).items()}
        own = (predicted[steps] == labels)[:, ANALYZED:].mean(1)
        new = _refitted(features, labels, result.indices[~result.held_out], reference)
        combined = findings.combined_accuracy
        yield {
            "model": file.parent.name,
            "kind": str(stored["kind"]),
            "transform": file.stem,
            "low": values[steps[0]],
            "high": values[steps[-1]],
            "width": features.shape[2],
            "combined_probe": found["combined probe"],
            "probe": found["probe"],
            "combined_layer": 1 - combined.min() / combined[reference],
            "judged": result.verdict.probability is not None,
            "accuracy": own[reference],
            "loss": 1 - own.min() / own[reference],
            "new_head": diagnosis.new_head,
            "new_head_low": diagnosis.interval[0],
            "new_head_high": diagnosis.interval[1],
            "refit_gain": new.min() - own.min(),
        }


def _refitted(features: Array, labels: Array, training: Array, reference: int) -> Array:
    """The accuracy (τ,) on the images that were not analyzed of the head that a repair refits."""
    images, steps = dense_head_views(training, len(features), reference)
    centered = torch.from_numpy(features - features[reference, training].mean(0))
    weights, bias = fit_dense_head(
        centered[steps, images], torch.from_numpy(labels[images]), int(labels.max()) + 1
    )
    predicted = (centered[:, ANALYZED:] @ weights.float().T + bias).argmax(2).numpy()
    return (predicted == labels[ANALYZED:]).mean(1)
