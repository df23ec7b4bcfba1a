"""Every task gives the same scores through every entry point, from every form of data."""

import json
import shutil
import sys
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch
from distributed import Client
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

import invwidgets as iw
from invwidgets.cli import main
from tests.engine import models
from tests.engine.models import IMAGES, LABELS, MASKS

SWEEP = iw.rotation(values=[-20, 0, 12])
SHARED = {"samples": 150, "seed": 3}
FITS, QUIET = {"lambdas": 2}, {"progress": False}
FULL = {"stop_early": False}


class Case(NamedTuple):
    model: object
    targets: np.ndarray
    options: dict


# A new task joins by one line.
TASKS = {
    "classification": Case(models.classifier, LABELS, {}),
    "top 3": Case(models.classifier, LABELS, {"top_k": 3}),
    "output": Case(models.with_extras, LABELS, {"task": iw.tasks.Classification(output="scores")}),
    "multilabel": Case(models.tagger, models.TAGS, {"task": "multilabel"}),
    "regression": Case(models.gauge, models.LEVELS, {"task": iw.tasks.Regression(0.05)}),
    "embedding": Case(models.embedder, LABELS, {"task": "embedding", "top_k": 2}),
    "retrieval": Case(models.embedder, LABELS, {"task": "retrieval"}),
    "verification": Case(models.embedder, LABELS, {"task": "verification", "false_accept": 0.05}),
    "segmentation": Case(models.segmenter, MASKS, {}),
    "score": Case(models.classifier, LABELS, {"score": models.probability_of_label}),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("forms")
    for name, arrays in (("images", IMAGES), ("masks", MASKS)):
        for path, array in zip(files(root, name), arrays, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(path)
    shutil.make_archive(root / "images", "zip", root / "images")
    names = [path.relative_to(root) for path in files(root)]
    pd.DataFrame({"path": names, "label": LABELS}).to_csv(root / "table.csv", index=False)
    return root


def files(root, kind="images"):
    return [root / kind / f"{label:02}" / f"{at:03}.png" for at, label in enumerate(LABELS)]


def as_dataset(targets):
    return TensorDataset(torch.tensor(IMAGES[:, None]) / 255, torch.tensor(targets))


FORMS = {
    "arrays": lambda root, targets: (IMAGES, targets),
    "tensors": lambda root, targets: as_dataset(targets).tensors,
    "pictures": lambda root, targets: (list(map(Image.fromarray, IMAGES)), list(targets)),
    "paths": lambda root, targets: (files(root), targets),
    "dataset": lambda root, targets: as_dataset(targets),
    "loader": lambda root, targets: DataLoader(as_dataset(targets), batch_size=32),
}
FORMS_OF_LABELS = {
    "folder": lambda root, _: root / "images",
    "zip": lambda root, _: root / "images.zip",
    "table": lambda root, _: root / "table.csv",
    "frame": lambda root, _: pd.DataFrame({"path": map(str, files(root)), "label": LABELS}),
    "function": lambda root, _: (root / "images", lambda path: int(path.parent.name)),
}
FORMS_OF_MASKS = {"two folders": lambda root, _: (root / "images", root / "masks")}


def forms_of(case):
    own = {id(LABELS): FORMS_OF_LABELS, id(MASKS): FORMS_OF_MASKS}
    return FORMS | own.get(id(case.targets), {})


def scores_of(found):
    """The (τ, n) scores of a check, an audit or a result, with the items in a standard order."""
    if isinstance(found, iw.Result):
        scores = found._findings.table.swept
        np.testing.assert_allclose(found.check().drop, scores[1].mean() - scores.mean(1), 0, 1e-12)
    else:
        scores = getattr(found, "scores", None)
        scores = found[SWEEP.name].scores if scores is None else scores
    return scores[:, np.lexsort(scores.round(5))]


def waited(widget):
    try:
        return widget.wait()
    finally:
        widget.close()


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with Client(processes=False, set_as_default=False, **options) as dask:
        yield dask


def in_python(model, data, options, client, folder):
    def survey(name, sweep, **more):
        found = iw.survey({"m": model}, data, sweep, folder=folder / name, client=client, **more)
        assert not found.failures
        return found.result("m")

    one, suite = (model, data, SWEEP), (model, data, [SWEEP])
    yield "check", iw.check(*one, **options, **FULL, **QUIET)
    yield "audit", iw.audit(*suite, **options, **FULL, **QUIET)
    yield "analyze", iw.analyze(*one, **options, **FITS, **QUIET)
    yield "explore", waited(iw.explore(*one, **options, **FITS))
    yield "explore_audit", waited(iw.explore_audit(*suite, **options, **FULL))
    yield "survey of analyses", survey("analyses", SWEEP, **options, **FITS, **QUIET)
    yield "survey of audits", survey("audits", [SWEEP], **options, **FULL, **QUIET)


def flags_of(case, data):
    """The command's arguments; None if the data or the options are objects of Python's."""
    paths = data if isinstance(data, tuple) else (data,)
    if not all(isinstance(each, Path) for each in paths):
        return None
    flags = [f"{models.__file__}:{case.model.__name__}", paths[0], "--quiet"]
    flags += ["--masks", paths[1]] if paths[1:] else []
    for name, value in (case.options | SHARED).items():
        value = f"{models.__file__}:{value.__name__}" if callable(value) else value
        if not isinstance(value, str | int | float):
            return None
        flags += [f"--{name.replace('_', '-')}", value]
    return list(map(str, flags))


def on_the_command_line(flags, folder):
    (folder / "suite.py").write_text(f"from {__name__} import SWEEP\nsuite = [SWEEP]")
    out, values = str(folder / "out"), ["--values", *map(str, SWEEP.values)]
    main(["analyze", *flags, *values, "--out", out])
    yield "invwidgets analyze", iw.load(out)
    main(["audit", *flags, "--sweeps", f"{folder}/suite.py:suite", "--no-stop-early", "--out", out])
    yield "invwidgets audit", iw.load(out)


@cache
def expected(task):
    model, targets, options = TASKS[task]
    return iw.check(model, (IMAGES, targets), SWEEP, **options, **SHARED, **FULL, **QUIET)


@pytest.mark.slow
@pytest.mark.parametrize(("task", "form"), [(t, f) for t in TASKS for f in forms_of(TASKS[t])])
def test_the_scores_are_the_same(task, form, root, client, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", list(sys.path))
    case, wanted = TASKS[task], expected(task)
    assert wanted.drop[0] > 0.02 and wanted.scores.std(1)[0] > 0.02, "the case shows too little"
    data = forms_of(case)[form](root, case.targets)
    assert_same = partial(np.testing.assert_allclose, desired=scores_of(wanted), atol=1e-6)
    for name, found in in_python(case.model, data, case.options | SHARED, client, tmp_path):
        assert_same(scores_of(found), err_msg=name)
    if flags := flags_of(case, data):
        for name, found in on_the_command_line(flags, tmp_path):
            assert_same(scores_of(found), err_msg=name)
        capsys.readouterr()
        main(["check", *flags, "--values", *map(str, SWEEP.values), "--no-stop-early", "--json"])
        drops = [each["drop"] for each in json.loads(capsys.readouterr().out)["values"]]
        np.testing.assert_allclose(drops, wanted.drop, atol=1e-6)


def test_every_task_is_in_the_table():
    tested_apart = {"detection"}  # Its data has other forms, which tests/detection goes through.
    assert set(iw.tasks.NAMES) - tested_apart <= {expected(task).task for task in TASKS}


@pytest.mark.parametrize("task", TASKS)
def test_a_result_keeps_its_answer_in_a_file(task, tmp_path):
    model, targets, options = TASKS[task]
    result = iw.analyze(model, (IMAGES, targets), SWEEP, **options, **SHARED, **FITS, **QUIET)
    result.save(tmp_path / "result")
    for each in (result, iw.load(tmp_path / "result")):
        found, wanted = each.check(), expected(task)
        assert found.label == wanted.label and wanted.reason.startswith(found.reason)
        np.testing.assert_allclose(found.interval, wanted.interval, atol=1e-6)
    assert repr(each) == repr(result)


@pytest.mark.parametrize("top_k", [1, 3])
def test_a_repair_reports_what_a_check_finds_for_both_models(top_k):
    images = (IMAGES.repeat(3, 0) + np.random.default_rng(1).integers(0, 2, (540, 8, 8))).clip(
        0, 255
    )
    data = images.astype(np.uint8), LABELS.repeat(3)
    result = iw.analyze(models.classifier, data, SWEEP, top_k=top_k, **FITS, **QUIET)
    repair = iw.repair(result, models.classifier, data, action="refit", suite=[], **QUIET)
    assert ("best 3 classes" in repair.summary) == (top_k == 3)
    assert any("count top-1" in note for note in result.notes) == (top_k == 3)
    unseen = tuple(each[repair.indices] for each in data)
    row = repair.table().query("kind == 'worst'").iloc[0]
    for model, behavior, worst in (
        (models.classifier, repair.before, row.before),
        (repair.model, repair.after, row.after),
    ):
        scores = iw.check(model, unseen, SWEEP, top_k=top_k, **FULL, **QUIET).scores.mean(1)
        np.testing.assert_allclose(behavior.accuracy, scores)
        assert worst == pytest.approx(scores.min())
