"""What is pinned of release 0.1.0 (commit a9a9c13), through its public API alone.

`python -m tests.release.cases`, run against that commit, wrote tests/samples/release-0.1.0. Never
write those files with later code: they are what later code is held against.
"""

import contextlib
import dataclasses
import inspect
import io
import json
import re
import tempfile
from pathlib import Path

import ipywidgets
import joblib
import numpy as np
import torch

import invwidgets as iw
from invwidgets import lessons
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


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [
        [
            each.name,
            each.kind.name,
            "required" if each.default is each.empty else repr(each.default),
        ]
        for each in found
    ]


def members(instance):
    """Each public attribute that a plain box lacks: a method's parameters, or else None."""
    inherited = set(dir(ipywidgets.VBox)) if isinstance(instance, ipywidgets.Widget) else set()
    names = [name for name in dir(instance) if not name.startswith("_") and name not in inherited]
    methods = {name for name in names if inspect.isfunction(getattr(type(instance), name, None))}
    return {
        name: parameters(getattr(instance, name)) if name in methods else None for name in names
    }


def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([command, "--help"])
    return sorted(set(re.findall(r"(?<=\[)--[a-z-]+|--out", text.getvalue())))


def surface(folder):
    """Every public name with its arguments, each widget's traits, and the command's flags."""
    few = {"sweep": SWEEP, "samples": 120}
    result = iw.analyze("no-augmentation", **few, **QUIET)
    x, y = drifting_features(0.2)[0][:2]
    study = iw.rating_study("rater", path=Path(folder) / "ratings.json")
    widgets = {
        "explorer": iw.explore(**few, background=False),
        "viewer": iw.explore(result),
        "pair": iw.explore_pair(**few, background=False),
        "repair widget": iw.explore_repair(result, "no-augmentation", background=False),
        "gallery": iw.gallery(),
        "playground": iw.playground(),
        "rating study": study,
        "turntable": lessons.Turntable(iw.analyze("untrained", samples=40, lambdas=2, **QUIET), 0),
    }
    returned = {
        "result": result,
        "verdict": result.verdict,
        "check": result.check(),
        "behavior": result.behavior,
        "sweep": SWEEP,
        "path": iw.sparse_path(x, np.arange(len(x)) % 3),
        "depth profile": iw.depth_profile("untrained", **few, **QUIET),
        "comparison": widgets["pair"].wait(),
        "repair": widgets["repair widget"].wait(),
        "clouds": iw.point_clouds(),
        "survey": iw.load_survey(),
        "ratings": study.ratings,
        "streaming": iw.StreamingCKA(),
        "interval": iw.cka_interval(x, y),
        "report": iw.testing.check_similarity(iw.cka),
    }
    functions = {
        **{name: getattr(iw, name) for name in iw.__all__ if name not in ("Result", "Survey")},
        **{f"testing.{name}": getattr(iw.testing, name) for name in iw.testing.__all__},
        **{f"lessons.{name}": getattr(lessons, name) for name in lessons.__all__},
    }
    boxes = set(ipywidgets.VBox.class_trait_names())
    found = {
        "names": list(iw.__all__),
        "functions": {name: parameters(function) for name, function in functions.items()},
        "members": {name: members(each) for name, each in (widgets | returned).items()},
        "verdict fields": [field.name for field in dataclasses.fields(result.verdict)],
        "traits": {
            name: {
                trait: repr(getattr(widget, trait))
                for trait in widget.trait_names()
                if trait not in boxes and not trait.startswith("_")
            }
            for name, widget in widgets.items()
        },
        "flags": {command: flags(command) for command in ("analyze", "survey")},
    }
    for widget in widgets.values():
        widget.close()
    return found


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
    with tempfile.TemporaryDirectory() as folder:
        pinned = {
            "surface": surface(folder),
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
