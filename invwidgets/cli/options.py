"""The arguments that `analyze` and `survey` share."""

import argparse
import inspect
import re
import sys
from typing import Any

from invwidgets.options import PRECISIONS
from invwidgets.transforms.builtin import BORDERS, INTERPOLATIONS, SWEEPS
from invwidgets.transforms.sweep import Sweep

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


def add_shared(parser: argparse.ArgumentParser) -> None:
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


def passed_on(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `analyze`."""
    from invwidgets.models.loading import imported

    given = {name: value for name in _PASSED_ON if (value := getattr(options, name)) is not None}
    return given | {
        "preprocess": imported(options.preprocess) if options.preprocess else None,
        "head_classes": _head_classes(options.head_classes),
    }


def say(text: str) -> None:
    """Print, whatever the terminal's encoding."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding))


def with_flags(message: str) -> str:
    """A message of the Python API, with its keywords as this command spells them."""
    keywords = "|".join((*_PASSED_ON, "preprocess", "head_classes", "steps"))
    return re.sub(
        rf"\b({keywords})=(True|(?=[\w\"']))?",
        lambda found: "--" + found[1].replace("_", "-") + " " * (found[2] == ""),
        message,
    )


def sweep_of(options: argparse.Namespace) -> Sweep:
    """The sweep that the arguments describe."""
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
