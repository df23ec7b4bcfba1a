"""Matches a head's outputs to the classes of the labels."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from invwidgets.data.dataset import Labels, are_indices
from invwidgets.metrics.behavior import beats_chance
from invwidgets.models.preprocessing import OutputNames
from invwidgets.validation import Array, suggest, whole

OWN_HEAD = "the model's own head"
STAND_IN = "a sparse layer standing in for the head (held-out images)"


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
    matches = {at: known[label] for at, label in enumerate(outputs.tolist()) if label in known}
    return make_head(source, [f"output {label}" for label in outputs], labels.names, matches)


def make_head(
    source: str,
    outputs: list[str],
    classes: tuple[str, ...],
    matches: dict[int, int],
    note: str = "",
) -> Head:
    """`matches` gives the class of each output that has one."""
    others = [at for at in range(len(outputs)) if at not in matches]
    codes = matches | {at: code for code, at in enumerate(others, len(classes))}
    names = (*classes, *(outputs[at] for at in others))
    return Head(
        source, np.array([codes[at] for at in range(len(outputs))]), names, bool(matches), note
    )


def known_names(count: int, own: OutputNames | None, head_classes: Any) -> OutputNames | None:
    """The names of a head's `count` outputs: the user's, or else the model's own."""
    if head_classes is None or isinstance(head_classes, Mapping):
        return own if own and len(own) == count else None
    if len(head_classes) != count:
        raise ValueError(
            f"head_classes names {len(head_classes)} classes, but the head has {count} outputs. "
            "Name them all in order, or pass a dict from each label to its output's index."
        )
    return tuple((str(name),) for name in head_classes)


def captions(count: int, names: OutputNames | None) -> list[str]:
    """What to call each output."""
    return [aliases[0] for aliases in names] if names else [f"output {at}" for at in range(count)]


def head_of_model(
    count: int,
    names: OutputNames | None,
    head_classes: Any,
    labels: Labels,
    chosen: Array,
    truth: Array,
) -> Head:
    """A head of `count` outputs, given what it has `chosen` for the untransformed images."""

    def head(matches: dict[int, int], note: str = "") -> Head:
        return make_head(OWN_HEAD, captions(count, names), labels.names, matches, note)

    def unmatched(cause: str) -> Head:
        return head({}, f"{cause}, so flips are reported and accuracy is not. See head_classes=.")

    if isinstance(head_classes, Mapping):
        return head(_as_told(head_classes, count, names, labels))
    numbers, classes = _as_numbers(labels), len(labels.classes)
    if names:
        index, keys = _index(names), zip(labels.names, labels.classes, strict=True)
        found = [index.get(_key(name)) or index.get(_key(label)) for name, label in keys]
        if all(found):
            return head({at: code for code, outputs in enumerate(found) for at in outputs or ()})
        missing = next(name for name, hit in zip(labels.names, found, strict=True) if not hit)
        if head_classes is not None:
            hint = suggest(missing, captions(count, names))
            raise ValueError(f"head_classes lacks the class {missing!r}. {hint}")
        if not all(name.isdecimal() for name in labels.names):
            return unmatched(f"The head has no class called {missing!r}")

    if numbers is not None and are_indices(np.sort(numbers), count):
        guess = head({int(number): code for code, number in enumerate(numbers)})
    elif count == classes:
        note = "The head's outputs are taken to be the classes in sorted order."
        guess = head({at: at for at in range(count)}, note)
    else:
        return unmatched(f"The head's {count} outputs do not match the {classes} classes")
    # Labels 0 to 9 also index an ImageNet head, and mean nothing there.
    if count > classes and not beats_chance(guess.codes[chosen], truth):
        return unmatched(f"The head's {count} outputs do not match the {classes} classes")
    if _fits_another_order(chosen, truth, guess.codes[chosen] == truth):
        return unmatched("The head's classes seem to be in another order than the labels'")
    return guess


def _key(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name).casefold()) if not _is_number(name) else str(name)


def _is_number(name: object) -> bool:
    return re.fullmatch(r"-?[\d.]+", str(name)) is not None


def _index(names: OutputNames) -> dict[str, list[int]]:
    """The outputs that go by each name. Main names come before other classes' aliases."""
    main, aliases = defaultdict(list), defaultdict(list)
    for at, (first, *others) in enumerate(names):
        main[_key(first)].append(at)
        for other in others:
            aliases[_key(other)].append(at)
    return {**aliases, **main}


def _as_numbers(labels: Labels) -> Array | None:
    """The classes as whole numbers, also if they are folders named by numbers."""
    texts = [
        str(label)
        for label in labels.classes.astype(int if labels.classes.dtype == bool else object)
    ]
    return np.array(texts, np.int64) if all(re.fullmatch(r"\d{1,9}", t) for t in texts) else None


def _as_told(
    mapping: Mapping[Any, Any], count: int, names: OutputNames | None, labels: Labels
) -> dict[int, int]:
    told, index, matches = {str(key): to for key, to in mapping.items()}, _index(names or ()), {}
    for code, (name, label) in enumerate(zip(labels.names, labels.classes, strict=True)):
        outputs = told.get(name, told.get(str(label)))
        if outputs is None:
            raise ValueError(
                f"head_classes lacks the class {name!r}. Map every class to an output."
            )
        for output in [outputs] if np.isscalar(outputs) else outputs:
            if not isinstance(output, str):
                matches[whole(f"The output for {name!r}", output, 0, count - 1)] = code
            elif _key(output) in index:
                matches |= dict.fromkeys(index[_key(output)], code)
            else:
                hint = suggest(output, captions(count, names)) if names else "Give its index."
                raise ValueError(f"The head has no class called {output!r}. {hint}")
    return matches


def _fits_another_order(chosen: Array, truth: Array, right: Array) -> bool:
    """Whether another pairing of outputs and classes is mostly right, and clearly better."""
    outputs, said = np.unique(chosen, return_inverse=True)
    confusion = np.zeros((len(outputs), truth.max() + 1))
    np.add.at(confusion, (said, truth), 1)
    if confusion.max(1).sum() == right.sum():
        return False
    pairs = min_weight_full_bipartite_matching(csr_array(confusion + 1), maximize=True)
    meaning = np.full(len(outputs), -1)
    meaning[pairs[0]] = pairs[1]
    better = meaning[said] == truth
    gain, disputed = better.sum() - right.sum(), (better != right).sum()
    return bool(better.mean() > 0.6 and gain > 3 * np.sqrt(disputed))
