"""The workbench's own controls: which model, which images, and which step is on show."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import ipywidgets as ipw
import traitlets

from invwidgets.audits.api import AuditKeywords, audit, open_audit
from invwidgets.audits.result import Audit
from invwidgets.data.dataset import Dataset
from invwidgets.data.images import ImageSet
from invwidgets.models.adapters import Model
from invwidgets.options import check_max_drop
from invwidgets.scores.audit import AuditRun
from invwidgets.study import columns_for_uploads, for_a_library_model, for_an_upload
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import one_of, takes_options
from invwidgets.widgets.base import CardWidget
from invwidgets.widgets.inputs import styled
from invwidgets.widgets.model_picker import ModelPicker
from invwidgets.widgets.proofs import Proof
from invwidgets.widgets.traits import Trait, name_in, optional, text
from invwidgets.widgets.uploader import Uploader
from invwidgets.widgets.workbench.bench import STEPS, Bench
from invwidgets.wording import unused_name


class Workbench(CardWidget):
    """The steps from an audit to a repair. Make one with `explore_audit`."""

    step = Trait(
        name_in(STEPS), "audit", help='The tab: "input", "audit", "image", "why" or "cure".'
    )
    model = Trait(text, help="The name of the model, or of a repair against its original.")
    data = Trait(text, help="The name of the images: those given, or an upload.")
    max_drop = Trait(lambda _, value: check_max_drop(value), help="The loss that is allowed.")
    transform = Trait(optional(text), help="The name of the audit's open row, or None.")

    def __init__(self, run: AuditRun, samples: int | None, background: bool | None) -> None:
        super().__init__(background)
        study, self._first = run.studies[0], run
        self._options = replace(study.options, samples=samples)
        # For each name, what makes its audit on some images.
        self._models = {study.name: self._given}
        self._datasets: dict[str, Dataset] = {study.data.origin: study.data}
        self._own_data: dict[str, str] = {}  # the only images of a comparison with a repair
        self._originals: dict[str, str] = {}  # and the model that holds that repair
        self._compared: dict[object, str] = {}
        self._benches: dict[tuple[str, str], Bench] = {}
        self._bench: Bench | None = None
        self._inputs.add("model", ipw.Dropdown())
        self._inputs.add("data", ipw.Dropdown())
        self._picker = ModelPicker(self._new_task, self._options.device, self._add_model)
        uploader = Uploader(self._uploaded, self._complain, columns_for_uploads(self._options))
        self._tabs = {name: ipw.Button(description=title) for name, title in STEPS.items()}
        for name, tab in self._tabs.items():
            tab.on_click(lambda _, name=name: self._go(name))
        tools = styled(ipw.Box([self._picker.box, uploader]), "iw-toolbar")
        top = styled(ipw.Box([self._inputs.row("model", "data"), tools]), "iw-one-row")
        self._lay_out(top, self._picker.status)
        self._grid.add_class("iw-only-alerts")
        self.children = [*self.children, styled(ipw.Box(list(self._tabs.values())), "iw-tabs")]
        self.add_class("iw-workbench")
        self.model, self.data, self.max_drop = study.name, study.data.origin, run.asked.max_drop
        self.observe(self._changed, ["step", "model", "data", "max_drop", "transform"])
        self._update()

    def wait(self, timeout: float | None = None) -> Audit:
        """The finished audit on show, with its safe ranges; or raise what stopped it."""
        self._check_open()
        if self._picker.task:
            self._picker.task.wait(timeout)
        if self._bench is None:
            raise ValueError(self._grid.status["message"])
        return self._bench.audit.wait(timeout)

    def cancel(self) -> None:
        """Stop the audit. What is known stays on show."""
        if self._bench:
            self._bench.audit.cancel()

    def refresh(self) -> None:
        """Resume after `cancel` or an error. No image is scored twice."""
        self._check_open()
        if self._bench:
            self._bench.audit.refresh()

    def __repr__(self) -> str:
        return f"<invwidgets workbench{'' if self._closed else f': {self.model}'}>"

    @traitlets.validate("model", "data")
    def _valid_name(self, proposal: Any) -> str:
        known = self._models if proposal.trait.name == "model" else self._datasets
        return one_of(proposal.trait.name, proposal.value, known)

    @traitlets.validate("transform")
    def _valid_transform(self, proposal: Any) -> str | None:
        if self._bench:
            self._bench.audit.transform = proposal.value
        return proposal.value

    def _changed(self, change: Any) -> None:
        if change.name == "max_drop" and self._bench:
            self._bench.audit.max_drop = change.new
        elif self.step == "cure" and self.model in self._originals:  # Its repair is the original's.
            if change.name == "step":
                self.model = self._originals[self.model]
            else:
                with self.hold_trait_notifications():
                    self.step, self.data = "audit", self._data_for(change)
        elif change.name == "model" and self.data != (data := self._data_for(change)):
            self.data = data
        elif change.name != "transform":
            self._update()

    def _data_for(self, change: Any) -> str:
        """A repair is compared on images that it has not seen, and other models go back."""
        if change.old not in self._own_data:
            self._last_data = self.data
        return self._own_data.get(change.new, self._last_data)

    def _go(self, step: str) -> None:
        if step == self.step:
            self._update()
        self.step = step

    def _update(self) -> None:
        if self._closed:
            return
        names = [name for name in self._datasets if name not in self._own_data.values()]
        self._inputs.show("model", self.model, self._models)
        self._inputs.show("data", self.data, names if self.data in names else [self.data])
        for name, tab in self._tabs.items():
            tab._dom_classes = ("iw-tab", *["iw-chosen"] * (name == self.step))
        earlier, complaint = self._bench, ""
        try:
            self._bench = self._bench_for(self.model, self.data)
        except (TypeError, ValueError) as error:
            self._bench, complaint = None, str(error)
        self._complain(complaint)
        for each in self._benches.values():
            each.box.layout.display = None if each is self._bench else "none"
        if earlier is not self._bench:
            if earlier:  # It goes on from there when it is chosen again.
                earlier.audit.pause()
            if self._bench:
                self._bench.audit.max_drop, self.transform = (
                    self.max_drop,
                    self._bench.audit.transform,
                )
                self._bench.audit.go_on()
        shown = self._bench.show(self.step) if self._bench else None
        self._fallback.stand_for(shown._fallback if shown else None, complaint)

    def _bench_for(self, model: str, data: str) -> Bench:
        if (model, data) not in self._benches:
            run = self._models[model](self._datasets[data]) if self._benches else self._first
            run.asked = replace(run.asked, max_drop=self.max_drop)
            bench = Bench(run, self._worker.background, self._go_from_bench, self._compare)
            bench.audit.observe(self._audit_changed, ["max_drop", "transform"])
            self._benches[model, data], self.children = bench, [*self.children, bench.box]
        return self._benches[model, data]

    def _go_from_bench(self, step: str) -> None:
        if self._bench:
            self._go(step)

    def _audit_changed(self, change: Any) -> None:
        if self._bench and change.owner is self._bench.audit:
            setattr(self, change.name, change.new)

    def _given(self, data: Dataset) -> AuditRun:
        """The first model's audit on other images. A saved baseline has no scores of those."""
        first, samples = self._first, self._samples(data)
        baseline = first.studies[1].model if first.studies[1:] else None
        names = first.studies[0].name, first.baseline_name if baseline else None
        options = replace(self._options, samples=samples)
        return AuditRun(
            first.studies[0].model, data, first.suite, baseline, options, first.asked, names
        )

    def _samples(self, data: Dataset) -> int | None:
        return self._options.samples and min(self._options.samples, len(data))

    def _add_model(self, name: str, model: Model) -> None:
        def run(data: Dataset) -> AuditRun:
            options = replace(for_a_library_model(self._options), samples=self._samples(data))
            return AuditRun(
                model, data, self._first.suite, None, options, self._first.asked, (name, None)
            )

        self._models.setdefault(name, run)
        self.model = name

    def _compare(self, proof: Proof) -> None:
        """Audit a repair against its original, on all the images that it has not seen."""
        if proof not in self._compared:
            repaired = unused_name(f"{proof.original} (repaired)", self._compared.values())
            self._compared[proof], name = repaired, f"{repaired} against {proof.original}"
            suite = {each.name: each for each in (*proof.sweeps, *self._first.suite)}
            suite |= {each.name: each for each in proof.sweeps}
            model, original, images, options = proof.make()
            asked, names = replace(self._first.asked, stop_early=False), (repaired, proof.original)
            self._originals[name] = self.model
            self._models[name] = lambda data: AuditRun(
                model, data, list(suite.values()), original, options, asked, names
            )
            self._own_data[name] = unused_name(images.origin, self._datasets)
            self._datasets[self._own_data[name]] = images
        self.step, self.model = "audit", f"{self._compared[proof]} against {proof.original}"
        if self._bench:
            self.transform = proof.sweeps[0].name

    def _uploaded(self, sets: Sequence[ImageSet]) -> None:
        names = []
        for each in sets:
            names.append(unused_name(each.origin, self._datasets))
            self._datasets[names[-1]] = for_an_upload(each, self._options)
        if self.model in self._own_data:
            self._last_data, self.model = names[0], next(iter(self._models))
        self.data = names[0]

    def _complain(self, message: str) -> None:
        self._grid.show(None, "error" if message else "done", message)

    def _release(self) -> None:
        self._bench = None
        self._drop("_first", "_models", "_datasets", "_benches", "_compared")


@takes_options(audit)  # type: ignore[has-type]
def explore_audit(
    model: Model = "no-augmentation",
    data: Any = None,
    sweeps: Sweep | Sequence[Sweep] | Mapping[str, Sweep] | None = None,
    baseline: Model | Audit | None = None,
    *,
    name: str | None = None,
    baseline_name: str | None = None,
    background: bool | None = None,
    **options: Unpack[AuditKeywords],
) -> Workbench:
    """Open the workbench: a live `audit`, one image with a slider, the explorer and the repair.

    The arguments are those of `audit` but `time_limit`. `background` is as in `explore`.

    >>> bench = iw.explore_audit(sweeps=[iw.rotation(steps=3)], samples=200)
    >>> bench.wait().label
    'outside'
    """
    if "time_limit" in options:
        raise TypeError("The widget has Cancel and Resume in place of time_limit=. Leave it out.")
    running = open_audit(
        model, data, sweeps, baseline, options, (name, baseline_name), private=True
    )
    return Workbench(running, options.get("samples"), background)
