"""The workshop's exercises. Each function returns a hint for a wrong answer, or else None.

A function may raise on an answer of the wrong kind. The learner then hears which kind is expected.
"""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from invwidgets.api import analyze
from invwidgets.checks.api import check
from invwidgets.checks.result import ModelCheck
from invwidgets.repairs.result import Repair
from invwidgets.result import Result
from invwidgets.similarity.cka import cka
from invwidgets.similarity.properties import check_similarity
from invwidgets.surveys.survey import load_survey
from invwidgets.transforms.builtin import rotation
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array, real
from invwidgets.workshop.lessons.samples import suspect_cka


def _check_of_another_model(answer: ModelCheck) -> str | None:
    model, limits = answer._findings.model, answer._findings.limits
    if model != "full-rotation":
        return f"This is a check of {model}. Change the model's name."
    if (limits.axis.name, *limits.axis.values) != ("rotation", *range(-15, 16, 5)):
        return "This check has other angles. Pass the same sweep as before, with sweep=sweep."
    if not np.isclose(limits.max_drop, 0.02):
        return f"Your limit is {100 * limits.max_drop:g} points. One point is written as 0.01."
    if answer.label != "within":
        return f"This check is {answer.label}. Leave its other options as they were."
    return None


def _range_that_holds(answer: Any, audit: Any) -> str | None:
    low, high = sorted(map(_number, answer))
    lowest, highest = audit["white_balance"].safe_range
    if low < lowest - 1e-9 or high > highest + 1e-9:
        return "This takes in a box that is not shown to hold. One that is still open may break."
    if low > 1 + 1e-9 or high < 1 - 1e-9:
        return "The range is wider. It also takes in the untransformed tiles, at 1×."
    if low > lowest + 1e-9 or high < highest - 1e-9:
        side = "above" if high < highest - 1e-9 else "below"
        return f"That is safe, but the range is wider. A box {side} yours is shown to hold too."
    return None


def _cell_of_the_matrix(answer: float, result: Result) -> str | None:
    angles, matrix = result.values.tolist(), result.matrix()
    pairs = [
        sorted((angles[row], angles[column]))
        for row, column in np.argwhere(np.abs(matrix - _number(answer)) < 1e-9)
    ]
    if [0, 10] in pairs:
        return None
    if pairs and all(first == second for first, second in pairs):
        return (
            "That cell is on the diagonal, where an angle meets itself. Find 10° among the values."
        )
    if pairs:
        first, second = (f"{angle:g}°".replace("-", "−") for angle in pairs[0])
        return f"That cell compares {first} with {second}. Positions are not angles: 0 is −15°."
    return "No cell holds exactly this number. Take it from the matrix by its position, unrounded."


def _model_of_positive_angles(answer: str) -> str | None:
    table = load_survey().table().set_index("name")
    four = table.loc[["rotation-178", "rotation-152", "rotation-126", "rotation-139"]]
    low, high = four.loc[answer.strip(), ["low", "high"]]
    if low == 0 < high:
        return None
    if low < 0 == high:
        return "This one is dark at the bottom left, where both angles are negative."
    return "This one looks the same on both sides of 0°. Look for a single dark corner."


def _jaccard(answer: Callable[[Array, Array], Any]) -> str | None:
    a, b = np.array([0.5, 0.2, 0.1, 0, 0]), np.array([0.4, 0.2, 0, 0.3, 0])
    with_rows = np.stack([a, a]), np.stack([b, a])
    for first, second in ((a, b), with_rows):
        if callable(answer) and not _gives_one_value(answer, first, second):
            return (
                "Your function fails, or gives several numbers, for arrays of the shape "
                f"{first.shape}. Call it yourself to see why. np.sum adds up a whole array, and & "
                "and | need arrays of True and False, such as a != 0."
            )
    if answer(a, b) is ...:
        return "The function still returns the three dots. Put your formula in their place."
    if _is_near(answer(a, a), 1):
        return "Equal layers should give 0, and yours gives 1. Subtract the share from 1."
    if not _is_near(answer(a, b), 0.5) or not _is_near(answer(a[:4], a[:4] * [1, 0, 0, 0]), 2 / 3):
        return "Count where both weights are not zero, and divide by where at least one is not."
    if not _is_near(answer(-a, b), 0.5) or not _is_near(answer(a, -b), 0.5):
        return "A negative weight uses its feature too, and must not cancel a positive one."
    if not _is_near(answer(*with_rows), 2 / 7):
        return "Real layers have a row for each class. Count over the whole array."
    return None


def _associativity(answer: float) -> str | None:
    number, sweep = _number(answer), rotation(-15, 15, steps=11)

    def is_that_of(model: str) -> bool:
        result = analyze(model, sweep=sweep, progress=False)
        return _is_near(number, result.associativity("cosine", merge="magnitude"))

    if is_that_of("full-rotation"):
        return None
    if is_that_of("no-augmentation"):
        return "This is the number of no-augmentation. Analyze the other model."
    return 'Change only the model\'s name. Keep the sweep, "cosine" and merge="magnitude".'


def _change_that_cka_ignores(answer: Array, x: Array, y: Array) -> str | None:
    if np.shape(answer) != x.shape:
        return f"The answer should be x after your change, an array of the shape {x.shape}."
    if abs(cka(answer, y) - cka(x, y)) > 1e-6:
        return "The true CKA notices this change too. Only rotate, scale or shift the cloud."
    if abs(suspect_cka(np.asarray(answer), y) - suspect_cka(x, y)) <= 0.05:
        return (
            "The suspect hardly notices this. The tests above changed every column in the same "
            "way. What if you did not, and made the change large?"
        )
    return None


def _mended_cka(answer: Callable[[Array, Array], float]) -> str | None:
    x, y = np.random.default_rng(0).normal(size=(2, 20, 3))
    if callable(answer) and not _gives_one_value(answer, x.copy(), y.copy()):
        return (
            "Your function fails, or gives several numbers, for arrays of 20 rows and 3 columns. "
            "Call it yourself to see why. Such an array needs 3 means, one for each column."
        )
    passed = check_similarity(answer).passed
    failed = [name for name in passed if not passed[name]]
    if not failed:
        return None
    if failed == ["purity"]:
        return "The numbers are right, but it changes the caller's arrays, as x -= ... does."
    if not np.isclose(answer(x.copy(), x.copy()), 1):
        return "Features against themselves no longer give 1. Do you treat x and y in the same way?"
    row_offsets = np.arange(len(x))[:, None]
    if "centering" in failed and np.isclose(answer(x + row_offsets, y.copy()), answer(x, y)):
        return "It subtracts the mean of each row, which is an image. Take the other axis."
    question = " What does x.mean() average over? And y.mean()?" if "centering" in failed else ""
    return f"It still fails these properties: {', '.join(failed)}.{question}"


def _kappa(answer: float) -> str | None:
    number = _number(answer)
    if _is_near(number, 0.125):
        return None
    if _is_near(number, 0.68):
        return "That is the agreement by luck. Now put it into the formula for κ."
    if number > 1:
        return "κ is at most 1. Give it as a share, and not in percent."
    if _is_near(number, 0.04):
        return "That is the agreement beyond luck. Divide it by the most that was possible."
    return "Luck has two parts: both say variant, or both invariant. Put their sum in the formula."


def _kappa_of_shared_mistakes(answer: float) -> str | None:
    if _number(answer) == 1:
        return None
    return "κ between raters never looks at the right answers. How often do these two agree?"


def _fine_tuned(answer: Repair, result: Result) -> str | None:
    if answer.action != "fine_tune":
        return "This repair changes the head at most. Which action changes the whole network?"
    is_same_sweep = len(answer.before.accuracy) == len(result.values)
    is_classifier = result._findings.classifies
    if not is_same_sweep or (is_classifier and answer.classes != tuple(result.classes)):
        return "This repair is of another analysis. Pass result, model and photos."
    return None


def _check_of_the_file(
    answer: ModelCheck,
    file: str,
    photos: Any,
    sweep: Sweep,
    size: int | None,
    setup: Mapping[str, Any] | None = None,
    loaded: Any = None,
) -> str | None:
    scores, name = answer.scores, answer._findings.model
    if not Path(file).exists():
        return f"There is no {file} yet. Run the cell that saves it."
    if not np.array_equal(answer.values, sweep.values):
        return "This check has another sweep. Pass the notebook's own."
    if np.isnan(scores).any():
        return "This check stopped early, and so lacks the worst angle. Pass stop_early=False."
    with warnings.catch_warnings(action="ignore"):  # The learner has just seen its warning.
        if file.endswith(".pt2"):  # A detector's file holds only a threshold.
            loaded = torch.export.load(file).module()
        own = check(
            loaded, photos, sweep, size=size, stop_early=False, progress=False, **setup or {}
        )
    if name != own._findings.model:
        return "This is a check of another model than the one in the file. Load that first."
    if not np.array_equal(scores, own.scores):
        return "These are not the file's scores on photos. Load it again, and pass photos."
    return None


def _number(answer: Any) -> float:
    """`answer` as a float, also if it is an array that holds just one."""
    return real("answer", np.asarray(answer).item())


def _is_near(number: float, expected: float) -> bool:
    """Whether `number` is as `expected`, or is that rounded to two decimals."""
    return bool(abs(number - expected) < 0.0051)


def _gives_one_value(function: Callable[..., Any], *arguments: Array) -> bool:
    try:
        return np.size(function(*arguments)) == 1
    except Exception:
        return False


class Exercise(NamedTuple):
    """How one exercise is graded."""

    find_mistake: Callable[..., str | None]
    expected: str  # the kind of its answer, in words


_CHECK, _NUMBER = "what iw.check returns, as a whole", "one number"
EXERCISES = {
    "1.1": Exercise(_check_of_another_model, _CHECK),
    "1.2": Exercise(_range_that_holds, "two numbers, such as (0.5, 2)"),
    "2.1": Exercise(_cell_of_the_matrix, _NUMBER),
    "2.2": Exercise(
        _model_of_positive_angles, "the name above one of the four pictures, in quotes"
    ),
    "3.1": Exercise(_jaccard, "a function that takes two NumPy arrays and returns one number"),
    "3.2": Exercise(_associativity, _NUMBER),
    "4.1": Exercise(_change_that_cka_ignores, "x after your change, with finite numbers that vary"),
    "4.2": Exercise(_mended_cka, "the function's name, without brackets after it"),
    "5.1": Exercise(_kappa, _NUMBER),
    "5.2": Exercise(_kappa_of_shared_mistakes, _NUMBER),
    "6.1": Exercise(_fine_tuned, "what iw.repair returns, as a whole"),
    "6.2": Exercise(_check_of_the_file, _CHECK),
}
