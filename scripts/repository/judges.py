"""Fits a logistic judge to any signals of the zoo, and scores it on families that it never saw."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from invwidgets.analysis.evidence import evidence_of, verdict_of
from invwidgets.metrics.calibration import on_log_scale
from invwidgets.metrics.verdict import signals
from invwidgets.surveys.summaries import summarize
from invwidgets.transforms.builtin import TESTED_RANGES
from invwidgets.validation import Array
from invwidgets.workshop.ratings.study import SHOWN_EXAMPLES
from scripts.repository.runs import runs
from scripts.repository.training import label

SIGNALS = ("combined probe", "probe", "transfer", "layers", "associativity", "cka")
_FITTED_ON = ("whole range", "two thirds of the range", "a third of the range")
_PENALTY = 0.1  # scikit-learn's 1 / C


@cache
def rows(run: str) -> pd.DataFrame:
    """For each model of a run that is not near chance: its label, signals and other measures."""
    records, settings = [], runs()[run]
    for entry, findings in settings.findings():
        truth, predictions = label(entry, settings.thirds), findings.predictions
        assert predictions is not None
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
    """The rows of the development split, which are all that a judge is fitted on."""
    table = pd.concat(map(rows, _FITTED_ON))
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
    return weights, dict(zip(TESTED_RANGES, own.round(2).tolist(), strict=True))


def left_out(table: pd.DataFrame, names: Sequence[str]) -> Array:
    """Each row's probability, by a model fitted on the development split's other families."""
    probabilities, known = np.full(len(table), np.nan), development()
    for family in table.family.unique():
        weights, intercepts = fitted(known[known.family != family], names)
        part = table[among := (table.family == family).to_numpy()]
        terms = [weight * on_log_scale(part[name]) for name, weight in weights.items() if weight]
        probabilities[among] = expit(part["transform"].map(intercepts) + sum(terms))
    return np.where(table.refused, np.nan, probabilities)
