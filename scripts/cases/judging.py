"""Fits the verdict's calibration on the development cases, and prints the tables of its docs."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from invwidgets.metrics import calibration
from invwidgets.metrics.agreement import cohen
from invwidgets.metrics.behavior import HEAD_TOLERANCE
from invwidgets.metrics.calibration import Calibration, on_log_scale, shipped
from invwidgets.validation import Array
from scripts.cases.measuring import FOLDER
from scripts.repository.figures import show
from scripts.repository.labels import CLOSE_CALL, NEAR_CHANCE

METHOD, BAND = 2, [0.3, 0.7]
_PENALTY = 0.1  # scikit-learn's 1 / C
_LARGE_LOSS, _NEAR = 0.08, 0.03


def cases(split: str) -> pd.DataFrame:
    """The measured cases of `split` whose model is not near chance, with their computed labels."""
    table = pd.read_csv(FOLDER / f"{split}.csv").query(f"accuracy >= {NEAR_CHANCE}")
    return table.assign(variant=table.loss > HEAD_TOLERANCE)


def repository(split: str) -> pd.DataFrame:
    """The same for the 600 reference models, each over its whole range."""
    return cases("repository").query(f"split == '{split}'").assign(kind="zoo")


def calibrate() -> None:
    """Write the package's calibration. Each kind of model has the same weight in the fit.

    The combined probe's share is the one that misses the fewest large losses, and then fits best.
    """
    table = pd.concat([cases("development"), repository("development")]).query("judged")
    weights = len(table) / table.kind.nunique() / table.groupby("kind").kind.transform("size")
    fits = []
    for share in np.linspace(0, 1, 11).round(1).tolist():
        mean_loss = share * table.combined_probe + (1 - share) * table.probe
        signal = np.column_stack([on_log_scale(mean_loss), table["transform"] == "scaling"])
        model = LogisticRegression(C=1 / _PENALTY).fit(signal, table.variant, weights)
        chance = model.predict_proba(signal)[:, 1]
        missed = ((chance < BAND[0]) & (table.loss > _LARGE_LOSS)).sum()
        error = missed, log_loss(table.variant, chance, sample_weight=weights)
        slope, offset = model.coef_[0].round(2).tolist()
        fits.append((error, share, slope, round(model.intercept_.item(), 2), offset))
    content = asdict(Calibration(METHOD, *min(fits)[1:], BAND))
    calibration.FILE.write_text(json.dumps(content, indent=1) + "\n")
    shipped.cache_clear()


def probabilities(table: pd.DataFrame) -> Array:
    """Each case's probability by the shipped calibration; NaN where the verdict gives none."""
    found = list(map(shipped().probability, table.combined_probe, table.probe, table["transform"]))
    return np.where(table.judged, found, np.nan)


def judge(split: str) -> None:
    """Print the tables for `split`. Nothing may be changed on the strength of the final one."""
    table = cases(split)
    parts = {"All": table} | dict(list(table.groupby("kind")))
    close = {"Close calls": table[table.loss.between(*CLOSE_CALL)]}
    zoo = repository(split)
    others = {"Repository": zoo} | {f"Repository, {k}": v for k, v in zoo.groupby("transform")}
    show(
        ["Cases", "Number", "Models", "Variant", "Inconclusive", "κ", "κ, forced", "Missed"],
        ([name, *_verdict_scores(part)] for name, part in (parts | close | others).items()),
    )
    names = ["combined_probe", "probe", "combined_layer"]
    show(
        ["Area under the ROC curve", *names],
        (
            [name, *(f"{roc_auc_score(part.variant, part[each]):.2f}" for each in names)]
            for name, part in parts.items()
        ),
    )
    show(
        ["Cases", "Number", "Within 3 points", "Mean error in points", "Interval holds the gain"],
        ([name, *_diagnosis_scores(part)] for name, part in parts.items()),
    )


def _verdict_scores(table: pd.DataFrame) -> list[object]:
    chance, variant, models = probabilities(table), table.variant.to_numpy(), table.model.to_numpy()
    decided, forced = (chance < BAND[0]) | (chance > BAND[1]), ~(chance <= 0.5)
    return [
        *(len(table), len(set(models)), variant.sum(), f"{100 * np.mean(~decided):.0f} %"),
        cohen(variant[decided], forced[decided], models[decided]),
        cohen(variant, forced, models),
        int(((chance < BAND[0]) & (table.loss > _LARGE_LOSS)).sum()),
    ]


def _diagnosis_scores(table: pd.DataFrame) -> list[object]:
    errors = (table.new_head - table.refit_gain).abs()
    covered = table.refit_gain.between(table.new_head_low, table.new_head_high)
    shares = [f"{100 * each.mean():.0f} %" for each in (errors <= _NEAR, covered)]
    return [len(table), shares[0], f"{100 * errors.mean():.1f}", shares[1]]
