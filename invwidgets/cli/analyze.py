"""`invwidgets analyze`."""

from __future__ import annotations

import argparse
import inspect
import json
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from invwidgets.analysis.container import check_writable
from invwidgets.analysis.options import PRECISIONS
from invwidgets.checks import confidence_level
from invwidgets.transforms.catalog import SWEEPS
from invwidgets.transforms.operation import BORDERS, INTERPOLATIONS
from invwidgets.transforms.sweep import Sweep

if TYPE_CHECKING:
    from invwidgets.measures.tolerance import Check
    from invwidgets.result import Result

_STATUS = {"within": 0, "outside": 1, "inconclusive": 3}
_PASSED_ON = (
    "layer",
    "pool",
    "size",
    "samples",
    "holdout",
    "seed",
    "device",
    "skip_broken",
    "precision",
    "cache",
    "cache_key",
)
_FRAGILE = 5


def describe(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.epilog = "Exit status: 0 within --max-drop, 1 outside, 3 inconclusive, 2 on any error."
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="a built-in name, timm:NAME, torchvision:NAME, hf:REPOSITORY, FILE.py:NAME, "
        "or a .pt2 or TorchScript file",
    )
    add(
        "data",
        metavar="DATA",
        nargs="?",
        help="a folder, ZIP file or CSV table; by default the built-in images",
    )

    add = parser.add_argument_group("sweep").add_argument
    add("--transform", choices=SWEEPS, default="rotation", metavar="NAME", help=", ".join(SWEEPS))
    add("--range", type=float, nargs=2, metavar=("LOW", "HIGH"))
    add("--steps", type=int)
    add("--axis", choices=("x", "y"))
    add("--border", choices=BORDERS)
    add("--fill", type=float, help="the gray of the border, from 0 to 1")
    add("--interpolation", choices=INTERPOLATIONS)

    add = parser.add_argument_group("model and images, as in invwidgets.analyze").add_argument
    add("--checkpoint", type=Path, metavar="FILE", help="a state dict to load into MODEL")
    add("--preprocess", metavar="FILE.py:NAME", help="a function of a batch of images")
    add(
        "--head-classes",
        nargs="+",
        metavar="NAME",
        help="the classes in the order of the outputs, or LABEL=OUTPUT for each label",
    )
    add("--layer")
    add("--pool", choices=("auto", "mean", "cls", "none"))
    add("--size", type=int, metavar="PIXELS")
    add("--samples", type=int, metavar="COUNT")
    add("--holdout", type=float, metavar="SHARE")
    add("--seed", type=int)
    add("--device")
    add("--skip-broken", action="store_true")
    add("--precision", choices=PRECISIONS)
    add("--no-cache", dest="cache", action="store_false", help="keep no features on disk")
    add("--cache-key", metavar="TEXT", help="lets a plain function's features be cached")

    add = parser.add_argument_group("answer").add_argument
    add("--max-drop", type=float, default=0.01, metavar="SHARE", help="default: 0.01, one point")
    add("--confidence", type=float, default=0.95, metavar="LEVEL", help="default: 0.95")
    add("--out", metavar="FILE", help="save the result, for invwidgets.load")
    add("--html", metavar="FILE", help="write an interactive page")
    add("--json", action="store_true", help="print JSON instead of text")
    add("--quiet", action="store_true", help="show no progress")


def run(options: argparse.Namespace) -> int:
    """Analyze, write, and print the answer."""
    sweep = _sweep(options)
    outputs = [check_writable(path) for path in (options.out, options.html) if path]
    inputs = [options.model.rpartition(":")[0], options.model, options.data, options.checkpoint]
    if len({*outputs} - {Path(path).resolve() for path in inputs if path}) < len(outputs):
        raise ValueError("--out and --html would overwrite an input or each other. Rename them.")

    from invwidgets.api import analyze
    from invwidgets.cli.models import imported, load_model
    from invwidgets.measures.tolerance import check_max_drop

    max_drop, confidence = check_max_drop(options.max_drop), confidence_level(options.confidence)
    given = {name: value for name in _PASSED_ON if (value := getattr(options, name)) is not None}
    with redirect_stdout(sys.stderr):  # What a model prints must not mix with the answer.
        result = analyze(
            load_model(options.model, options.checkpoint),
            options.data,
            sweep,
            preprocess=imported(options.preprocess) if options.preprocess else None,
            head_classes=_head_classes(options.head_classes),
            progress=not options.quiet,
            **given,
        )
    if options.out:
        result.save(options.out)
    if options.html:
        result.to_html(options.html, max_drop=max_drop)
    check = result.check(max_drop, confidence=confidence)
    answer = _answer(result, check, max_drop, confidence)
    files = ", ".join(image["file"] for image in answer["fragile"]) or "none flips"
    text = with_flags(f"{result}\n  The most fragile images: {files}.\n\n{check}")
    encoding = sys.stdout.encoding or "utf-8"
    readable = text.encode(encoding, "replace").decode(encoding)
    print(json.dumps(answer, indent=2, allow_nan=False) if options.json else readable)
    return _STATUS[check.label]


def with_flags(message: str) -> str:
    """A message of the Python API, with its keywords as this command spells them."""
    keywords = "|".join((*_PASSED_ON, "preprocess", "head_classes", "steps"))
    return re.sub(
        rf"\b({keywords})=(True|(?=[\w\"']))?",
        lambda found: "--" + found[1].replace("_", "-") + " " * (found[2] == ""),
        message,
    )


def _sweep(options: argparse.Namespace) -> Sweep:
    make = SWEEPS[options.transform]
    known, settings = inspect.signature(make).parameters, {}
    for name in ("steps", "axis", "border", "fill", "interpolation"):
        if (value := getattr(options, name)) is not None:
            if name not in known:
                raise ValueError(f"--{name} does not apply to {options.transform}. Leave it out.")
            settings[name] = value
    if "seed" in known and options.seed is not None:
        settings["seed"] = options.seed
    return make(*options.range or (), **settings)


def _head_classes(entries: list[str] | None) -> list[str] | dict[str, list[int | str]] | None:
    if not entries or not all("=" in entry for entry in entries):
        return entries
    told: dict[str, list[int | str]] = {}
    for label, _, output in (entry.rpartition("=") for entry in entries):
        told.setdefault(label, []).append(int(output) if output.isdecimal() else output)
    return told


def _answer(result: Result, check: Check, max_drop: float, confidence: float) -> dict[str, Any]:
    images = result.table("images").head(_FRAGILE)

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
        "verdict": {"label": result.verdict.label, "reasons": result.verdict.reasons},
        "behavior": records(behavior),
        "fragile": records(images[images["flips"] > 0]),
        "notes": result.notes,
        "settings": result.settings,
    }
