"""Writes tests/samples/release-a1b28c0, through the public API alone.

Run `python -m tests.release.record_a1b28c0` against commit a1b28c0, and never with later code:
these files are what later code is held against.
"""

import json
import tempfile
from pathlib import Path

import joblib
import torch

import invwidgets as iw
from tests.docs import test_docs
from tests.release import cases
from tests.release.cases import QUIET
from tests.release.cases_a1b28c0 import (
    CASES,
    MILD,
    SAMPLED,
    SAMPLES,
    TURN,
    check_numbers,
    classifier,
    large_patterns,
    noisy_patterns,
    pixels,
    result_numbers,
    survey_numbers,
    versions,
)

FEW = {"samples": SAMPLED, "lambdas": 4, **QUIET}


def results():
    found = {}
    for name in ("classifier-arrays", "embedding", "segmenter-arrays"):
        case, kind = CASES[name], name.partition("-")[0]
        result = iw.analyze(case.model(), case.arrays(), case.sweeps[0], **case.options, **FEW)
        result.save(SAMPLES / f"{kind}.iw")
        found[kind] = result_numbers(result)
    for table in ("behavior", "classes", "images", "matrix"):
        iw.load(SAMPLES / "classifier.iw").to_csv(SAMPLES / f"classifier-{table}.csv", table)
    return found


def repairs():
    model, small, large = classifier(), noisy_patterns(), large_patterns()
    whole = iw.repair(iw.analyze(model, small, TURN, **FEW), model, small, action="refit", **QUIET)
    whole.save(SAMPLES / "repair.pt2")
    result = iw.analyze("no-augmentation", large, TURN, layer="block3", **FEW)
    inner = iw.repair(result, "no-augmentation", large, action="refit", **QUIET)
    torch.save(inner.model, SAMPLES / "head-on-a-layer.pt")
    return {
        "repair.pt2": whole.model(pixels(small[0])).tolist(),
        "head-on-a-layer.pt": inner.model(pixels(large[0])).tolist(),
    }


def estimator():
    features, labels, _ = cases.drifting_features(0)
    fitted = iw.SparseLinearClassifier().fit(features[0], labels)
    joblib.dump(fitted, SAMPLES / "estimator.joblib")
    return fitted.decision_function(features[0, :8]).tolist()


def surveys():
    """Each folder has had two runs, of which the second left out one model and failed on one."""
    data, found = noisy_patterns(), {}
    for name, sweep, options in (
        ("analyses", TURN, FEW),
        ("audits", [TURN, MILD], {"samples": SAMPLED, **QUIET}),
    ):
        folder = SAMPLES / f"survey-of-{name}"
        first = {"kept": classifier(), "left": classifier().insert(0, torch.nn.AvgPool2d(3, 1, 1))}
        second = {"kept": classifier(), "broken": torch.nn.Linear(3, 3)}
        for models in (first, second):
            metadata = {model: {"epoch": len(model)} for model in models}
            iw.survey(models, data, sweep, folder=folder, metadata=metadata, workers=1, **options)
        survey = iw.load_survey(folder)
        survey.to_csv(folder.with_suffix(".csv"))
        found[name] = {model: survey_numbers(survey, name, model) for model in first}
    return found


def audits_and_checks():
    audits, checks = {}, {}
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            audit = case.run(iw.audit, case.sweeps, folder, stop_early=False)
            audit.save(SAMPLES / f"{name}.iwa")
            rows = {sweep.name: check_numbers(audit[sweep.name]) for sweep in case.sweeps}
            audits[name] = {"label": audit.label, "rows": rows}
            checks[name] = {
                mode: [
                    check_numbers(case.run(iw.check, sweep, folder, stop_early=mode == "early"))
                    for sweep in case.sweeps
                ]
                for mode in ("full", "early")
            }
    return {"audits": audits, "checks": checks}


def manual():
    """Each page's programs, fenced as in the page. As text files, they are safe from ruff."""
    for page in test_docs.PAGES:
        fenced = [f"```python\n{block}```\n" for block in test_docs.blocks(page, "python")]
        shell = [each for each in test_docs.blocks(page, "sh") if each.startswith("invwidgets ")]
        fenced += [f"```sh\n{block}```\n" for block in shell]
        if fenced:
            path = SAMPLES / "manual" / page.relative_to(test_docs.ROOT).with_suffix(".txt")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("\n".join(fenced), "utf-8")


def record():
    SAMPLES.mkdir()
    manual()
    pinned = {"versions": versions(), "results": results(), "repairs": repairs()}
    pinned |= {"surveys": surveys(), "estimator": estimator(), **audits_and_checks()}
    (SAMPLES / "answer.json").write_text(json.dumps(cases.answer()["answer"]))
    (SAMPLES / "expected.json").write_text(json.dumps(pinned, separators=(",", ":")))


if __name__ == "__main__":
    record()
