"""Fits the verdict's model with scikit-learn, and scores judges on families that they never saw."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from functools import cache

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from invwidgets.analysis.evidence import evidence_of, verdict_of
from invwidgets.metrics import calibration
from invwidgets.metrics.calibration import OTHER, SIGNALS, Calibration, on_log_scale
from invwidgets.metrics.verdict import signals
from invwidgets.surveys.summaries import summarize
from invwidgets.transforms.builtin import TESTED_RANGES
from invwidgets.validation import Array
from invwidgets.zoo.study import SHOWN_EXAMPLES
from scripts.repository.runs import runs
from scripts.repository.training import label

CALIBRATED_ON = ("whole range", "two thirds of the range", "a third of the range")
BAND = [0.3, 0.7]
_PENALTY = 0.1  # scikit-learn's 1 / C


@cache
def rows(run: str) -> pd.DataFrame:
    """For each model of a run that is not near chance: its label, signals and other measures."""
    records, settings = [], runs()[run]
    for entry, findings in settings.findings():
        truth, predictions = label(entry, settings.thirds), findings.predictions
        if truth.name == "near chance":
            continue
        row = (findings.info.reference, slice(findings.steps))
        examples = np.random.default_rng(entry.seed).choice(
            len(predictions.truth), SHOWN_EXAMPLES, False
        )
        figures = summarize(findings).figures
        off_diagonal = ~np.eye(findings.steps, dtype=bool)
        records.append(
            {
                **{key: getattr(entry, key) for key in ("name", "transform", "family", "split")},
                "variant": truth.name == "variant",
                "loss": truth.loss,
                "refused": verdict_of(findings).probability is None,
                **{name: value for name, (value, _) in signals(evidence_of(findings)).items()},
                **{f"worst {n}": np.max(m[row]) for n, m in findings.divergences.items()},
                **{
                    f"mean {n}": findings.matrix(n)[off_diagonal].mean()
                    for n in findings.divergences
                },
                "mean cka": 1 - figures["cka"],
                "mean transfer": 1
                - findings.transfer[-1].mean() / findings.transfer[-1].diagonal().mean(),
                "associativity by max": findings.associativity.score("cosine", "max"),
                "five examples": predictions.flipped[:, examples].any(0).mean(),
                "head": 1 - figures["worst_accuracy"] / figures["accuracy"],
            }
        )
    return pd.DataFrame(records)


def development() -> pd.DataFrame:
    """The rows of the development split, which are all that the calibration is fitted on."""
    table = pd.concat(map(rows, CALIBRATED_ON))
    return table[(table.split == "development") & ~table.refused]


def fitted(table: pd.DataFrame, names: Sequence[str]) -> tuple[dict[str, float], dict[str, float]]:
    """Weights, none of them negative, and intercepts. More change never speaks for invariance."""
    kept = list(names)
    while True:
        # Scaled up, so that the penalty hardly touches the intercepts.
        kinds = 10.0 * (table["transform"].to_numpy()[:, None] == np.array(list(TESTED_RANGES)))
        model = LogisticRegression(C=1 / _PENALTY, max_iter=5000)
        model.fit(np.hstack([on_log_scale(table[kept].to_numpy()), kinds]), table.variant)
        slopes, shifts = np.split(model.coef_[0], [len(kept)])
        if slopes.min() >= 0 or len(kept) == 1:
            break
        kept.pop(int(slopes.argmin()))
    weights = dict.fromkeys(names, 0.0) | dict(zip(kept, slopes.round(2).tolist(), strict=True))
    own = model.intercept_ + 10 * shifts
    return weights, dict(
        zip([*TESTED_RANGES, OTHER], np.append(own, own.mean()).round(2).tolist(), strict=True)
    )


def left_out(table: pd.DataFrame, names: Sequence[str]) -> Array:
    """Each row's probability, by a model fitted on the development split's other families."""
    probabilities, known = np.full(len(table), np.nan), development()
    for family in table.family.unique():
        model = Calibration(*fitted(known[known.family != family], names), BAND, {})
        among = (table.family == family).to_numpy()
        probabilities[among] = [
            model.probability(r, r["transform"]) for r in table[among].to_dict("records")
        ]
    return np.where(table.refused, np.nan, probabilities)


def calibrate() -> None:
    """Write the package's calibration."""
    table, ends = development(), np.log(np.array(BAND) / (1 - np.array(BAND)))
    thresholds: dict[str, dict[str, list[float]]] = {kind: {} for kind in (*TESTED_RANGES, OTHER)}
    for name in SIGNALS:
        weights, intercepts = fitted(table, [name])
        for kind, intercept in intercepts.items():
            values = np.exp((ends - intercept) / weights[name]) - np.exp(on_log_scale(0))
            thresholds[kind][name] = np.maximum(values, 0).round(3).tolist()
    content = asdict(Calibration(*fitted(table, SIGNALS), BAND, thresholds))
    calibration.FILE.write_text(json.dumps(content, indent=1) + "\n")
    calibration.shipped.cache_clear()
