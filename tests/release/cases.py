"""What is pinned of release 0.1.0 (commit a9a9c13), through its public API alone.

`python -m tests.release.cases`, run against that commit, wrote tests/samples/release-0.1.0. Never
write those files with later code: they are what later code is held against.
"""

import contextlib
import io
import json
from pathlib import Path

import joblib
import numpy as np
import torch

import invwidgets as iw
from invwidgets.cli import main

SAMPLES = Path(__file__).parents[1] / "samples" / "release-0.1.0"
SWEEP = iw.rotation(-12, 12, 3)
QUIET = {"progress": False}
SURVEYED = ["no-augmentation", "full-rotation"]
SURVEY_OPTIONS = {"sweep": SWEEP, "samples": 120, "lambdas": 5, "progress": False}
REPAIRS = {
    "replaced-head": ({}, {"action": "combine"}),
    "head-on-a-layer": ({"layer": "block3"}, {"action": "refit"}),
}


def drifting_features(drift, count=450):
    """Features (5, count, 20) that move further at each step, their labels, and the values."""
    random = np.random.default_rng(7)
    labels, values = np.arange(count) % 3, np.arange(-2, 3)
    base = random.normal(size=(count, 20)) + 0.6 * random.normal(size=(3, 20))[labels]
    twist = random.normal(size=(20, 20)) / np.sqrt(20)
    return np.stack([base + drift * value * base @ twist for value in values]), labels, values


def pooled_pixels(images):
    return torch.nn.functional.adaptive_avg_pool2d(images, 5).flatten(1)


def images(count=8):
    return torch.from_numpy(np.random.default_rng(0).random((count, 1, 28, 28), np.float32))


ANALYSES = {
    "features": lambda: iw.analyze_features(*drifting_features(0.25), lambdas=6, **QUIET),
    "features with options": lambda: iw.analyze_features(
        *drifting_features(0.15),
        predictions=np.random.default_rng(1).permuted(np.tile(np.arange(450) % 3, (5, 1)), axis=0),
        groups=np.arange(450) // 6,
        lambdas=[0.8, 0.3, 0.1],
        l1_ratio=0.5,
        scale="feature",
        gain="remove",
        holdout=0.4,
        measure="pwcca",
        seed=2,
        **QUIET,
    ),
    "rotation": lambda: iw.analyze("no-augmentation", None, SWEEP, samples=400, **QUIET),
    "brightness at an inner layer": lambda: iw.analyze(
        "all-three", None, iw.brightness(0.4, 1.3, 3), layer="block3", samples=300, **QUIET
    ),
    "a function without a head": lambda: iw.analyze(
        pooled_pixels, None, iw.scaling(0.8, 1.2, 3), samples=300, lambdas=8, **QUIET
    ),
}


def numbers(result):
    """All of a result's numbers and words, as JSON holds them."""
    behavior, check = result.behavior, result.check(0.05)
    arrays = {
        "indices": result.indices,
        "held_out": result.held_out,
        "lambdas": result.lambdas,
        "weight norms": np.linalg.norm(result.weights, axis=(2, 3)),
        **{name: result.matrix(name) for name in ("response", "cosine", "l2", "jaccard")},
        "variability": result.variability(),
        "cka": result.cka(),
        "plain cka": result.cka(debiased=False),
        "similarity": result.similarity(),
        "transfer": result.transfer(),
        "associativity": [result.associativity(merge=merge) for merge in ("max", "magnitude")],
        "accuracy": behavior.accuracy,
        "flip_rate": behavior.flip_rate,
        "drop interval": check.interval,
        "probability": np.nan if result.verdict.probability is None else result.verdict.probability,
    }
    settings = {k: v for k, v in result.settings.items() if k not in ("versions", "device")}
    return {
        "arrays": {name: np.asarray(value, float).tolist() for name, value in arrays.items()},
        "words": [result.verdict.label, check.label, behavior.source, result.layer],
        "validated": result.verdict.validated,
        "settings": settings,
    }


def other_numbers():
    """The numbers of the calls that return no `Result`."""
    few = {"sweep": SWEEP, "samples": 100, **QUIET}
    result = iw.analyze("no-augmentation", None, SWEEP, samples=300, lambdas=8, **QUIET)
    repair = iw.repair(result, "no-augmentation", action="combine", **QUIET)
    costs = iw.rank_features(result, "no-augmentation", **QUIET).sort_index()["cost"]
    arrays = {
        "depth": iw.depth_profile("no-augmentation", **few).matrix,
        "depth by procrustes": iw.depth_profile("untrained", measure="procrustes", **few).matrix,
        "pair": iw.compare_models("no-augmentation", "full-rotation", **few).matrix,
        "repair images": repair.indices,
        "repair before": repair.before.accuracy,
        "repair after": repair.after.accuracy,
        "feature costs": costs,
    }
    return {name: np.asarray(value, float).tolist() for name, value in arrays.items()}


def answer():
    """The command line's JSON answer."""
    arguments = ["analyze", "no-augmentation", "--steps", "3", "--samples", "200"]
    with contextlib.redirect_stdout(io.StringIO()) as text:
        status = main([*arguments, "--json", "--quiet"])
    return {"status": status, "answer": json.loads(text.getvalue())}


def record():
    SAMPLES.mkdir()
    saved = iw.analyze(
        pooled_pixels, None, iw.brightness(0.4, 1.3, 3), samples=160, lambdas=4, **QUIET
    )
    saved.save(SAMPLES / "result.iw")
    survey = iw.survey(SURVEYED, folder=SAMPLES / "survey", workers=1, **SURVEY_OPTIONS)
    survey.save(SAMPLES / "survey.iws")
    outputs = {}
    for name, (options, repair) in REPAIRS.items():
        result = iw.analyze("no-augmentation", None, SWEEP, samples=200, **options, **QUIET)
        model = iw.repair(result, "no-augmentation", **repair, **QUIET).model
        torch.save(model.half(), SAMPLES / f"{name}.pt")
        outputs[name] = model.float()(images()).tolist()
    features, labels, _ = drifting_features(0)
    estimator = iw.SparseLinearClassifier().fit(features[0], labels)
    joblib.dump(estimator, SAMPLES / "estimator.joblib")
    outputs["estimator"] = estimator.decision_function(features[0, :8]).tolist()
    pinned = {
        "analyses": {name: numbers(make()) for name, make in ANALYSES.items()},
        "others": other_numbers(),
        "saved": numbers(saved) | {"text": repr(saved), "check": repr(saved.check())},
        "survey": survey.table().to_csv(),
        "outputs": outputs,
        "command": answer(),
    }
    (SAMPLES / "expected.json").write_text(json.dumps(pinned))


if __name__ == "__main__":
    record()
