"""The properties of linear CKA, as checks that run on any function."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from invwidgets.validation import Array, known_keywords, real

Similarity: TypeAlias = Callable[[Array, Array], float]
FoundAndExpected: TypeAlias = Iterator[tuple[float, float]]


@dataclass(frozen=True, repr=False)
class Report:
    """What `check_similarity` found. It is true if every property holds.

    Attributes:
        passed: For each property's name, whether it holds.
        details: For each, what it demands and how the function failed it.
    """

    passed: Mapping[str, bool]
    details: Mapping[str, str]

    def __bool__(self) -> bool:
        return all(self.passed.values())

    def __repr__(self) -> str:
        lines = (
            f"{'pass' if passed else 'FAIL'}  {name}: {self.details[name]}"
            for name, passed in self.passed.items()
        )
        summary = f"{sum(self.passed.values())} of {len(self.passed)} properties hold."
        return "\n".join([*lines, summary])


@known_keywords
def check_similarity(
    fn: Callable[[Array, Array], Any], *, tolerance: float = 1e-6, seed: int = 0
) -> Report:
    """Try the properties of plain linear CKA on `fn(x, y)`, and report each.

    It gets float64 arrays of shape (n, d) and (n, e): fixed waves, and draws from `seed`. An
    exception fails the property at hand, and the others are still tried.

    >>> bool(iw.testing.check_similarity(iw.cka))
    True
    """
    if not callable(fn):
        raise TypeError(f"fn must be a function (x, y) -> number, not {fn!r}.")
    if real("tolerance", tolerance) < 0:
        raise ValueError(f"tolerance must be at least 0, not {tolerance:g}. Try 1e-6.")
    passed, details = {}, {}
    for name, (demand, check) in _CHECKS.items():
        fault = ""
        for kind, x, y in example_pairs(seed):
            try:
                with np.errstate(all="ignore"):
                    fault = check(fn, x, y, tolerance)
            except Exception as error:
                fault = f"it raised {type(error).__name__}: {error}"
            if fault:
                fault = f"; but on {kind} {fault}"
                break
        passed[name], details[name] = not fault, f"{demand}{fault}."
    return Report(passed, details)


def example_pairs(seed: int) -> Iterator[tuple[str, Array, Array]]:
    """Named pairs of related but unequal features. The waves are those of Mineault's tutorial."""
    time = np.pi * np.arange(10.0)[:, None]
    yield "one wave", np.cos(0.1 * time), np.cos(2 + 0.07 * time)
    speeds = np.linspace(0.05, 0.15, 3), np.linspace(0.049, 0.091, 4)
    yield "waves", np.cos(time * speeds[0]), np.cos(0.5 + time * speeds[1])
    random = np.random.default_rng(seed)
    for n, d, e in ((60, 2, 2), (100, 7, 4), (80, 3, 9)):
        x = random.normal(size=(n, d)) + random.normal(size=d)
        y = np.tanh(x @ random.normal(size=(d, e))) + random.normal(1, 0.5, (n, e))
        yield f"{n} × {d} random values", x, y


def _on_copies(fn: Callable[[Array, Array], Any]) -> Similarity:
    """Call `fn` on copies, so that a function which changes its inputs fails for that alone."""
    return lambda x, y: float(fn(x.copy(), y.copy()))


def _equal(trials: Callable[[Similarity, Array, Array], FoundAndExpected]) -> Callable[..., str]:
    def check(fn: Callable[[Array, Array], Any], x: Array, y: Array, tolerance: float) -> str:
        for found, expected in trials(_on_copies(fn), x, y):
            if not abs(found - expected) <= tolerance:
                return f"it gave {found:.7g} in place of {expected:.7g}"
        return ""

    return check


def _rotated(x: Array, width: int) -> Array:
    """`x` in other axes, of which there are `width`. All distances stay."""
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(width, x.shape[1])))[0]
    return x @ axes.T


def _either_side(
    measure: Similarity, x: Array, y: Array, change: Callable[[Array], Array]
) -> FoundAndExpected:
    before = measure(x, y)
    yield measure(change(x), y), before
    yield measure(x, change(y)), before


def _identity(measure: Similarity, x: Array, _: Array) -> FoundAndExpected:
    yield measure(x, x), 1


def _swaps(measure: Similarity, x: Array, y: Array) -> FoundAndExpected:
    yield measure(x, x[:, ::-1]), measure(x, x)
    yield from _either_side(measure, x, y, lambda z: np.roll(z, 1, axis=1))


def _centering(measure: Similarity, x: Array, y: Array) -> FoundAndExpected:
    yield from _either_side(measure, x, y, lambda z: z + np.arange(1, z.shape[1] + 1))


def _vectors(measure: Similarity, x: Array, y: Array) -> FoundAndExpected:
    yield measure(x[:, :1], y[:, :1]), np.corrcoef(x[:, 0], y[:, 0])[0, 1] ** 2


def _rotation(measure: Similarity, x: Array, y: Array) -> FoundAndExpected:
    yield from _either_side(measure, x, y, lambda z: _rotated(z, z.shape[1]))


def _scaling(measure: Similarity, x: Array, y: Array) -> FoundAndExpected:
    yield measure(2 * x, -y), measure(x, y)
    yield from _either_side(measure, x, y, lambda z: z / 100)


def _wide(measure: Similarity, x: Array, y: Array) -> FoundAndExpected:
    yield measure(_rotated(x, 5 * len(x)), _rotated(y, 6 * len(y))), measure(x, y)


def _purity(fn: Callable[[Array, Array], Any], x: Array, y: Array, _: float) -> str:
    given = x.copy(), y.copy()
    fn(*given)
    changed = [n for n, a, b in zip("xy", given, (x, y), strict=True) if not np.array_equal(a, b)]
    return f"it changed {' and '.join(changed)}" if changed else ""


def _stretching(fn: Callable[[Array, Array], Any], x: Array, _: Array, __: float) -> str:
    if x.shape[1] == 1:
        return ""
    measure, stretched = _on_copies(fn), x * np.geomspace(10, 1, x.shape[1])
    before, after = measure(x, x), measure(stretched, x)
    return "" if abs(after - before) > 1e-3 else f"it gave {before:.7g} and then {after:.7g}"


_CHECKS: dict[str, tuple[str, Callable[..., str]]] = {
    "identity": ("features against themselves give 1", _equal(_identity)),
    "column swaps": ("the order of the columns does not matter", _equal(_swaps)),
    "centering": ("an offset to each column does not matter", _equal(_centering)),
    "purity": ("the inputs stay as they were", _purity),
    "vectors": ("two single columns give their squared correlation", _equal(_vectors)),
    "rotation": ("turning the feature space does not matter", _equal(_rotation)),
    "isotropic scaling": ("one factor for all columns does not matter", _equal(_scaling)),
    "column scaling": ("a different factor for each column does matter", _stretching),
    "wide form": ("the same points in more columns than rows give the same", _equal(_wide)),
}
