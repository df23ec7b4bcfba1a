"""The panel in which one image follows a slider, in the workbench and in the explorer.

It has a thread of its own, and other work waits while it answers a move of the slider.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic, sleep
from typing import Any, NamedTuple

import ipywidgets as ipw
import numpy as np

from invwidgets.data.dataset import Dataset
from invwidgets.data.images import ImageSet
from invwidgets.runtime.progress import CancelCheck, coarse_to_fine
from invwidgets.scores.one_image import Watched, Watcher, with_finer_steps
from invwidgets.tasks.base import Scorer
from invwidgets.transforms.sweep import Sweep, axis_of
from invwidgets.validation import suggest
from invwidgets.views.cards import Card
from invwidgets.views.mpl import draw
from invwidgets.views.one_image import Answers, image_cards
from invwidgets.widgets.base import CardWidget
from invwidgets.widgets.inputs import styled
from invwidgets.widgets.tasks import LatestTask, Run
from invwidgets.widgets.uploader import Uploader
from invwidgets.wording import listed

_LISTED, _KEPT_IMAGES = 100, 8
_REST_SECONDS = 0.3  # after the chosen value, so that the next move of a drag finds the cores free
_CURVE_SECONDS = 0.5  # between two drawings of a curve that is filling in


class Subject(NamedTuple):
    """A model to watch."""

    name: str
    key: Hashable  # changes whenever `scorer` would give another
    scorer: Callable[[CancelCheck], Scorer]
    is_shared: bool  # whether it is the user's own module, which must not run in the background


@dataclass(frozen=True, eq=False, kw_only=True)
class Setting:
    """What the panel's owner is showing."""

    subjects: Sequence[Subject]
    data: Dataset
    sweeps: Mapping[str, Sweep]
    # The images that fail under each sweep, by name, each with its step.
    examples: Mapping[str, Sequence[tuple[str, int]]] = field(default_factory=dict)


@dataclass(frozen=True)
class _Request:
    data: Dataset  # the setting's, or an upload
    index: int
    transform: str
    value: float | None  # None is the far end


class OneImage(CardWidget):
    """Call `follow` before anything else."""

    def __init__(self, background: bool | None) -> None:
        super().__init__(background, self._choose)
        self._task: LatestTask[list[Card]] = self._new_task(self._draw, is_urgent=True)
        self._setting: Setting | None = None
        self._request: _Request | None = None
        self._watchers: dict[Hashable, Watcher] = {}
        self._watched: dict[Hashable, Watched] = {}
        self._finer: dict[Sweep, Sweep] = {}
        self._uploads, self._complaint = list[Dataset](), ""
        self._random = np.random.default_rng(0)
        self._inputs.add("image", ipw.Dropdown())
        self._inputs.add("transform", ipw.Dropdown())
        self._inputs.add("value", ipw.SelectionSlider(options=[0]))
        self._inputs.add("find", ipw.Text(placeholder="name or number", continuous_update=False))
        another = ipw.Button(description="Another image", icon="random")
        another.on_click(lambda _: self._another())
        uploader = Uploader(self._uploaded, self._complain, label="Upload a photo")
        toolbar = styled(ipw.Box([another, uploader]), "iw-toolbar")
        self._lay_out(self._inputs.row(*self._inputs.widgets), toolbar)
        self.add_class("iw-one-image")

    def follow(self, setting: Setting, transform: str | None = None) -> None:
        """Show the same image in a new `setting`, or else the first that fails."""
        with self._worker.updating():
            old, request, self._setting = self._setting, self._request, setting
            if transform not in setting.sweeps:
                is_kept = request and request.transform in setting.sweeps
                transform = request.transform if request and is_kept else next(iter(setting.sweeps))
            assert transform is not None
            if request is None or not (
                request.data in self._uploads or request.data.items is setting.data.items
            ):
                self._request = _Request(setting.data, 0, transform, None)
                self.show_image(*next(iter(setting.examples.get(transform, ())), (None, None)))
                return
            self._request = replace(request, transform=transform)
            keys = [[each.key for each in one.subjects] if one else [] for one in (old, setting)]
            is_same = old and old.sweeps.get(request.transform) is setting.sweeps[transform]
            if is_same and keys[0] == keys[1]:
                self._show_controls()
            else:
                self._update(value=request.value if transform == request.transform else None)

    def show_image(self, name: str | None, step: int | None = None) -> None:
        """Show the image of that `name` or number, at one `step` of the setting's sweep."""
        with self._worker.updating():
            assert self._setting is not None and self._request is not None
            data, request = self._setting.data, self._request
            values = self._setting.sweeps[request.transform].values
            value = request.value if step is None or step >= len(values) else values[step].item()
            self._update(data=data, index=0 if name is None else _index_of(data, name), value=value)

    def wait(self, timeout: float | None = None) -> None:
        """Wait until the whole curve is drawn, or raise what stopped that."""
        self._task.result(timeout)

    def _sweep(self) -> Sweep:
        assert self._setting is not None and self._request is not None
        given = self._setting.sweeps[self._request.transform]
        if given not in self._finer:
            self._finer = {given: with_finer_steps(given)}
        return self._finer[given]

    def _step(self) -> int:
        sweep, value = self._sweep(), self._request and self._request.value
        if value is None:
            return len(sweep) - 1 if axis_of(sweep).changing[-1] else 0
        return int(np.abs(sweep.values - value).argmin())

    def _update(self, **changes: Any) -> None:
        with self._worker.updating():
            if self._closed or self._request is None or self._setting is None:
                return
            self._request, self._complaint = replace(self._request, **changes), ""
            self._show_controls()
            subjects = self._setting.subjects
            work = partial(self._work, subjects, self._request, self._sweep(), self._step())
            shown = self._task.status.outcome
            self._task.start(work, outcome=shown, foreground=any(s.is_shared for s in subjects))

    def _work(
        self, subjects: Sequence[Subject], request: _Request, sweep: Sweep, step: int, run: Run
    ) -> Iterator[list[Card] | None]:
        """The chosen value first. Then all others, so that a drag finds them ready."""
        watched, axis = (
            [self._watch(each, request, sweep, run) for each in subjects],
            axis_of(sweep),
        )
        order = dict.fromkeys([step, *coarse_to_fine(len(sweep), step)])
        missing = [at for at in order if at < len(sweep) and any(at not in w.seen for w in watched)]
        if step not in missing:
            missing.insert(0, step)
        shown_at, rest = 0.0, _REST_SECONDS * self._worker.background
        for at in missing:
            for each in watched:
                each.scorer.items.before_read = run.check_cancelled
                each.at(at)
            if at not in (step, missing[-1]) and monotonic() - shown_at < _CURVE_SECONDS:
                yield None
                continue
            shown_at = monotonic()
            answers = [
                Answers(subject.name, dict(w.seen), w.scorer.task.score_name, w.scorer.has_targets)
                for subject, w in zip(subjects, watched, strict=True)
            ]
            yield image_cards(request.data.name(request.index), axis, step, answers)
            while at == step and missing[1:] and monotonic() - shown_at < rest:
                sleep(rest / 50)
                yield None

    def _watch(self, subject: Subject, request: _Request, sweep: Sweep, run: Run) -> Watched:
        assert self._setting is not None
        if subject.key not in self._watchers:
            wanted = {each.key for each in self._setting.subjects}
            self._watchers = {key: each for key, each in self._watchers.items() if key in wanted}
            self._watchers[subject.key] = Watcher(subject.scorer(run.check_cancelled))
        if (key := (subject.key, request.data, request.index, sweep)) not in self._watched:
            watch = self._watchers[subject.key].watch
            self._watched = dict(list(self._watched.items())[-_KEPT_IMAGES:])
            self._watched[key] = watch(request.data, request.index, sweep, run.check_cancelled)
        return self._watched[key]

    def _show_controls(self) -> None:
        setting, request, inputs = self._setting, self._request, self._inputs
        assert setting is not None and request is not None
        data, axis = setting.data, axis_of(self._sweep())
        failing = [_index_of(data, name) for name, _ in setting.examples.get(request.transform, ())]
        options = {(data, at): f"✕ {data.name(at)}" for at in failing}
        for each in self._uploads:
            options |= {(each, at): f"{each.name(at)} (uploaded)" for at in range(len(each))}
        chosen = request.data if request.data in self._uploads else data, request.index
        for each, at in (chosen, *((data, at) for at in range(min(_LISTED, len(data))))):
            options.setdefault((each, at), each.name(at))
        inputs.show("image", chosen, [(caption, place) for place, caption in options.items()])
        inputs.show("transform", request.transform, setting.sweeps)
        inputs.widgets["transform"].layout.display = None if len(setting.sweeps) > 1 else "none"
        values = axis.values.tolist()
        inputs.show("value", values[self._step()], zip(axis.value_labels, values, strict=True))

    def _draw(self) -> None:
        status = self._task.status
        cards = None if status.error else status.outcome
        self._grid.show(cards, status.state, self._complaint or status.message)
        if cards and status.state == "done":
            self._fallback.follow(partial(draw, cards), f"{cards[0].title}, {cards[0].subtitle}")
        else:
            self._fallback.withdraw(status.message or "Run this cell to see the image.")

    def _choose(self, name: str, value: Any) -> None:
        assert self._setting is not None and self._request is not None
        try:
            if name == "image":
                steps = dict(self._setting.examples.get(self._request.transform, ()))
                if (own := value[0].name(value[1])) in steps and value[0] not in self._uploads:
                    self.show_image(own, steps[own])
                else:
                    self._update(data=value[0], index=value[1])
            elif name == "find" and value.strip():
                self.show_image(value.strip())
            elif name == "transform":
                self._update(transform=value, value=None)
            elif name in ("value", "cell"):
                self._update(value=value if name == "value" else self._sweep().values[value[1]])
        except ValueError as error:
            self._complain(str(error))

    def _another(self) -> None:
        if self._setting:
            data = self._setting.data
            self._update(data=data, index=int(self._random.integers(len(data))))

    def _uploaded(self, sets: Sequence[ImageSet]) -> None:
        value_range = getattr(self._setting and self._setting.data, "value_range", None)
        photos = replace(sets[0], value_range=value_range)
        photos.read(np.zeros(1, np.int64), photos.natural_frame(None, None))  # It may be broken.
        self._uploads.insert(0, photos)
        self._update(data=self._uploads[0], index=0)

    def _complain(self, message: str) -> None:
        with self._worker.updating():
            self._complaint = message
            self._draw()

    def _release(self) -> None:
        self._setting = self._request = None
        self._watchers, self._watched, self._uploads = {}, {}, []


def _index_of(data: Dataset, name: str) -> int:
    """The position of the item with that `name`, the end of a path, or a number."""
    names, number = list(data.names or ()), name.removeprefix(f"{data.noun} ")
    if name in names:
        return names.index(name)
    endings = [each.rpartition("/")[2] for each in names]
    found = [at for at, each in enumerate(endings) if name in (each, each.rpartition(".")[0])]
    if found[1:]:
        some = listed([names[at] for at in found[:3]])
        raise ValueError(f"{len(found)} files are called {name!r}, such as {some}. Type one whole.")
    if found:
        return found[0]
    if number.isdecimal() and int(number) < len(data):
        return int(number)
    hint = suggest(name, names) if names else f"They are numbered from 0 to {len(data) - 1:,}."
    raise ValueError(f"The data has no {data.noun} {name!r}. {hint}")
