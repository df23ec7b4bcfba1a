"""Tells a learner in words whether an answer is right."""

from collections.abc import Callable
from typing import Any

import numpy as np

from invwidgets.validation import one_of
from invwidgets.workshop.lessons.exercises import EXERCISES


def grade(exercise: str, answer: Any, *given: Any) -> None:
    """Say whether `answer` solves the workshop's `exercise`, such as "1.1", or give a hint.

    `given` is what the exercise starts from. No answer raises, so the cells after it still run.
    """
    find_mistake, expected = EXERCISES[one_of("exercise", exercise, EXERCISES)]
    _report(answer, lambda: find_mistake(answer, *given), f"The answer should be {expected}.")


def check(answer: Any, is_right: Callable[[Any], Any], hint: str) -> None:
    """Say whether an exercise of your own is solved, and give the `hint` if it is not.

    >>> lessons.check(6 * 9, lambda answer: answer == 42, "Multiply 6 by 7.")
    ✕ Not yet. Multiply 6 by 7.
    """
    _report(answer, lambda: None if is_right(answer) else hint, hint)


def _report(answer: Any, find_mistake: Callable[[], str | None], hint_on_error: str) -> None:
    if answer is ...:
        print("Not answered yet: replace the ... above, and run the cell again.")
        return
    try:
        with np.errstate(all="ignore"):
            mistake = find_mistake()
    except Exception:
        mistake = hint_on_error
    print("✓ Right." if mistake is None else f"✕ Not yet. {mistake}")
