"""Ends a check or an audit at a time limit or on Ctrl-C, and lets the same call go on from there.

Only the work that was last cut short is kept, and only until the next check or audit. It is taken
up again if the arguments hold the same, and if the model still gives what it gave for some items
at every value.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from functools import cached_property
from time import monotonic
from typing import Any, Generic, TypeVar, cast

import numpy as np

from invwidgets.features.cache import FeatureCache
from invwidgets.features.reader import FeatureReader
from invwidgets.features.samples import Samples
from invwidgets.options import CheckOptions
from invwidgets.runtime.hashing import content_digest
from invwidgets.runtime.progress import CancelCheck
from invwidgets.scores.baseline import data_key
from invwidgets.scores.suite import key_of
from invwidgets.study import Study
from invwidgets.transforms.sweep import Sweep, axis_of
from invwidgets.validation import Array

Findings = TypeVar("Findings")
Answer = TypeVar("Answer")

# Those that decide which items are scored, and how they are judged.
_OPTIONS = ("seed", "head_classes", "skip_broken", "value_range", "max_slice_drop")
_GOES_ON = "The same call goes on from here"
_WENT_ON = "It went on from where the last call had stopped."
_WENT_ON_UNSEEN = f"{_WENT_ON} If you have changed your code since, pass a new cache_key=."


class Run(ABC, Generic[Findings]):
    """A check or an audit while it runs.

    Attributes:
        studies: The model's, and the baseline's if that is a model too.
    """

    studies: list[Study]
    suite: list[Sweep]
    asked: CheckOptions
    trial_sweep: Sweep
    key: object = None  # stands for any other argument
    resumed_note = ""  # on how it has gone on from an earlier call

    @cached_property
    def readers(self) -> list[FeatureReader]:
        """One for each study. Making them runs the trials."""
        made = [
            s.reader(self.trial_sweep, FeatureCache(), suite=self.suite, with_features=False)
            for s in self.studies
        ]
        for reader in made:
            reader.samples = Samples()
        return made

    @property
    def passes(self) -> int:
        """How many images have gone through the models."""
        return sum(each.extractor.passes for each in self.readers)

    @property
    @abstractmethod
    def passes_left(self) -> int | None:
        """Roughly how many more it takes at the most; None until the work is set up."""

    @property
    @abstractmethod
    def indices(self) -> Array:
        """The positions in the data of all items that may have been scored."""

    @abstractmethod
    def steps(self, max_drop: float, before_read: CancelCheck) -> Iterator[None]:
        """Work toward the answer at `max_drop`, and yield after each look.

        `before_read` may raise to cancel. Another call goes on from there.
        """

    @abstractmethod
    def find_examples(self) -> None:
        """Picture the worst images so far."""

    @abstractmethod
    def findings(self, note: str = "") -> Findings:
        """What is known so far. The `note` says why the work is not finished."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the `answer` so far."""

    answer: Any


class _TimeIsUpError(CancelledError):
    """The time limit has passed."""


_paused: list[tuple[Run[Any], list[object]]] = []


def resumed(run: Run[Findings]) -> Run[Findings]:
    """The run that was last cut short, if that is the same work; or else `run`."""
    if not _paused:
        return run
    old, parts = _paused.pop()
    sweeps = dict(zip(old.suite, run.suite, strict=False))
    is_same = all(a == b for a, b in zip(parts, _parts(run, old.indices), strict=False)) and all(
        new.repeats(reader, sweeps) for new, reader in zip(run.readers, old.readers, strict=True)
    )
    old.resumed_note = _WENT_ON if all(each.is_vouched for each in old.readers) else _WENT_ON_UNSEEN
    return cast("Run[Findings]", old) if is_same else run


def answer_by(
    deadline: float,
    run: Run[Findings],
    answer: Callable[[Findings], Answer],
    on_read: Callable[[], None],
    on_look: Callable[[], None],
) -> Answer:
    """The `answer` of a `run` at its end, or once `monotonic` has passed the `deadline`.

    Setting up is never cut short, and every call scores at least one batch.
    """
    first_passes: int | None = None

    def before_read() -> None:
        nonlocal first_passes
        on_read()
        if first_passes is None:
            first_passes = None if run.passes_left is None else run.passes
        elif monotonic() > deadline and run.passes > first_passes:
            raise _TimeIsUpError

    try:
        for _ in run.steps(run.asked.max_drop, before_read):
            on_look()
    except _TimeIsUpError:
        deadline = np.inf
        run.find_examples()
        return answer(run.findings(f"The time ran out. {_pause(run)}"))
    except KeyboardInterrupt:
        if run.passes_left is None:
            raise
        interrupted = Interrupted()
        interrupted.answer = answer(run.findings(f"It was interrupted. {_pause(run)}"))
        print(interrupted.answer)
        raise interrupted from None
    return answer(run.findings())


def _pause(run: Run[Any]) -> str:
    """Keep the `run`. Returns a sentence on how to go on."""
    options = run.studies[0].options
    if options.score is not None and options.cache_key is None:
        return (
            'With a score of your own, the same call goes on from here only under a cache_key="1".'
        )
    _paused[:] = [(run, list(_parts(run, run.indices)))]
    if all(each.keeps_on_disk for each in run.readers):
        return f"{_GOES_ON}."
    cure = ', unless both have cache_key="1"' if options.cache else ""
    return f"{_GOES_ON}, but not in a new process{cure}."


def _parts(run: Run[Any], indices: Array) -> Iterator[object]:
    """What a `run` rests on, with the items at `indices`. The quickest come first."""
    study, data = run.studies[0], run.studies[0].data
    yield type(run), run.asked, run.key, len(data), study.count, [s.name for s in run.studies]
    yield [(each.name, axis_of(each).value_labels, key_of(each)) for each in run.suite]
    yield study.task.name, content_digest([study.task.settings, study.options.cache_key])
    slices = [vars(each) for each in data.slicings]
    labels = data.labels and (data.labels.codes, data.labels.names)
    options = [getattr(study.options, name) for name in _OPTIONS]
    yield content_digest([options, slices, labels, data.names, data.origin, study.order.groups])
    yield [each.key for each in run.readers]
    yield [data_key(each.data, indices) for each in run.readers[0].inputs.with_conditions]
