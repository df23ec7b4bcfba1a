"""Matches a head's outputs to the classes of the labels."""

from dataclasses import dataclass

import numpy as np

from invwidgets.checks import Array
from invwidgets.data.labels import Labels, are_indices
from invwidgets.measures.behavior import beats_chance


@dataclass(frozen=True, eq=False)
class Head:
    """Whose predictions an analysis reports, and what they mean."""

    source: str
    codes: Array  # for each output, an index into `names`
    names: tuple[str, ...]  # the class names, then the outputs that match no class
    comparable: bool = True  # whether accuracy can be reported
    note: str = ""


def head_of_labels(source: str, outputs: Array, labels: Labels) -> Head:
    """A head whose `outputs` are labels, not all of which need occur."""
    known = {label: code for code, label in enumerate(labels.classes.tolist())}
    others = [output for output in outputs.tolist() if output not in known]
    codes = known | {output: code for code, output in enumerate(others, len(known))}
    return Head(
        source,
        np.array([codes[output] for output in outputs.tolist()]),
        (*labels.names, *(f"output {output}" for output in others)),
        comparable=len(others) < len(outputs),
    )


def head_of_model(outputs: int, labels: Labels, chosen: Array, truth: Array) -> Head:
    """A model's own head, given what it has `chosen` for the untransformed images."""
    source, classes = "the model's own head", len(labels.classes)
    if are_indices(labels.classes, outputs):
        head = head_of_labels(source, np.arange(outputs), labels)
        # Labels 0 to 9 also index an ImageNet head, and mean nothing there.
        if outputs == classes or beats_chance(head.codes[chosen], truth):
            return head
    elif outputs == classes:
        note = "The head's outputs are taken to be the classes in sorted order."
        return Head(source, np.arange(outputs), labels.names, note=note)
    return Head(
        source,
        classes + np.arange(outputs),
        (*labels.names, *(f"output {output}" for output in range(outputs))),
        comparable=False,
        note=(
            f"The head's {outputs} outputs do not match the {classes} classes, so flips are "
            "reported and accuracy is not."
        ),
    )
