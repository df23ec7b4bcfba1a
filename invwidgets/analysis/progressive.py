"""Ever better snapshots of one analysis: a few images and steps first, then more of both."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from typing import NamedTuple

from invwidgets.analysis.findings import Findings
from invwidgets.analysis.model_source import ModelSource
from invwidgets.analysis.model_sweep import ModelSweep
from invwidgets.analysis.pipeline import Analysis
from invwidgets.runtime.progress import CancelCheck, coarse_to_fine

# A draft is drawn only after this long without a picture, and if the real one is further off.
PATIENCE_SECONDS = 1.0

# Snapshots come at least this many seconds apart, and take at most this share of the time.
_SNAPSHOT_GAP, _SNAPSHOT_SHARE = 0.4, 0.12
_FIRST_STEPS, _MOST_STEPS = 3, 9
# With fewer images than either of these, a draft shows no sparse layers.
_LEAST_IMAGES, _IMAGES_PER_CLASS = 96, 12


class DraftSize(NamedTuple):
    """How many images and steps a draft has."""

    images: int
    steps: int


class _OverdueError(Exception):
    """A draft's features are taking long, and an earlier draft has not been drawn."""


def draft_sizes(chunk: int, count: int, images_for_layers: int) -> Iterator[DraftSize]:
    """The drafts before an analysis of `count` images. Images come first, until layers show."""
    images, steps = chunk, _FIRST_STEPS
    while images < count:
        yield DraftSize(images, steps)
        if images < images_for_layers:
            images = min(2 * images, images_for_layers)
            continue
        if steps < _MOST_STEPS:
            steps = 2 * steps - 1
            yield DraftSize(images, steps)
        images *= 2


class ProgressiveAnalysis:
    """Drafts on the first images, and then the analysis itself, which reuses their features."""

    def __init__(self, model: ModelSweep) -> None:
        self.model, chunk = model, model.reader.chunk_size
        needed = max(_LEAST_IMAGES, _IMAGES_PER_CLASS * len(model.info.class_names))
        self._images_for_layers = chunk * -(-needed // chunk)
        self._drafts = list(draft_sizes(chunk, model.count, self._images_for_layers))
        if model.reader.extractor.decoder.has_maps:  # Other pixels are taken of fewer images.
            self._drafts = []
        self._analysis: Analysis | None = None
        self._steps_drawn = 0  # by the last draft

    @property
    def done(self) -> int:
        """How many steps are finished on all images."""
        return self._analysis.done if self._analysis else 0

    def snapshots(self, check_cancelled: CancelCheck) -> Iterator[Findings | None]:
        """Snapshots, of which the last is complete, and None after a step that brings none.

        After a cancel, a new call goes on from there.
        """
        self.model.progress.interrupt()
        if self._analysis is None and not self._steps_drawn:
            self.model.check_setup(check_cancelled)
        yield from self._draft_snapshots(check_cancelled)
        if self._analysis is None:
            source = self._source(check_cancelled)
            self._analysis = Analysis(source, self.model.options, check_cancelled)
        due, total = 0.0, len(self.model.sweep)
        for done in self._analysis.steps(check_cancelled):
            started, findings = monotonic(), None
            # A picture waits for the reference and both ends, and for all that a draft showed.
            if max(_FIRST_STEPS, self._steps_drawn) <= done < total and started >= due:
                findings = self._analysis.snapshot(check_cancelled)
            yield findings
            if findings:
                due = started + max(_SNAPSHOT_GAP, (monotonic() - started) / _SNAPSHOT_SHARE)
        yield self._analysis.snapshot(check_cancelled)

    def _source(self, check_cancelled: CancelCheck, images: int | None = None) -> ModelSource:
        source = ModelSource(self.model, check_cancelled, images, is_scored=images is None)
        if source.is_in_doubt:
            self.model.check_task(check_cancelled)
        return source

    def _draft_snapshots(self, check_cancelled: CancelCheck) -> Iterator[Findings]:
        """Drafts that come quickly, as from a cache, are drawn only if the next one does not."""
        last_drawn, undrawn = monotonic(), None

        def check_overdue() -> None:
            check_cancelled()
            if undrawn and monotonic() - last_drawn >= PATIENCE_SECONDS:
                raise _OverdueError

        while self._drafts:
            with suppress(_OverdueError):
                if not self._extract(self._drafts[0], check_overdue):
                    self._drafts = []
                    break
                undrawn = self._drafts.pop(0)
            waited = monotonic() - last_drawn >= PATIENCE_SECONDS
            last_of_a_backbone = not self._drafts and self.model.reader.extractor.is_large
            if undrawn and (waited or last_of_a_backbone):
                yield self._draft(undrawn, check_cancelled)
                # All images are decoded now, so that a broken one does not show up late.
                self.model.decode(self.model.count, check_cancelled)
                last_drawn, undrawn = monotonic(), None

    def _extract(self, size: DraftSize, check_cancelled: CancelCheck) -> bool:
        """Bring a draft's features into the cache. False if the real picture is not far off."""
        model, info = self.model, self.model.info
        sample, _ = model.decode(size.images, check_cancelled)
        slots = coarse_to_fine(len(info.values), info.reference)
        for slot in slots[: size.steps + info.slots - len(info.values)]:
            model.features(sample, slot, check_cancelled)
            wait = model.progress.seconds_for(_FIRST_STEPS * (model.count - size.images))
            if wait is not None and wait < 2 * PATIENCE_SECONDS and not self._steps_drawn:
                return False
        return True

    def _draft(self, size: DraftSize, check_cancelled: CancelCheck) -> Findings:
        source = self._source(check_cancelled, size.images)
        analysis = Analysis(source, self.model.options, check_cancelled)
        for done in analysis.steps(check_cancelled):
            if done == size.steps:
                break
        findings, self._steps_drawn = analysis.snapshot(check_cancelled), analysis.done
        return replace(findings, verdict=None, draft=(self.model.count, self._images_for_layers))
