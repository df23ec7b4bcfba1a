"""Which of a detector's labels stands for which class of the annotations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from invwidgets.data.boxes import Categories
from invwidgets.models.preprocessing import OutputNames
from invwidgets.notes import Note
from invwidgets.tasks.box_decoder import TEXT_LABELS, texts_of
from invwidgets.tasks.box_matching import UNANNOTATED
from invwidgets.tasks.class_mapping import NameIndex
from invwidgets.validation import Array, suggest, whole
from invwidgets.wording import listed

LACKING = -2  # the key of a class for which the model has no label

_UNKNOWN = -3  # that of a label which is no class's number, and so is always wrong
_FEWEST_PAIRS, _NAMED = 5, 5
# Pascal VOC's name and COCO's.
_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}
_NO_CLASS = "No key of head_classes is a class of the data, such as {!r}."
_CURE = (
    "Pass head_classes=, as a list of the model's class names from label 0 on, or as a dict from "
    "each class of the data to the model's label."
)


@dataclass(frozen=True, eq=False)
class BoxClasses:
    """Gives each class and each label a *key*. A detection is of the classes that share its key."""

    outputs: Sequence[Sequence[int]]  # the labels of each class
    how: str  # in words, such as "by name"
    others: int = UNANNOTATED  # the key of all other labels

    def __post_init__(self) -> None:
        key_of: dict[int, int] = {}
        for labels in filter(None, self.outputs):
            key = next((key_of[each] for each in labels if each in key_of), labels[0])
            key_of |= dict.fromkeys(labels, key)
        keys = np.array([key_of[each[0]] if each else LACKING for each in self.outputs], np.int64)
        key_of |= {TEXT_LABELS + code: key for code, key in enumerate(keys.tolist())}
        vars(self).update(_key_of=key_of | {TEXT_LABELS + len(keys): UNANNOTATED}, _keys=keys)

    def of_codes(self, codes: Array) -> Array:
        """The keys of some objects' classes."""
        return vars(self)["_keys"][codes]

    def of_labels(self, labels: Array) -> Array:
        """The keys of some detections' labels."""
        key_of = vars(self)["_key_of"]
        return np.array([key_of.get(int(each), self.others) for each in labels.tolist()], np.int64)

    def notes(self, names: Sequence[str], is_present: Array) -> tuple[str, ...]:
        """A note on the classes with objects for which the model has no label."""
        present = np.flatnonzero(is_present).tolist()
        lacking = [repr(names[at]) for at in present if not self.outputs[at]]
        if len(lacking) > _NAMED:
            lacking[_NAMED:] = [f"{len(lacking) - _NAMED} more"]
        note = f"The model has no class called {listed(lacking or [''])}, so those are not scored."
        return (Note(note, "unscored"),) * bool(lacking)


def box_classes(
    categories: Categories,
    is_present: Array,
    output_names: OutputNames | None,
    given: Any,
    labels: Array,
    codes: Array,
) -> BoxClasses:
    """Match by `head_classes`, which is `given`, or by name, or else by number.

    Args:
        is_present: Whether each class has any object.
        labels, codes: Those of some detections, and of the objects that they lie on, or −1.
    """
    names, are_texts = categories.names, (labels >= TEXT_LABELS).any()
    if isinstance(given, Mapping) and are_texts:
        find = NameIndex(texts := texts_of(categories, given)).find
        outputs = [[TEXT_LABELS + find(text)[0] for text in own if text] for own in texts]
        if not any(outputs):
            raise ValueError(f"{_NO_CLASS.format(names[0])} {_CURE}")
        return BoxClasses(outputs, "by head_classes")
    if isinstance(given, Mapping):
        return BoxClasses(_given(given, categories, output_names), "by head_classes")
    if not (output_names and categories.are_named):
        known = labels[codes >= 0], codes[codes >= 0]
        return _by_text(names, *known) if are_texts else _by_number(categories, *known)
    find, others = NameIndex(output_names).find, _SYNONYMS | {v: k for k, v in _SYNONYMS.items()}
    outputs = [find(name) or find(others.get(name, name)) for name in names]
    missing = [names[at] for at in np.flatnonzero(is_present) if not outputs[at]]
    if missing and (given is not None or 2 * len(missing) >= is_present.sum()):
        hint = suggest(missing[0], [each[0] for each in output_names])
        raise ValueError(f"The model has no class called {missing[0]!r}. {hint} {_CURE}")
    return BoxClasses(outputs, "by name")


def _given(
    given: Mapping[Any, Any], categories: Categories, output_names: OutputNames | None
) -> list[list[int]]:
    """A class that the dict leaves out is not scored."""
    names, index = categories.names, NameIndex(output_names or ())
    code_of = {str(at): code for code, at in enumerate(categories.ids or ())}
    code_of |= {name: code for code, name in enumerate(names)}
    outputs: list[list[int]] = [[] for _ in names]
    for name, labels in given.items():
        if str(name) not in code_of:
            continue  # One dict may serve several data sets.
        for label in [labels] if np.isscalar(labels) else labels:
            if not isinstance(label, str):
                outputs[code_of[str(name)]].append(whole(f"The label for {name!r}", label, 0))
            elif found := index.find(label):
                outputs[code_of[str(name)]] += found
            else:
                known = [each[0] for each in output_names or ()]
                hint = suggest(label, known) if known else "Give its number."
                raise ValueError(f"The model has no class called {label!r}. {hint}")
    if not any(outputs):
        raise ValueError(f"{_NO_CLASS.format(names[0])} {_CURE}")
    return outputs


def _by_text(names: Sequence[str], labels: Array, codes: Array) -> BoxClasses:
    """Such a model lists no classes, so all count, unless it has another word for one."""
    count = len(names)
    strange = np.bincount(codes, labels == TEXT_LABELS + count, count)
    is_renamed = (strange >= _FEWEST_PAIRS) & (2 * strange > np.bincount(codes, minlength=count))
    for code in np.flatnonzero(is_renamed)[:1]:
        raise ValueError(
            f"The model finds {strange[code]:,.0f} objects of the class {names[code]!r} under a "
            "name that the data lacks. Pass head_classes=, as a dict from each class of the data "
            "to the model's name for it."
        )
    return BoxClasses([[code] for code in range(count)], "by name")


def _by_number(categories: Categories, labels: Array, codes: Array) -> BoxClasses:
    """The first numbering that the detections bear out. The data's own is preferred."""
    count, order = len(categories.names), "in the data's order" if categories.ids else "sorted"
    numberings: dict[str, Sequence[int]] = (
        {"by number": categories.ids} if categories.ids is not None else {}
    )
    if categories.are_named:
        numberings |= {f"{order}, from label {at}": range(at, at + count) for at in (0, 1)}
    guesses = [BoxClasses([[at] for at in ids], how, _UNKNOWN) for how, ids in numberings.items()]
    right = [np.sum(each.of_labels(labels) == each.of_codes(codes)) for each in guesses]
    best = int(np.argmax(right))
    if len(codes) >= _FEWEST_PAIRS and 2 * right[best] <= len(codes):
        is_wrong = guesses[best].of_labels(labels) != guesses[best].of_codes(codes)
        wrong, counts = np.unique(np.c_[codes, labels][is_wrong], axis=0, return_counts=True)
        code, label = wrong[counts.argmax()].astype(int)
        raise ValueError(
            f"The model numbers its classes otherwise than the data. Of {len(codes):,} objects "
            f"that it finds, {right[best]:,} get their class, and {categories.names[code]!r} gets "
            f"the label {label}. {_CURE}"
        )
    return guesses[best]
