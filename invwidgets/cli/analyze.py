"""The command `invwidgets analyze`, which tests one model."""

from __future__ import annotations

import argparse
import json
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

from invwidgets.cli import shared
from invwidgets.cli.terminal import print_line
from invwidgets.options import FitOptions, StudyOptions, check_max_drop
from invwidgets.validation import confidence_level

if TYPE_CHECKING:
    from invwidgets.result import Result
    from invwidgets.scores.answer import Check

_FRAGILE_IMAGES_LISTED = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `invwidgets analyze` to `parser`."""
    shared.add_model_arguments(parser)
    add = shared.add_answer_arguments(parser)
    add("--out", metavar="FILE", help="save the result, for invwidgets.load")
    add("--html", metavar="FILE", help="write an interactive page")


def run(options: argparse.Namespace) -> int:
    """Analyze the model, print the answer, write the files, and return the exit status."""
    sweep = shared.sweep_from(options)
    shared.check_outputs(options, ["out", "html"], [options.model, options.checkpoint])

    from invwidgets.api import analyze
    from invwidgets.models.loading import load_model
    from invwidgets.result import findings_of
    from invwidgets.views.text import as_text

    max_drop, confidence = check_max_drop(options.max_drop), confidence_level(options.confidence)
    with redirect_stdout(sys.stderr):  # What a model prints must not mix with the answer.
        result = analyze(
            load_model(options.model, options.checkpoint),
            shared.data_of(options),
            sweep,
            **shared.keywords_of(options, (StudyOptions, FitOptions)),
        )
    check = result.check(max_drop, confidence=confidence)
    answer = _answer(result, check, max_drop, confidence)
    files = ", ".join(image["file"] for image in answer["fragile"]) or "none"
    text = as_text(findings_of(result), max_drop, confidence)
    text = shared.with_flags(f"{text}\n  The most fragile images: {files}.\n\n{check}", options)
    print_line(json.dumps(answer, indent=2, allow_nan=False) if options.json else text, sys.stdout)
    if options.out:
        result.save(options.out)
    if options.html:
        result.to_html(options.html, max_drop=max_drop)
    return shared.STATUS[check.label]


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
        "slices": records(check.slices),
        "fragile": records(images[images["fragile"]].drop(columns="fragile")),
        "notes": result.notes,
        "settings": result.settings,
    }
