"""Ever better pictures of one analysis: a few images and transforms first, then more of both."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from time import monotonic

import torch

from invwidgets.analysis.findings import Findings
from invwidgets.analysis.model_source import ModelSource
from invwidgets.analysis.pipeline import Analysis
from invwidgets.options import FitOptions
from invwidgets.runtime.progress import CancelCheck, coarse_to_fine

# A draft is drawn only after this long without a picture, and if the real one is further off.
PATIENCE_SECONDS = 1.0

# Snapshots come at least this many seconds apart, and take at most this share of the time.
_SNAPSHOT_GAP, _SNAPSHOT_SHARE = 0.4, 0.12
_FIRST_STEPS, _MOST_STEPS = 3, 9


class _OverdueError(Exception):
    """A stage is taking long, and an earlier one has not been drawn."""


def stages(block: int, count: int, meaningful: int) -> Iterator[tuple[int, int]]:
    """The images and transforms of each draft. Images come first, until layers mean something."""
    images, steps = block, _FIRST_STEPS
    while images < count:
        yield images, steps
        if images < meaningful:
            images = min(2 * images, meaningful)
            continue
        if steps < _MOST_STEPS:
            steps = 2 * steps - 1
            yield images, steps
        images *= 2


class ProgressiveAnalysis:
    """Drafts on the first images, and then the analysis itself, which reuses their features."""

    def __init__(self, source: ModelSource, fitting: FitOptions, device: torch.device) -> None:
        self.source, self._fitting, self._device = source, fitting, device
        self._stages = list(stages(source.block, len(source.sample), source.meaningful))
        self._analysis: Analysis | None = None
        self._shown = 0  # the transforms of the last draft

    @property
    def done(self) -> int:
        """How many transforms are finished on all images."""
        return self._analysis.done if self._analysis else 0

    def snapshots(self, check_cancelled: CancelCheck) -> Iterator[Findings]:
        """The last is complete. If `check_cancelled` raises, a new call goes on from there."""
        self.source.meter.interrupt()
        yield from self._drafts(check_cancelled)
        if self._analysis is None:
            self.source.load(check_cancelled)
            self._analysis = Analysis(self.source, self._fitting, self._device, check_cancelled)
        due, total = 0.0, len(self.source.info.values)
        for done in self._analysis.steps(check_cancelled):
            started = monotonic()
            # A picture waits for the reference and both ends, and for all that a draft showed.
            if max(_FIRST_STEPS, self._shown) <= done < total and started >= due:
                yield self._analysis.snapshot(check_cancelled)
                due = started + max(_SNAPSHOT_GAP, (monotonic() - started) / _SNAPSHOT_SHARE)
        yield self._analysis.snapshot(check_cancelled)

    def _drafts(self, check_cancelled: CancelCheck) -> Iterator[Findings]:
        """Stages that come quickly, as from a cache, are drawn only if the next one does not."""
        last, undrawn = monotonic(), None

        def impatient() -> None:
            check_cancelled()
            if undrawn and monotonic() - last >= PATIENCE_SECONDS:
                raise _OverdueError

        while self._stages:
            with suppress(_OverdueError):
                draft = self._extract(*self._stages[0], impatient)
                if draft is None:
                    self._stages, undrawn = [], None
                    break
                undrawn = draft, self._stages.pop(0)[1]
            waited = monotonic() - last >= PATIENCE_SECONDS
            if undrawn and (waited or (not self._stages and self.source.heavy)):
                yield self._draw(*undrawn, check_cancelled)
                self.source.load(
                    check_cancelled
                )  # Now, so that a broken image does not show up late.
                last, undrawn = monotonic(), None

    def _extract(self, images: int, steps: int, check_cancelled: CancelCheck) -> ModelSource | None:
        """A stage's features. None once it is clear that the real picture is not far off."""
        info, draft = self.source.info, self.source.prefix(images)
        draft.load(check_cancelled)
        order = coarse_to_fine(len(info.values), info.reference)
        for slot in order[: steps + info.slots - len(info.values)]:
            draft.extract(slot, check_cancelled)
            wait = self.source.meter.seconds_for(_FIRST_STEPS * (len(self.source.sample) - images))
            if wait is not None and wait < 2 * PATIENCE_SECONDS and not self._shown:
                return None
        return draft

    def _draw(self, draft: ModelSource, steps: int, check_cancelled: CancelCheck) -> Findings:
        analysis = Analysis(draft, self._fitting, self._device, check_cancelled)
        for done in analysis.steps(check_cancelled):
            if done == steps:
                break
        findings, self._shown = analysis.snapshot(check_cancelled), analysis.done
        sizes = len(self.source.sample), self.source.meaningful
        return replace(findings, verdict=None, draft=sizes)
