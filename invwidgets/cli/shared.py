"""The arguments that `check`, `audit`, `analyze` and `survey` share."""

import argparse
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import fields
from pathlib import Path
from typing import Any

from invwidgets import tasks
from invwidgets.cli.terminal import print_after_interrupt
from invwidgets.options import CONVENTIONS, POOLS, PRECISIONS, CheckOptions, StudyOptions
from invwidgets.runtime.files import check_writable
from invwidgets.transforms.builtin import SWEEPS
from invwidgets.transforms.settings import BORDERS, INTERPOLATIONS, KINDS
from invwidgets.transforms.sweep import Sweep

STATUS = {"within": 0, "outside": 1, "inconclusive": 3}

# The keywords that have a flag, which messages are to name in their place.
_FLAGGED = {each.name for each in fields(StudyOptions)} - {"layout", "groups"}
_OF_TASKS = (
    *("ignore", "mask_values", "class_names", "overlapping"),
    *("threshold", "tolerance", "gallery", "iou", "min_confidence"),
)
_FLAGGED |= {
    "time_limit",
    "baseline_name",
    "holdout",
    "min_score",
    "steps",
    "values",
    "stop_early",
    *_OF_TASKS,
}
_LITERAL = r"""True|False|-?\d+(?:\.\d+)?|"[^"]*"|'[^']*'|\[[^]]*]|\([^)]*\)|[A-Z]+"""
_KEYWORD = rf"(?<![^\s(])({'|'.join(_FLAGGED)})=({_LITERAL})?(?=[.,;:)]*(?:\s|$))"


def add_model_arguments(
    parser: argparse.ArgumentParser, fits: bool = True, one_sweep: bool = True
) -> None:
    """Add the arguments of a command that tests one model. `fits` says that it fits layers."""
    parser.epilog = "Exit status: 0 within --max-drop, 1 outside, 3 inconclusive, 2 on any error."
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="a built-in name, timm:NAME, torchvision:NAME, hf:REPOSITORY, FILE.py:NAME, "
        "or a .onnx, .pt2 or TorchScript file",
    )
    add(
        "data",
        metavar="DATA",
        nargs="?",
        help="a folder, ZIP file, CSV table or YOLO's data.yaml; by default the built-in images",
    )
    add("--checkpoint", type=Path, metavar="FILE", help="weights to load into MODEL")
    add_study_arguments(parser, fits, one_sweep)


def add_answer_arguments(parser: argparse.ArgumentParser) -> Callable[..., Any]:
    """Add the limit, and the form of the answer. Returns what adds more to their group."""
    add = parser.add_argument_group("answer").add_argument
    add("--max-drop", type=float, default=0.01, metavar="SHARE", help="default: 0.01, one point")
    add("--confidence", type=float, default=0.95, metavar="LEVEL", help="default: 0.95")
    add("--json", action="store_true", help="print JSON instead of text")
    add("--quiet", action="store_true", help="show no progress")
    return add


def add_check_arguments(parser: argparse.ArgumentParser) -> Callable[..., Any]:
    """Add the arguments on the answer of a check. Returns what adds more to their group."""
    add = add_answer_arguments(parser)
    add("--min-score", type=float, metavar="SHARE", help="a floor for the untransformed score")
    add("--no-stop-early", dest="stop_early", action="store_false", help="score everything")
    add("--time-limit", type=float, metavar="SECONDS", help="then print what is known")
    add("--name", help="what to call MODEL; by default its checkpoint's name, or its own")
    return add


def _add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("sweep").add_argument
    add("--transform", choices=SWEEPS, default="rotation", metavar="NAME", help=", ".join(SWEEPS))
    add("--range", type=float, nargs=2, metavar=("LOW", "HIGH"))
    add("--steps", type=int)
    add("--values", type=float, nargs="+", metavar="VALUE", help="in place of a range and steps")
    add("--axis", choices=("x", "y"))
    add("--border", choices=BORDERS)
    add("--fill", type=float, help="the gray of the border, from 0 to 1")
    add("--interpolation", choices=INTERPOLATIONS)


def add_study_arguments(
    parser: argparse.ArgumentParser, fits: bool = True, one_sweep: bool = True
) -> None:
    """Add the sweep's arguments, and those of `analyze`; without `fits`, all but the split's."""
    if one_sweep:
        _add_sweep_arguments(parser)
    add = parser.add_argument_group("model and images, as in invwidgets.analyze").add_argument
    add(
        "--preprocess",
        metavar="NAME",
        help=f"{', '.join(CONVENTIONS)}, any with -bgr; or FILE.py:NAME, a function of a batch",
    )
    add(
        "--head-classes",
        nargs="+",
        metavar="NAME",
        help="the classes in the order of the outputs, or LABEL=OUTPUT for each label",
    )
    add("--task", choices=("auto", *tasks.NAMES), help="what the model's outputs are")
    add(
        "--label-column",
        nargs="+",
        metavar="COLUMN",
        help="the table's column of labels, or several",
    )
    add(
        "--masks",
        metavar="FOLDER",
        help="a segmenter's masks, named as their images are; or FILE.py:NAME, a function from an "
        "image's path to its mask's",
    )
    add("--mask-values", type=int, nargs="+", metavar="VALUE", help="each class's value in them")
    add("--ignore", type=int, metavar="VALUE", help="that of their pixels that are not scored")
    add("--class-names", nargs="+", metavar="NAME", help="of a segmenter's outputs")
    add("--overlapping", action=argparse.BooleanOptionalAction, help="a pixel has several classes")
    add("--annotations", metavar="FILE", help="a detector's: COCO's JSON, or a folder of VOC's XML")
    add("--iou", type=float, metavar="SHARE", help="from which a box finds its object")
    add("--min-confidence", type=float, metavar="SHARE", help="from which a detection counts")
    add("--threshold", type=float, metavar="SHARE", help="for --task multilabel")
    add("--tolerance", type=float, metavar="ERROR", help="for --task regression")
    add("--gallery", metavar="DATA", help="for --task retrieval: the images that are searched")
    add("--top-k", type=int, metavar="COUNT")
    add("--false-accept", type=float, metavar="SHARE")
    add("--score", metavar="FILE.py:NAME", help="fn(outputs, reference_outputs, targets)")
    add("--layer")
    add("--pool", choices=POOLS)
    add("--size", type=int, nargs="+", metavar="PIXELS", help="the side, or the height and width")
    add(
        "--value-range",
        type=float,
        nargs=2,
        metavar=("BLACK", "WHITE"),
        help="of the stored values, such as 0 4095 for 12-bit data",
    )
    add(
        "--by",
        action="append",
        metavar="COLUMN",
        help="slices to judge, from the table; or FILE.py:NAME, a function of a path",
    )
    add("--max-slice-drop", type=float, metavar="SHARE", help="default: --max-drop and 0.1 more")
    add("--samples", type=int, metavar="COUNT")
    if fits:
        add("--holdout", type=float, metavar="SHARE")
    add("--seed", type=int)
    add("--device")
    add("--skip-broken", action="store_true")
    add("--precision", choices=PRECISIONS)
    add("--no-cache", dest="cache", action="store_false", help="keep no features on disk")
    add("--cache-key", metavar="TEXT", help="lets the outputs of your own code be kept on disk")


def check_outputs(options: argparse.Namespace, flags: list[str], inputs: list[Any]) -> None:
    """Refuse, before any work, files that cannot be written or that would replace another.

    `flags` name the outputs. `inputs` are the files that the command reads beside the shared ones.
    """
    inputs = [
        *inputs,
        options.data,
        options.annotations,
        options.score,
        options.preprocess,
        *(options.by or ()),
    ]
    taken = {Path(re.sub(r"(?<=\.py):\w+$", "", str(each))).resolve() for each in inputs if each}
    for flag in flags:
        if (path := getattr(options, flag)) and path != "-":
            if check_writable(path) in taken:
                raise ValueError(f"--{flag} would overwrite an input or another output. Rename it.")
            taken.add(check_writable(path))


def data_of(options: argparse.Namespace) -> Any:
    """The argument `data` that DATA gives, with --masks or --annotations."""
    if options.masks and options.annotations:
        raise ValueError("--masks are a segmenter's, and --annotations a detector's. Give one.")
    if (options.masks or options.annotations) and not options.data:
        flag = "--masks" if options.masks else "--annotations"
        raise ValueError(f"{flag} needs the folder of their images as DATA.")
    if options.annotations:
        return options.data, options.annotations
    if not options.masks:
        return options.data
    from invwidgets.models.loading import imported

    return options.data, imported(options.masks) if ".py:" in options.masks else options.masks


def keywords_of(
    options: argparse.Namespace, kinds: tuple[Any, ...] = (StudyOptions, CheckOptions)
) -> dict[str, Any]:
    """The keywords that the parsed arguments give for those `kinds` of options, and `progress`."""
    from invwidgets.models.loading import imported

    given: dict[str, Any] = {
        each.name: getattr(options, each.name, None) for kind in kinds for each in fields(kind)
    }
    given["score"] = options.score and imported(options.score)
    if options.preprocess and ".py" in options.preprocess:
        given["preprocess"] = imported(options.preprocess)
    given["task"] = _task(options)
    if options.size and len(options.size) == 1:
        given["size"] = options.size[0]
    given["by"] = options.by and [imported(each) if ".py:" in each else each for each in options.by]
    given |= {"head_classes": _head_classes(options.head_classes), "progress": not options.quiet}
    return {name: value for name, value in given.items() if value is not None}


def name_of(model: str, checkpoint: Path | None, other: Path | None = None) -> str:
    """What to call a model: by its `checkpoint`, with the folder if an `other` has that name."""
    if checkpoint is None:
        return Path(model).name if ".py:" in model or Path(model).is_file() else model
    return str(checkpoint) if other and other.name == checkpoint.name else checkpoint.name


@contextmanager
def printing_if_interrupted(text_of: Callable[[Any], str]) -> Iterator[None]:
    """Keep standard output for the answer, and on Ctrl-C print what is known of that."""
    from invwidgets.scores.pausing import Interrupted

    try:
        with redirect_stdout(sys.stderr):
            yield
    except Interrupted as interrupt:
        print_after_interrupt(text_of(interrupt.answer))
        raise


def with_flags(message: str, options: argparse.Namespace) -> str:
    """A message of the Python API, with its keywords as this command spells them.

    A keyword stands between words, so the names of files stay as they are.
    """
    given = " ".join(map(str, vars(options).values()))

    def flag(match: re.Match[str]) -> str:
        name, value = match[1], (match[2] or "").removesuffix("True")
        if match[0] in given:
            return match[0]
        if (name, value) in (("stop_early", "False"), ("overlapping", "False")):
            return f"--no-{name.replace('_', '-')}"
        value = value.upper() if value == "(black, white)" else value
        words = re.sub(r"""[][(),"']""", "", value)
        return f"--{name.replace('_', '-')} {words}".rstrip()

    def task(match: re.Match[str]) -> str:
        settings = match[2].replace(", ", " ", match[2].count("=") - 1)
        return f"--task {match[1].lower()} {settings}".rstrip()

    message = re.sub(r"task=iw\.tasks\.(\w+)\(([^()]*)\)", task, message)
    return re.sub(_KEYWORD, flag, message)


def sweep_from(options: argparse.Namespace) -> Sweep:
    """The sweep that the arguments describe."""
    kind, settings = KINDS[options.transform], {}
    applicable = {
        "steps": True,
        "values": True,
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


def _task(options: argparse.Namespace) -> Any:
    """The argument `task`, as an object if any of its own options are given."""
    given = {name: value for name in _OF_TASKS if (value := getattr(options, name)) is not None}
    if not given:
        return options.task
    assumed = "detection" if given.keys() & {"iou", "min_confidence"} else "segmentation"
    name = assumed if options.task in (None, "auto") else options.task
    kind = getattr(tasks, tasks.NAMES[name])
    for each in given.keys() - {each.name for each in fields(kind)}:
        raise ValueError(f"{each}= does not apply to --task {name}. Name the task that it is of.")
    return kind(**given)


def _head_classes(entries: list[str] | None) -> list[str] | dict[str, list[int | str]] | None:
    if not entries or not all("=" in entry for entry in entries):
        return entries
    outputs: dict[str, list[int | str]] = {}
    for label, _, output in (entry.rpartition("=") for entry in entries):
        outputs.setdefault(label, []).append(int(output) if output.isdecimal() else output)
    return outputs
