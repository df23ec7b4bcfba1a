"""The tables of benchmarks/README.md."""

import time
from dataclasses import replace

import numpy as np

import invwidgets as iw
from invwidgets.models.builtin import load_builtin
from invwidgets.repairs.api import open_search
from invwidgets.repairs.arguments import repair_inputs
from invwidgets.repairs.finetune import FineTuneOptions
from invwidgets.repairs.plans import Plan
from invwidgets.repairs.search import RepairSearch
from invwidgets.runtime.progress import never_cancelled
from invwidgets.transforms.builtin import TESTED_RANGES
from invwidgets.workshop.zoo.catalog import ZooEntry, tested_sweep, zoo_entries
from scripts.repository.figures import show
from scripts.repository.labels import accuracies
from scripts.repository.training import images_for

_MODELS_FOR_EACH, _STEPS, _OFF = 10, 11, 4


def builtin_repairs() -> None:
    """The unaugmented built-in CNN over ±15°, on the 7,000 test images that no repair sees."""
    result, sweep = iw.analyze("no-augmentation", progress=False), iw.rotation(-15, 15, 13)
    models = {name: (load_builtin(name), "") for name in ("no-augmentation", "full-rotation")}
    for action in ("auto", "fine_tune"):
        started = time.monotonic()
        model = iw.repair(result, "no-augmentation", action=action, progress=False).model
        models[action] = model, f"{time.monotonic() - started:.0f} s"
    lines = []
    for name, (model, seconds) in models.items():
        curve = accuracies(model, *images_for("label"), sweep)
        lines.append([name, f"{100 * curve[6]:.1f} %", f"{100 * curve.min():.1f} %", seconds])
    show(["Model", "At 0°", "At the worst angle", "Took"], lines)


def repairs() -> None:
    """Each action's gain, on the first variant models of each transform."""
    chosen = [each for transform in TESTED_RANGES for each in _first_variant(transform)]
    gains: dict[str, list[tuple[float, float]]] = {}
    for entry in chosen:
        model, sweep = iw.repository_model(entry.name), tested_sweep(entry.transform, steps=_STEPS)
        search = open_search(
            repair_inputs(
                iw.analyze(model, None, sweep, progress=False), model, None, None, suite=[]
            ),
            False,
        )
        assert isinstance(search, RepairSearch)
        list(search.fine_tune(FineTuneOptions(), never_cancelled))
        for name, plan in _plans(search).items():
            before, after = search.before, search.behavior(plan)
            gain = after.accuracy.min() - before.accuracy.min()
            gains.setdefault(name, []).append(
                (gain, after.reference_accuracy - before.reference_accuracy)
            )
    lines = []
    for name, pairs in gains.items():
        worst, plain = 100 * np.array(pairs).T
        middle = "{:+z.1f} ({:+z.1f} to {:+z.1f})".format(*np.quantile(worst, [0.5, 0.25, 0.75]))
        figures = (text.replace("-", "−") for text in (middle, f"{np.median(plain):+z.1f}"))
        lines.append([name, *figures, f"{np.sum(worst >= 1)} of {len(worst)}"])
    show(["Action", "Gain at the worst value", "Untransformed", "Gain a point or more"], lines)


def _first_variant(transform: str) -> list[ZooEntry]:
    table = iw.load_survey().table()
    names = table.name[(table["transform"] == transform) & (table.computed_label == "variant")]
    return [zoo_entries()[name] for name in names[:_MODELS_FOR_EACH]]


def _plans(search: RepairSearch) -> dict[str, Plan]:
    off = Plan(off=tuple(sorted(search.ranked[:_OFF])))
    return {
        "Select": search.best_row(Plan("select"), None, None),
        "Merge by max": search.best_row(Plan("merge", merge="max"), None, None),
        "Merge by magnitude": search.best_row(Plan("merge"), None, None),
        "Combine": search.best_row(Plan("combine"), None, None),
        "Refit": Plan("refit"),
        f"Switch off the {_OFF} costliest": off,
        "The same, and refit": replace(off, refit=True),
        "Automatic": search.recommend()[0],
        "Fine-tune": Plan("fine_tune"),
    }
