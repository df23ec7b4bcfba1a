"""Assertions for users' own test suites."""

from typing import Any

from invwidgets.api import analyze
from invwidgets.metrics.tolerance import check_max_drop
from invwidgets.result import Result
from invwidgets.similarity.properties import check_similarity
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import confidence_level

__all__ = ["assert_invariant", "check_similarity"]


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
    """
    __tracebackhide__ = True  # pytest then points at the caller's line.
    max_drop, confidence = check_max_drop(max_drop), confidence_level(confidence)
    if not isinstance(model, Result):
        result = analyze(model, data, sweep, **{"progress": False, **options})
    elif data is not None or sweep is not None or options:
        raise TypeError("A result is already analyzed. Pass only max_drop and confidence with it.")
    else:
        result = model
    check = result.check(max_drop, confidence=confidence)
    if not check:
        images, settings = result.table("images").head(3), result.settings
        fragile = ", ".join(images["file"][images["flips"] > 0])
        raise AssertionError(
            f"{settings['model']} under {settings['transform']} is {check}"
            + (f"\nThe most fragile images: {fragile}." if fragile else "")
        )
    return result
