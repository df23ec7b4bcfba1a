"""The arguments that `analyze` and `survey` share."""

import argparse
import re
from typing import Any

from invwidgets.options import PRECISIONS
from invwidgets.transforms.builtin import BORDERS, INTERPOLATIONS, KINDS, SWEEPS
from invwidgets.transforms.sweep import Sweep

_ANALYSIS_KEYWORDS = (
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


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the sweep's arguments, and those of `analyze`."""
    add = parser.add_argument_group("sweep").add_argument
    add("--transform", choices=SWEEPS, default="rotation", metavar="NAME", help=", ".join(SWEEPS))
    add("--range", type=float, nargs=2, metavar=("LOW", "HIGH"))
    add("--steps", type=int)
    add("--axis", choices=("x", "y"))
    add("--border", choices=BORDERS)
    add("--fill", type=float, help="the gray of the border, from 0 to 1")
    add("--interpolation", choices=INTERPOLATIONS)

    add = parser.add_argument_group("model and images, as in invwidgets.analyze").add_argument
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


def analysis_keywords(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `analyze` that the parsed arguments give."""
    from invwidgets.models.loading import imported

    given = {
        name: value for name in _ANALYSIS_KEYWORDS if (value := getattr(options, name)) is not None
    }
    return given | {
        "preprocess": imported(options.preprocess) if options.preprocess else None,
        "head_classes": _head_classes(options.head_classes),
    }


def with_flags(message: str) -> str:
    """A message of the Python API, with its keywords as this command spells them."""
    keywords = "|".join((*_ANALYSIS_KEYWORDS, "preprocess", "head_classes", "steps"))
    return re.sub(
        rf"\b({keywords})=(True|(?=[\w\"']))?",
        lambda match: "--" + match[1].replace("_", "-") + (" " if match[2] == "" else ""),
        message,
    )


def sweep_from(options: argparse.Namespace) -> Sweep:
    """The sweep that the arguments describe."""
    kind, settings = KINDS[options.transform], {}
    applicable = {
        "steps": True,
        "axis": kind.directed,
        "border": kind.geometric,
        "fill": kind.geometric,
        "interpolation": kind.geometric,
    }
    for name, applies in applicable.items():
        if (value := getattr(options, name)) is not None:
            if not applies:
                raise ValueError(f"--{name} does not apply to {options.transform}. Leave it out.")
            settings[name] = value
    if kind.seeded and options.seed is not None:
        settings["seed"] = options.seed
    return SWEEPS[options.transform](*options.range or (), **settings)


def _head_classes(entries: list[str] | None) -> list[str] | dict[str, list[int | str]] | None:
    if not entries or not all("=" in entry for entry in entries):
        return entries
    outputs: dict[str, list[int | str]] = {}
    for label, _, output in (entry.rpartition("=") for entry in entries):
        outputs.setdefault(label, []).append(int(output) if output.isdecimal() else output)
    return outputs
