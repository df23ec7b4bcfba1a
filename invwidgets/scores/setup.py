"""Tests whether a model gets what it was trained on, by trying what else it might have been.

With targets, each other setup is scored on a few images, and dropped as soon as it is behind.
Without them, the first batch norm's statistics tell a wrong scale. docs/setup.md has the rules.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from invwidgets.data.dataset import DataError
from invwidgets.data.sampling import FIRST_LOOK, shuffled
from invwidgets.features.reader import FeatureReader
from invwidgets.modalities.images import ImageModality
from invwidgets.models.batch_norms import Fit, first_norm_fit
from invwidgets.models.preprocessing import Preprocessing
from invwidgets.notes import Note
from invwidgets.options import BGR, CONVENTIONS
from invwidgets.runtime.progress import CancelCheck
from invwidgets.scores.scoring import Reference
from invwidgets.study import Study
from invwidgets.tasks.chance import clearly_gains
from invwidgets.tasks.classification import NoHeadError
from invwidgets.tasks.items import ScoredItems
from invwidgets.transforms.sweep import Untransformed
from invwidgets.validation import Array
from invwidgets.wording import percent

# On so many images, another setup must be ahead by more than so much to be tried further.
_STAGES = {16: -0.15, 32: 0.0, 64: 0.05, 128: 0.1}
_GOOD_ENOUGH = 0.9  # No other setup could be clearly better than this score.
_SCORE_OVER_NONE = 0.5  # which another setup needs, if the given one's outputs match no labels
_OTHER_SIZE, _LARGEST_SIDE = 1.5, 1024
# A batch norm vouches for a misfit below the first, and can stop a setup from the second on.
_FITS, _MISFITS = 0.5, 0.7
_NORM_IMAGES = 16


@dataclass(frozen=True)
class Setup:
    """What the test of a setup has found."""

    problems: tuple[str, ...] = ()  # each a sentence with its cure
    remark: str = ""  # on the inputs, for the description
    notes: tuple[str, ...] = ()


def require_sound_setup(study: Study, reader: FeatureReader, before_read: CancelCheck) -> None:
    """Stop if the setup is wrong. The `reader` keeps the outcome, and is tested only once."""
    if reader.setup_remark is None:
        setup = tested_setup(study, reader, before_read)
        if setup.problems:
            raise ValueError(" ".join(setup.problems))
        reader.setup_remark, reader.inputs.notes = setup.remark, reader.inputs.notes + setup.notes


def require_suited_preprocess(
    study: Study, reader: FeatureReader, before_read: CancelCheck
) -> None:
    """Stop if a baseline does clearly better without the `preprocess` of the model beside it."""
    if study.options.preprocess in (None, "none") or not isinstance(reader.inputs, ImageModality):
        return
    contest = _Contest(study, reader, before_read)
    if contest.has_targets and contest.winners("preprocess", [None]):
        raise ValueError(
            "It gets the model's preprocess= too, and scores clearly better without. Audit it "
            "alone with stop_early=False, and pass that audit as the baseline."
        )


def tested_setup(study: Study, reader: FeatureReader, before_read: CancelCheck) -> Setup:
    """Try what is only assumed about the model's inputs, and about the targets."""
    inputs, options = reader.inputs, study.options
    if not isinstance(inputs, ImageModality):
        return Setup()
    contest = _Contest(study, reader, before_read)
    if problem := contest.target_problem():
        return Setup((problem,))
    if study.model.stated_task == "detection":  # Its library resizes and normalizes.
        return Setup()
    if options.preprocess is None and study.model.preprocessing is None:
        return _of_scale(contest, study, inputs)
    has_assumed_size = study.model.size_is_assumed and not (
        options.size or callable(options.preprocess)
    )
    return _of_size(contest, inputs) if has_assumed_size else Setup()


def _of_scale(contest: "_Contest", study: Study, inputs: ImageModality) -> Setup:
    channels = inputs.shape[0]
    names = [name for name in list(CONVENTIONS)[1:] if name != "imagenet" or channels in (1, 3)]
    pixels = inputs.transformed(inputs.stacked(contest.first_indices()), Untransformed(), None)

    def fit(name: str) -> Fit | None:
        return first_norm_fit(
            study.model, Preprocessing.named(name, inputs.frame).normalize(pixels)
        )

    if contest.has_targets:
        tried = names + [name + BGR for name in ("none", *names) if channels == 3]
        if winners := [each["preprocess"] for each in contest.winners("preprocess", tried)]:
            # The scores cannot tell these apart. A batch norm may, but for the order of colors.
            name = min(winners, key=lambda each: (fit(each.removesuffix(BGR)) or Fit(1, 0)).misfit)
            cure, keep = f'preprocess="{name}"', 'preprocess="none"'
            problem = contest.sentence("pixels from 0 to 1", {"preprocess": name}, cure, keep)
            others = " or ".join(f'"{each}"' for each in winners if each != name)
            return Setup((problem + f" It might also be {others}." * bool(others),))
    own, is_scored = fit("none"), contest.has_targets and contest.is_informative
    if own is not None and own.misfit > _MISFITS:
        fits = {name: fit(name) or own for name in names}
        name = min(fits, key=lambda each: fits[each].misfit)
        is_better = fits[name].misfit < min(_MISFITS, own.misfit / 2)
        if is_better and (not is_scored or contest.is_ahead({"preprocess": name})):
            problem = (
                "The model seems to be trained on another scale than pixels from 0 to 1. What "
                f"enters its first batch norm has {own.spread:.2g} times the spread that this has "
                f'stored, and {fits[name].spread:.2g} times with preprocess="{name}". Pass that, '
                "or the normalization of its training. If 0 to 1 is right, pass "
                'preprocess="none".'
            )
            return Setup((problem,))
    if is_scored:
        return Setup(remark="a scale that fits the targets")
    if own is not None and own.misfit < _FITS:
        return Setup(remark="a scale that fits its first batch norm")
    return Setup(remark="which no test could confirm")


def _of_size(contest: "_Contest", inputs: ImageModality) -> Setup:
    size, side = inputs.data.largest_size, min(inputs.window_size)
    is_smaller = 0 < _OTHER_SIZE * min(size) <= side
    is_larger = _OTHER_SIZE * side <= min(size) and max(size) <= _LARGEST_SIDE
    if not (is_smaller or (is_larger and inputs.data.all_have_size(*size))):
        return Setup()
    recipe = "{} × {} pixels, as its library has it".format(*inputs.window_size)
    if contest.has_targets and contest.winners("size", [size]):
        keep = "the library's own transform as preprocess="
        return Setup((contest.sentence(recipe, {"size": size}, f"size={size}", keep),))
    if contest.has_targets and contest.is_informative:
        return Setup()
    warning = (
        f"Images of {size[0]} × {size[1]} pixels are enlarged to {recipe}. If you trained the "
        "model at another size, pass that as size=. Otherwise its scores may be far too low."
    )
    notes = (Note(warning, "enlarged"),) if 2 * min(size) <= side else ()
    return Setup(remark="at a size that no test could confirm", notes=notes)


class _Contest:
    """Scores a study's first images as it is set up, and with some of its options changed."""

    def __init__(self, study: Study, reader: FeatureReader, before_read: CancelCheck) -> None:
        self._study, self._before_read, data = study, before_read, study.data
        self._order = shuffled(study.order, study.count, study.options.seed)
        self._readers: dict[str, FeatureReader] = {repr({}): reader}
        self._references: dict[tuple[str, int], Reference | None] = {}
        self.has_targets = study.task.tests_setup and not (
            data.labels is None and data.targets is None
        )
        self._counts = list(dict.fromkeys(min(count, len(data)) for count in _STAGES))

    @property
    def is_informative(self) -> bool:
        """Whether the given setup scores clearly better than chance."""
        tried = (self._reference({}, count) for count in self._counts[1:] or self._counts)
        return any(each is not None and each.obstacle is None for each in tried)

    def first_indices(self) -> Array:
        """The positions in the data of the first few readable images, one chunk at most."""
        reader = self._readers[repr({})]
        count = min(_NORM_IMAGES, reader.chunk_size)
        return self._order[reader.inputs.readable(self._order, count).positions]

    def target_problem(self) -> str:
        """What the task finds wrong with the reading of the targets."""
        task = self._study.task
        if not (self.has_targets and task.tests_targets):
            return ""
        items = self._items({}, self._counts[-1])
        return task.scorer(items).target_problem(items.spans())

    def winners(self, option: str, values: list[Any]) -> list[dict[str, Any]]:
        """The changes of an `option` that are clearly better, and not clearly behind the best."""
        changes = [{option: value} for value in values]
        first = self._reference({}, min(FIRST_LOOK, self._counts[-1]))
        if first is not None and first.mean(first.scores) >= _GOOD_ENOUGH:
            return []
        gains: dict[int, Array] = {}
        left = list(range(len(changes)))
        for count, least in zip(self._counts, _STAGES.values(), strict=False):
            gains = {at: self._gains(changes[at], count) for at in left}
            least = _STAGES[128] if count == self._counts[-1] else least
            left = [at for at in left if len(gains[at]) and gains[at].mean() > least]
            # Of several that are ahead, those far behind the best need no more images.
            best = max((gains[at].mean() for at in left), default=0)
            left = [at for at in left if count < FIRST_LOOK or gains[at].mean() > best - 0.2]
        clear = sorted(
            (at for at in left if clearly_gains(gains[at])), key=lambda at: -gains[at].mean()
        )
        clear = [at for at in clear if self._is_sound(changes[at])]
        return [changes[at] for at in clear if not clearly_gains(gains[clear[0]] - gains[at])]

    def is_ahead(self, change: Mapping[str, Any]) -> bool:
        """Whether a `change` scores better at all, on the most images that are tried."""
        return bool(self._gains(change, self._counts[-1]).sum() > 0)

    def sentence(self, given: str, winner: Mapping[str, Any], cure: str, keep: str) -> str:
        """The problem that the `winner` shows with what is `given`, and its `cure`."""
        own, other = (self._reference(each, self._counts[-1]) for each in ({}, winner))
        assert other is not None
        before = "matches no labels" if own is None else f"scores {percent(own.mean(own.scores))}"
        return (
            f"The model seems to be trained on other inputs. With {given}, it {before} on "
            f"{other.done} images, and with {cure} it scores {percent(other.mean(other.scores))}. "
            f"Pass {cure}, or whatever its training had. To keep these inputs, pass {keep}."
        )

    def _is_sound(self, change: Mapping[str, Any]) -> bool:
        found = self._reference(change, self._counts[-1])
        return found is not None and found.obstacle is None

    def _gains(self, change: Mapping[str, Any], count: int) -> Array:
        """What each of the first images gains by a `change`; empty if the model fails with it."""
        old = self._reference({}, count)
        try:
            new = self._reference(change, count)
        except DataError:
            raise
        except (ValueError, RuntimeError, AssertionError):
            return np.zeros(0)
        if new is None or old is None:
            if new and new.obstacle is None and new.mean(new.scores) >= _SCORE_OVER_NONE:
                return new.scores
            return np.zeros(count if count == self._counts[0] else 0)
        _, ours, theirs = np.intersect1d(old.items.indices, new.items.indices, return_indices=True)
        return new.scores[theirs] - old.scores[ours]

    def _reference(self, change: Mapping[str, Any], count: int) -> Reference | None:
        """The scores of the first images; None if the outputs then do not match the targets."""
        if (key := (repr(change), count)) not in self._references:
            given, found = self._readers[repr({})].extractor, None
            before = self._readers[key[0]].extractor.passes if key[0] in self._readers else 0
            try:
                with suppress(NoHeadError):
                    scorer = self._study.task.scorer(self._items(change, count))
                    if scorer.has_targets:
                        found = Reference(scorer)
                        found.fill(count)
            finally:
                if change and key[0] in self._readers:
                    given.passes += self._readers[key[0]].extractor.passes - before
            self._references[key] = found
        return self._references[key]

    def _items(self, change: Mapping[str, Any], count: int) -> ScoredItems:
        study, sweep = self._study, Untransformed()
        if repr(change) not in self._readers:
            changed = replace(study, options=replace(study.options, **change))
            cache = self._readers[repr({})].cache
            self._readers[repr(change)] = changed.reader(sweep, cache, with_features=False)
        reader = self._readers[repr(change)]
        return ScoredItems(
            reader, sweep, self._order, count, study.order.group_of, self._before_read
        )
