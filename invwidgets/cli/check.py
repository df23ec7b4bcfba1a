"""The command `invwidgets check`, which says whether one model holds."""

from __future__ import annotations

import argparse
import json
import math
import sys
from typing import TYPE_CHECKING, Any

from invwidgets.cli import shared
from invwidgets.cli.terminal import print_line

if TYPE_CHECKING:
    from invwidgets.checks.result import ModelCheck


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `invwidgets check` to `parser`."""
    shared.add_model_arguments(parser, fits=False)
    shared.add_check_arguments(parser)


def run(options: argparse.Namespace) -> int:
    """Check the model, print the answer, and return the exit status."""
    sweep, data = shared.sweep_from(options), shared.data_of(options)

    from invwidgets.checks.api import check
    from invwidgets.models.loading import load_model

    def text_of(answer: ModelCheck) -> str:
        if options.json:
            return json.dumps(_as_json(answer, options), indent=2, allow_nan=False)
        return shared.with_flags(str(answer), options)

    name = options.name or shared.name_of(options.model, options.checkpoint)
    with shared.printing_if_interrupted(text_of):
        model, keywords = load_model(options.model, options.checkpoint), shared.keywords_of(options)
        answer = check(model, data, sweep, time_limit=options.time_limit, name=name, **keywords)
    print_line(text_of(answer), sys.stdout)
    return shared.STATUS[answer.label]


def _as_json(answer: ModelCheck, options: argparse.Namespace) -> dict[str, Any]:
    """What --json prints. docs/formats.md describes it."""

    def number(value: float) -> float | None:
        return None if math.isnan(value) else float(value)

    return {
        "format": "invwidgets check",
        "version": 1,
        "check": {
            "label": answer.label,
            "reason": answer.reason,
            "max_drop": options.max_drop,
            "confidence": options.confidence,
            "min_score": options.min_score,
            "max_slice_drop": answer._findings.limits.slice_limit,
            "safe_range": answer.safe_range,
            "breaks_at": answer.breaks_at,
            "more_images": answer.more_images,
        },
        "model": options.model,
        "transform": options.transform,
        "task": answer.task,
        "description": answer.description,
        "reference_score": answer.reference_score,
        "reference_images": answer.reference_images,
        "worst_case": answer.worst_case,
        "passes": answer.passes,
        "values": [
            {
                "value": value,
                "images": sum(not math.isnan(score) for score in answer.scores[step].tolist()),
                "score": number(answer.mean_scores[step]),
                "drop": number(answer.drop[step]),
                "drop_low": number(answer.interval[step, 0]),
                "drop_high": number(answer.interval[step, 1]),
                "cosine": None if answer.cosine is None else number(answer.cosine[step]),
            }
            for step, value in enumerate(answer.values.tolist())
        ],
        "slices": answer.slices.to_dict("records"),
        "fragile": answer.fragile,
        "notes": answer.notes,
    }
