"""Assertions for users' own test suites."""

from typing import Any

from invwidgets.api import analyze
from invwidgets.checks.api import check
from invwidgets.checks.result import ModelCheck
from invwidgets.options import check_max_drop
from invwidgets.result import Result
from invwidgets.similarity.properties import check_similarity
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import confidence_level

__all__ = ["assert_invariant", "assert_within", "check_similarity"]


def assert_within(
    model: Any,
    data: Any = None,
    sweep: Sweep | None = None,
    max_drop: float = 0.01,
    confidence: float = 0.95,
    **options: Any,
) -> ModelCheck:
    """Raise AssertionError unless `check`, with its `options`, says "within". Returns the check.

    Inconclusive fails too.

    >>> tilt = iw.rotation(-5, 5, steps=3)
    >>> iw.testing.assert_within("full-rotation", None, tilt, max_drop=0.05).label
    'within'
    """
    __tracebackhide__ = True  # pytest then points at the caller's line.
    answer = check(model, data, sweep, max_drop, confidence, **{"progress": False, **options})
    if not answer:
        raise AssertionError(str(answer))
    return answer


def assert_invariant(
    model: Any,
    data: Any = None,
    sweep: Sweep | None = None,
    *,
    max_drop: float = 0.01,
    confidence: float = 0.95,
    **options: Any,
) -> Result:
    """Raise AssertionError unless `Result.check` says "within". Inconclusive fails too.

    `model` may be a finished `Result`. Otherwise it is analyzed, with the `options` of `analyze`.
    Returns the result.

    >>> tilt = iw.rotation(-5, 5, steps=3)
    >>> result = iw.testing.assert_invariant("full-rotation", None, tilt, max_drop=0.05)
    >>> result.check(0.05).label
    'within'
    """
    __tracebackhide__ = True  # pytest then points at the caller's line.
    max_drop, confidence = check_max_drop(max_drop), confidence_level(confidence)
    if not isinstance(model, Result):
        result = analyze(model, data, sweep, **{"progress": False, **options})
    elif data is not None or sweep is not None or options.keys() - {"max_slice_drop"}:
        raise TypeError(
            "A result is already analyzed. Pass only max_drop, max_slice_drop and confidence "
            "with it."
        )
    else:
        result = model
    answer = result.check(
        max_drop, confidence=confidence, max_slice_drop=options.get("max_slice_drop")
    )
    if not answer:
        images, settings = result.table("images").head(3), result.settings
        fragile = ", ".join(images["file"][images["fragile"]])
        raise AssertionError(
            f"{settings['model']} under {settings['transform']} is {answer}"
            + (f"\nThe most fragile images: {fragile}." if fragile else "")
        )
    return result
