"""The steps of one model on one set of images. Each is made when it is first opened, and stays."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import ipywidgets as ipw

from invwidgets.audits.answers import RowAnswer
from invwidgets.options import FitOptions
from invwidgets.repairs.arguments import inputs_of_audit
from invwidgets.repairs.inputs import FEWEST_HELD_OUT, RepairInputs, RepairSource
from invwidgets.runtime.progress import CancelCheck
from invwidgets.scores.audit import AuditRun
from invwidgets.transforms.sweep import Sweep, axis_of
from invwidgets.views.examples import preview_card
from invwidgets.views.mpl import draw
from invwidgets.widgets.base import BaseWidget, CardWidget
from invwidgets.widgets.explorer.widget import Explorer
from invwidgets.widgets.explorer.workspace import Workspace
from invwidgets.widgets.inputs import styled
from invwidgets.widgets.one_image import OneImage, Setting, Subject
from invwidgets.widgets.proofs import Proof
from invwidgets.widgets.repair import Repairer
from invwidgets.widgets.tasks import describe_error
from invwidgets.widgets.workbench.audit import AuditPanel
from invwidgets.widgets.workbench.cures import Cures

STEPS: dict[str, str] = {
    "input": "What it gets",
    "audit": "What breaks it",
    "image": "One image",
    "why": "Why",
    "cure": "What cures it",
}
_WAITING = "This step opens once the audit has set the model up. See “What breaks it”."


class _Input(CardWidget):
    """The first images as the model gets them, with its answers."""

    def __init__(self, on_choice: Callable[[str, Any], None]) -> None:
        super().__init__(background=False, on_choice=on_choice)
        self.children, self._is_shown = [self._grid], False

    def show(self, audit: AuditPanel) -> None:
        status = audit.status
        if status.outcome is None:
            self._grid.show(None, status.state, status.message)
        elif not self._is_shown:
            found, self._is_shown = status.outcome, True
            lines = [found.opening, found.description, *found.notes[1:]]
            cards = [preview_card(found.preview, lines, span=100)]
            self._grid.show(cards, "done")
            self._fallback.follow(partial(draw, cards), " ".join(lines))


class Bench:
    """An audit, and the steps around it.

    Args:
        go: Asks for one of the `STEPS` to be shown.
        compare: Asks for a repair to be audited against its original.
    """

    def __init__(
        self,
        run: AuditRun,
        background: bool,
        go: Callable[[str], None],
        compare: Callable[[Proof], None],
    ) -> None:
        self._run, self._background, self._go, self._compare = run, background, go, compare
        self._explorer: Explorer | None = None
        self._image: OneImage | None = None
        self._step = "audit"
        self._passed_on: dict[str, str | None] = {}  # the row that each step was last opened on
        self.cures = Cures(self._repairer_for, lambda: self._go(self._step))
        self._notice = styled(ipw.Label(), "iw-notice")
        self._input = _Input(self._open_image)
        self.audit = AuditPanel(run, background, self._on_button, self._open_image, self._follow)
        self.box = styled(
            ipw.VBox([self._notice, self._input, self.audit, self.cures.box]), "iw-step"
        )
        self.audit.observe(self._limit_moved, "max_drop")
        self.audit.refresh()

    def show(self, step: str) -> BaseWidget | None:
        """Show one of the `STEPS` alone. Returns the widget whose picture stands for it."""
        self._step, self._notice.value = step, ""
        try:
            part: Any = self._opened(step)
        except (TypeError, ValueError) as error:
            part, self._notice.value = None, describe_error(error).partition(": ")[2]
        if part is not None and part not in self.box.children:
            self.box.children = [*self.box.children, part]
        for each in self.box.children[1:]:
            each.layout.display = None if each is part else "none"
        return self.cures.shown if part is self.cures.box else part

    def _opened(self, step: str) -> ipw.Widget:
        if step in ("input", "audit"):
            return self._input if step == "input" else self.audit
        if self.audit.status.outcome is None:
            raise ValueError(self.audit.status.message or _WAITING)
        if step == "cure":
            if (count := self._run.studies[0].count) < 2 * FEWEST_HELD_OUT:
                raise ValueError(
                    f"A repair takes at least {2 * FEWEST_HELD_OUT} images, half to fit it and "
                    f"half to judge it, and there are {count}. Upload more."
                )
            sweeps = self._sweeps(joint=True)
            broken = [each.row.name for each in self._rows() if each.status == "outside"]
            self.cures.offer(
                sweeps, [name for name in broken if name in sweeps], self.audit.transform
            )
            return self.cures.box
        if step == "image":
            self._image = self._image or OneImage(self._background)
            self._image.follow(self._setting(), self._transform_if_new("image"))
            return self._image
        return self._explorer_on(self._transform_if_new("why"))

    def _follow(self) -> None:
        """Pass the audit's news on. It may run on the audit's worker."""
        self._input.show(self.audit)
        if self.audit.status.outcome and self._notice.value == _WAITING:
            self._go(self._step)

    def _rows(self) -> list[RowAnswer]:
        """Those that have a sweep and scores, worst first."""
        rows = self.audit.answers
        return [each for each in rows if each.row.findings and each.row.name != "untransformed"]

    def _sweeps(self, joint: bool) -> dict[str, Sweep]:
        sweeps = {each.name: each for each in self._run.suite if joint or not axis_of(each).factors}
        names = [each.row.name for each in self._rows() if each.row.name in sweeps]
        if not names:
            raise ValueError("No row of the audit has one transform that could be opened here.")
        return {name: sweeps[name] for name in names}

    def _transform_if_new(self, step: str) -> str | None:
        """The audit's open row, unless that `step` has been shown it already."""
        name, is_new = self.audit.transform, self._passed_on.get(step) != self.audit.transform
        self._passed_on[step] = name
        return name if is_new else None

    def _setting(self) -> Setting:
        studies, names = self._run.studies, [self._run.studies[0].name, self._run.baseline_name]
        subjects = [
            Subject(str(name), scorer, lambda _, own=scorer: own, study.model.shared)  # type: ignore[misc]
            for name, study, scorer in zip(names, studies, self._run.scorers, strict=False)
        ]
        examples = {
            each.row.name: [(one.name, one.step) for one in each.row.findings.examples]
            for each in self._rows()
            if each.row.findings
        }
        return Setting(
            subjects=subjects, data=studies[0].data, sweeps=self._sweeps(True), examples=examples
        )

    def _explorer_on(self, transform: str | None) -> Explorer:
        sweeps, (study, *others) = self._sweeps(joint=False), self._run.studies
        if self._explorer is None:
            models = {study.name: study.model} | {
                str(self._run.baseline_name): e.model for e in others
            }
            transform = transform if transform in sweeps else next(iter(sweeps))
            assert transform is not None
            given = [
                sweeps[transform],
                *(each for each in sweeps.values() if each.name != transform),
            ]
            fitting = FitOptions(seed=study.options.seed)
            workspace = Workspace(models, study.data.unread(), given, study.options, fitting)
            workspace.remarks_under = self._remarks()
            self._explorer = Explorer(
                workspace,
                self._repairer_from_explorer,
                samples=study.count,
                background=self._background,
                state={
                    "max_drop": self.audit.max_drop,
                    "pinned": [None, *models][-1] if others else None,
                },
                hide=["model", "upload", "image"],
                hosts_repairs=False,
                confidence=self._run.asked.confidence,
            )
            self._explorer.observe(self._limit_moved, "max_drop")
        elif transform in sweeps:
            self._explorer._workspace.remarks_under = self._remarks()
            self._explorer._show_sweep(sweeps[transform])
        return self._explorer

    def _remarks(self) -> dict[tuple[str, str], str]:
        """Against a baseline, the audit's own answer stands beside each model's loss."""
        name, baseline = self._run.studies[0].name, self._run.baseline_name
        return {
            (
                name,
                each.row.name,
            ): f"In the audit, against {baseline}, it {each.comparison.in_words}."
            for each in self._rows()
            if each.comparison
        }

    def _limit_moved(self, change: Any) -> None:
        for each in filter(None, [self.audit, self._explorer]):
            each.max_drop = change.new

    def _on_button(self, step: str) -> None:
        """A button under a row asks about that row, whatever the step showed before."""
        self._passed_on.pop(step, None)
        self._go(step)
        if step == "cure" and self.audit.transform and not self._notice.value:
            self.cures.start((self.audit.transform,))

    def _open_image(self, _: str, value: tuple[str, int]) -> None:
        is_example = self._step == "audit" and self.audit.transform is not None
        self._on_button("image")
        if self._image and not self._notice.value:
            self._image.show_image(value[0], value[1] if is_example else None)

    def _repairer_for(self, sweeps: Sequence[Sweep]) -> Repairer:
        study, findings = self._run.studies[0], self.audit.status.outcome
        assert findings is not None

        def inputs(check_cancelled: CancelCheck) -> RepairInputs:
            options = vars(replace(study.options, samples=None))
            return inputs_of_audit(
                findings, study.model, study.data, sweeps, options, check_cancelled
            )

        source = RepairSource(study.name, study.task.name == "classification", inputs)
        return Repairer(source, self._compare, self._background, study.task.cure, in_audit=True)

    def _repairer_from_explorer(self, source: RepairSource, key: Hashable, action: str) -> Repairer:
        request: Any = key
        repairer = self.cures.repairs.get(key) or Repairer(
            source, self._compare, self._background, action, in_audit=True
        )
        low, high = (f"{end:g}".replace("-", "−") for end in request.range)
        self._go("cure")
        self.cures.add(key, f"{request.transform} from {low} to {high}, as explored", repairer)
        return repairer
