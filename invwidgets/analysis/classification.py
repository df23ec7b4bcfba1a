"""The classes of an analysis: what a head's outputs mean, and labels for images that have none."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.cluster.vq import kmeans2, vq
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from invwidgets.analysis.predictions import HeadKind
from invwidgets.data.dataset import Labels, are_indices
from invwidgets.features.reader import FeatureReader
from invwidgets.metrics.behavior import beats_chance
from invwidgets.models.extractor import FeatureBatch
from invwidgets.models.preprocessing import OutputNames
from invwidgets.validation import Array, suggest, whole

# Predictions serve as pseudo-labels if classes of at least this many images cover this share.
_LEAST_IMAGES, _COVERAGE = 5, 0.8
_IMAGES_PER_CLUSTER, _MOST_CLUSTERS, _CLUSTER_ROUNDS = 30, 10, 20


@dataclass(frozen=True, eq=False, kw_only=True)
class Head:
    """Whose predictions an analysis reports, and which class each of its outputs stands for."""

    kind: HeadKind
    codes: Array  # (outputs,): indices into `names`
    names: tuple[str, ...]  # the class names, then the outputs that match no class
    comparable: bool  # whether accuracy can be reported
    notes: tuple[str, ...] = ()

    @classmethod
    def matching(
        cls,
        kind: HeadKind,
        outputs: list[str],
        classes: tuple[str, ...],
        matches: dict[int, int],
        *notes: str,
    ) -> "Head":
        """A head with the named `outputs`. `matches` gives the class of each that has one."""
        others = [output for output in range(len(outputs)) if output not in matches]
        codes = matches | {output: code for code, output in enumerate(others, len(classes))}
        return cls(
            kind=kind,
            codes=np.array([codes[output] for output in range(len(outputs))]),
            names=(*classes, *(outputs[output] for output in others)),
            comparable=bool(matches),
            notes=notes,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Classes:
    """The classes of n images, and the head that predicts them."""

    codes: Array  # (n,) indices into `names`
    names: tuple[str, ...]
    head: Head | None
    notes: tuple[str, ...] = ()


class ClassMapper:
    """Works out what a model's outputs mean. Creating it refuses `head_classes` that cannot fit.

    Attributes:
        outputs: How many classes the model's head tells apart; 0 without a head.
        output_names: What they are called, if that is known.
    """

    def __init__(self, reader: FeatureReader) -> None:
        extractor, self._labels = reader.extractor, reader.inputs.data.labels
        # What the user said of a model's old head does not hold for the one that replaced it.
        given: Any = None if reader.model.stated_classes else reader.options.head_classes
        self._given = given
        classes = len(self._labels.names) if self._labels else 0
        # A function or an exported model hides its head, so its output has to pass for scores.
        self._features_are_scores = extractor.gives_raw_output and (
            given is not None or extractor.width == classes
        )
        self.outputs = extractor.width if self._features_are_scores else extractor.head_outputs
        if given is not None and not self.outputs:
            raise ValueError("head_classes is given, but the model has no head. Leave it out.")
        self.output_names = _output_names(self.outputs, reader.model.output_names, given)

    def predicted_outputs(self, batch: FeatureBatch) -> Array | None:
        """The output (n,) that the head prefers for each image; None without a head."""
        outputs = batch.features.argmax(1) if self._features_are_scores else batch.predictions
        return None if outputs is None else outputs.cpu().numpy()

    def classes(self, indices: Array, reference: FeatureBatch, seed: int) -> Classes:
        """The classes of the images at `indices`, given their untransformed features."""
        predicted, labels = self.predicted_outputs(reference), self._labels
        if labels is None:
            features = reference.features.cpu().numpy()
            return _pseudo_labels(features, predicted, self._captions, seed)
        codes, head = labels.codes[indices], None
        if predicted is not None:
            head = self._head(labels, predicted, codes)
            only_guessed = self._features_are_scores and self._given is None
            if only_guessed and not beats_chance(head.codes[predicted], codes):
                head = None
        return Classes(codes=codes, names=labels.names, head=head)

    @property
    def _captions(self) -> list[str]:
        """What to call each output."""
        if self.output_names:
            return [aliases[0] for aliases in self.output_names]
        return [f"output {output}" for output in range(self.outputs)]

    def _head(self, labels: Labels, predicted: Array, truth: Array) -> Head:
        """Match outputs to classes as the user says, or else by name, by number or by order."""

        def head(matches: dict[int, int], *notes: str) -> Head:
            return Head.matching("own", self._captions, labels.names, matches, *notes)

        def unmatched(cause: str) -> Head:
            return head(
                {}, f"{cause}, so flips are reported and accuracy is not. See head_classes=."
            )

        if isinstance(self._given, Mapping):
            return head(self._given_matches(labels))
        if self.output_names:
            by_name = _outputs_by_name(self.output_names)
            found = [
                by_name.get(_normalized(name)) or by_name.get(_normalized(label)) or []
                for name, label in zip(labels.names, labels.classes, strict=True)
            ]
            if all(found):
                return head({each: code for code, outputs in enumerate(found) for each in outputs})
            missing = labels.names[found.index([])]
            if self._given is not None:
                hint = suggest(missing, self._captions)
                raise ValueError(f"head_classes lacks the class {missing!r}. {hint}")
            if not all(name.isdecimal() for name in labels.names):
                return unmatched(f"The head has no class called {missing!r}")

        numbers, classes = _as_numbers(labels), len(labels.classes)
        mismatch = f"The head's {self.outputs} outputs do not match the {classes} classes"
        if numbers is not None and are_indices(np.sort(numbers), self.outputs):
            guess = head({int(number): code for code, number in enumerate(numbers)})
        elif self.outputs == classes:
            note = "The head's outputs are taken to be the classes in sorted order."
            guess = head({code: code for code in range(classes)}, note)
        else:
            return unmatched(mismatch)
        # Labels 0 to 9 also index an ImageNet head, and mean nothing there.
        if self.outputs > classes and not beats_chance(guess.codes[predicted], truth):
            return unmatched(mismatch)
        if _fits_another_order(predicted, truth, guess.codes[predicted] == truth):
            return unmatched("The head's classes seem to be in another order than the labels'")
        return guess

    def _given_matches(self, labels: Labels) -> dict[int, int]:
        """The class of each output, from the user's dict of labels to outputs."""
        given = {str(label): outputs for label, outputs in self._given.items()}
        by_name, matches = _outputs_by_name(self.output_names or ()), {}
        for code, (name, label) in enumerate(zip(labels.names, labels.classes, strict=True)):
            outputs = given.get(name, given.get(str(label)))
            if outputs is None:
                raise ValueError(
                    f"head_classes lacks the class {name!r}. Map every class to an output."
                )
            for output in [outputs] if np.isscalar(outputs) else outputs:
                if not isinstance(output, str):
                    matches[whole(f"The output for {name!r}", output, 0, self.outputs - 1)] = code
                elif _normalized(output) in by_name:
                    matches |= dict.fromkeys(by_name[_normalized(output)], code)
                else:
                    hint = suggest(output, self._captions) if by_name else "Give its index."
                    raise ValueError(f"The head has no class called {output!r}. {hint}")
        return matches


def given_head(outputs: Array, labels: Labels) -> Head:
    """The head behind predictions that the user gave. `outputs` are the labels that they hold."""
    codes = {label: code for code, label in enumerate(labels.classes.tolist())}
    matches = {at: codes[label] for at, label in enumerate(outputs.tolist()) if label in codes}
    return Head.matching("given", [f"output {label}" for label in outputs], labels.names, matches)


def _output_names(count: int, own: OutputNames | None, head_classes: Any) -> OutputNames | None:
    """The names of a head's `count` outputs: the user's, or else the model's own."""
    if head_classes is None or isinstance(head_classes, Mapping):
        return own if own and len(own) == count else None
    if len(head_classes) != count:
        raise ValueError(
            f"head_classes names {len(head_classes)} classes, but the head has {count} outputs. "
            "Name them all in order, or pass a dict from each label to its output's index."
        )
    return tuple((str(name),) for name in head_classes)


def _normalized(name: object) -> str:
    """A class name without case, spaces or punctuation. A number stays as it is."""
    text = str(name)
    return text if re.fullmatch(r"-?[\d.]+", text) else re.sub(r"[\W_]", "", text.casefold())


def _outputs_by_name(names: OutputNames) -> dict[str, list[int]]:
    """The outputs that go by each name. Main names come before other classes' aliases."""
    main, aliases = defaultdict(list), defaultdict(list)
    for output, (first, *others) in enumerate(names):
        main[_normalized(first)].append(output)
        for other in others:
            aliases[_normalized(other)].append(output)
    return {**aliases, **main}


def _as_numbers(labels: Labels) -> Array | None:
    """The classes as whole numbers, also if they are folders named by numbers."""
    classes = labels.classes.astype(int if labels.classes.dtype == bool else object)
    texts = [str(label) for label in classes]
    return np.array(texts, np.int64) if all(re.fullmatch(r"\d{1,9}", t) for t in texts) else None


def _fits_another_order(predicted: Array, truth: Array, right: Array) -> bool:
    """Whether another pairing of outputs and classes is mostly right, and clearly better."""
    outputs, rows = np.unique(predicted, return_inverse=True)
    confusion = np.zeros((len(outputs), truth.max() + 1))
    np.add.at(confusion, (rows, truth), 1)
    if confusion.max(1).sum() == right.sum():
        return False
    pairs = min_weight_full_bipartite_matching(csr_array(confusion + 1), maximize=True)
    meaning = np.full(len(outputs), -1)
    meaning[pairs[0]] = pairs[1]
    better = meaning[rows] == truth
    gain, disputed = better.sum() - right.sum(), (better != right).sum()
    return bool(better.mean() > 0.6 and gain > 3 * np.sqrt(disputed))


def _pseudo_labels(
    features: Array, predicted: Array | None, outputs: list[str], seed: int
) -> Classes:
    """The head's own predictions if they form classes worth fitting, and otherwise clusters."""
    codes = None
    if predicted is not None:
        sizes = np.bincount(predicted)
        common = np.flatnonzero(sizes >= _LEAST_IMAGES)
        if len(common) >= 2 and sizes[common].sum() >= _COVERAGE * len(predicted):
            is_common = sizes[predicted] >= _LEAST_IMAGES
            codes = np.where(is_common, common.searchsorted(predicted), len(common))
            names = (*(outputs[each] for each in common), "rare predictions")[: codes.max() + 1]
            origin = "the model's own predictions"
    if codes is None:
        codes = _clusters(features, seed)
        names = tuple(f"cluster {number + 1}" for number in range(codes.max() + 1))
        origin = f"{len(names)} clusters of the features"
    note = (
        f"The images are unlabelled, so {origin} on the untransformed images are stand-in labels. "
        "Nothing here measures whether the model is right."
    )
    head = Head.matching("own", outputs, names, {}) if outputs else None
    return Classes(codes=codes, names=names, head=head, notes=(note,))


def _clusters(features: Array, seed: int) -> Array:
    """Each image's k-means cluster (n,), numbered from 0 without gaps."""
    centered = features.astype(np.float64) - features[0]
    count = min(_MOST_CLUSTERS, max(2, len(features) // _IMAGES_PER_CLUSTER))
    count = min(count, len(np.unique(centered, axis=0)))
    if count < 2:
        raise ValueError(
            "The images have no labels, and their features are all the same, so no classes can "
            "stand in. Give labels, or choose another layer."
        )
    points = centered / np.abs(centered).max()
    # kmeans2 warns when a cluster empties, and a worker thread cannot filter warnings safely. None
    # can in the first round, where each holds its seed, so the later rounds are run here.
    centers, clusters = kmeans2(points, count, 1, minit="++", seed=seed)
    for _ in range(_CLUSTER_ROUNDS - 1):
        clusters = vq(points, centers)[0]
        for cluster in np.unique(clusters):
            centers[cluster] = points[clusters == cluster].mean(0)
    return np.unique(clusters, return_inverse=True)[1].astype(np.int64)
