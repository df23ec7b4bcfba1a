"""The limits of an analysis. tests/test_memory.py holds its estimate against what is used."""

import subprocess
import sys

import numpy as np
import pytest

import invwidgets as iw
from invwidgets.runtime import limits
from tests.helpers import blobs, of_features, quietly


def never_called(images):
    raise AssertionError("The refusal must come before the model runs.")


def with_classes(count):
    return np.zeros((2 * count, 2, 2), np.uint8), np.arange(2 * count) // 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: iw.rotation(steps=10**12), "limit is 2,000. Lower steps="),
        (lambda: iw.Sweep(np.multiply, np.arange(2001.0)), "2,001 steps"),
        (lambda: quietly(never_called, lambdas=10**12), "lambdas asks for .* limit is 1,000"),
        (lambda: quietly(never_called, lambdas=range(1, 10**12)), "lambdas asks for"),
        (lambda: iw.explore(never_called, lambdas=1001), "lambdas asks for 1,001"),
        (lambda: iw.sparse_path(*blobs(), lambdas=1001), "lambdas"),
        (
            lambda: quietly(never_called, with_classes(50_001), samples=100_002),
            "50,001 classes, and the limit is 50,000",
        ),
        (lambda: of_features(np.zeros((2001, 40, 1)), np.arange(40) % 2, range(2001)), "steps"),
    ],
)
def test_input_past_a_limit_is_refused_by_name(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("steps", "lambdas", "classes", "cure"),
    [(2000, 20, 50, "steps="), (300, 1000, 50, "lambdas="), (31, 200, 20_000, "fewer classes")],
)
def test_what_will_not_fit_is_refused_with_the_argument_to_lower(
    monkeypatch, steps, lambdas, classes, cure
):
    monkeypatch.setattr(limits, "memory_limit", lambda: 2e9)
    data, sweep = with_classes(classes), iw.rotation(steps=steps)
    with pytest.raises(ValueError, match=f"GB of memory, and the limit here is 2 GB.*{cure}"):
        quietly(never_called, data, sweep, lambdas=lambdas, samples=2 * classes)


def test_wide_features_are_refused_after_the_trial_pass(fashion, monkeypatch, passes):
    monkeypatch.setattr(limits, "memory_limit", lambda: 2e9)
    with pytest.raises(ValueError, match=r"7,840 features each.*another layer="):
        quietly(lambda images: images.flatten(1).repeat(1, 10), fashion)
    assert passes.take() == 0


def test_the_refusal_does_not_wait_for_torch():
    script = """
import sys
import invwidgets as iw
try:
    iw.analyze("timm:resnet50", sweep=iw.rotation(steps=2000), lambdas=1000)
except ValueError as error:
    print("torch" in sys.modules, error)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.startswith("False") and "Lower the sweep's steps=, or lambdas=." in printed
