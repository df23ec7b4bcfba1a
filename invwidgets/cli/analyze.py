"""The command `invwidgets analyze`, which tests one model."""

from __future__ import annotations

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from invwidgets.cli.options import (
    STATUS,
    add_answer_arguments,
    add_model_arguments,
    data_of,
    keywords_of,
    sweep_from,
    with_flags,
)
from invwidgets.cli.terminal import print_line
from invwidgets.options import FitOptions, StudyOptions
from invwidgets.runtime.files import check_writable
from invwidgets.validation import confidence_level

if TYPE_CHECKING:
    from invwidgets.result import Result
    from invwidgets.scores.answer import Check

_FRAGILE_IMAGES_LISTED = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `invwidgets analyze` to `parser`."""
    add_model_arguments(parser)
    add = add_answer_arguments(parser)
    add("--out", metavar="FILE", help="save the result, for invwidgets.load")
    add("--html", metavar="FILE", help="write an interactive page")


def run(options: argparse.Namespace) -> int:
    """Analyze the model, write the files, print the answer, and return the exit status."""
    sweep = sweep_from(options)
    outputs = [check_writable(path) for path in (options.out, options.html) if path]
    inputs = [options.model.rpartition(":")[0], options.model, options.data, options.checkpoint]
    if len({*outputs} - {Path(path).resolve() for path in inputs if path}) < len(outputs):
        raise ValueError("--out and --html would overwrite an input or each other. Rename them.")

    from invwidgets.api import analyze
    from invwidgets.models.loading import load_model
    from invwidgets.options import check_max_drop
    from invwidgets.result import findings_of
    from invwidgets.views.text import as_text

    max_drop, confidence = check_max_drop(options.max_drop), confidence_level(options.confidence)
    with redirect_stdout(sys.stderr):  # What a model prints must not mix with the answer.
        result = analyze(
            load_model(options.model, options.checkpoint),
            data_of(options),
            sweep,
            **keywords_of(options, (StudyOptions, FitOptions)),
        )
    if options.out:
        result.save(options.out)
    if options.html:
        result.to_html(options.html, max_drop=max_drop)
    check = result.check(max_drop, confidence=confidence)
    answer = _answer(result, check, max_drop, confidence)
    files = ", ".join(image["file"] for image in answer["fragile"]) or "none"
    text = as_text(findings_of(result), max_drop, confidence)
    text = with_flags(f"{text}\n  The most fragile images: {files}.\n\n{check}")
    print_line(json.dumps(answer, indent=2, allow_nan=False) if options.json else text, sys.stdout)
    return STATUS[check.label]


def _answer(result: Result, check: Check, max_drop: float, confidence: float) -> dict[str, Any]:
    """What --json prints. docs/formats.md describes it."""
    from invwidgets.views.packing import to_json

    images = result.table("images").head(_FRAGILE_IMAGES_LISTED)

    def records(frame: Any) -> list[dict[str, Any]]:
        return frame.astype(object).where(frame.notna(), None).to_dict("records")

    behavior = result.table("behavior").assign(
        drop_low=check.interval[:, 0], drop_high=check.interval[:, 1]
    )
    return {
        "format": "invwidgets answer",
        "version": 1,
        "check": {
            "label": check.label,
            "reason": check.reason,
            "max_drop": max_drop,
            "confidence": confidence,
            "safe_range": check.safe_range,
            "more_images": check.more_images,
        },
        "verdict": {
            "label": result.verdict.label,
            "reasons": result.verdict.reasons,
            "probability": result.verdict.probability,
        },
        "verdict_method": result.verdict.method,
        "diagnosis": to_json(result.diagnosis),
        "behavior": records(behavior),
        "fragile": records(images[images["fragile"]].drop(columns="fragile")),
        "notes": result.notes,
        "settings": result.settings,
    }
