"""Holds a repair against its original, on images that it has not seen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from invwidgets.data.dataset import Dataset
from invwidgets.options import StudyOptions
from invwidgets.repairs.export import WithNewHead
from invwidgets.repairs.plans import Plan, Search
from invwidgets.repairs.result import carry_out
from invwidgets.transforms.sweep import Sweep
from invwidgets.widgets.explorer.widget import Explorer
from invwidgets.widgets.explorer.workspace import Workspace

_SAME_FEATURES = (
    "Only its head is new. It has the original's features, so the matrix, the sparse layers and "
    "CKA are the same."
)


@dataclass(frozen=True)
class Proof:
    """One repair that is to be compared with its original."""

    search: Search
    plan: Plan

    @property
    def original(self) -> str:
        """The name of the model that was repaired."""
        return self.search.inputs.findings.info.model

    @property
    def sweeps(self) -> tuple[Sweep, ...]:
        """Those that it was repaired for."""
        return self.search.inputs.sweeps

    def unseen_images(self) -> Dataset:
        """The images that the repair reports on."""
        search = self.search
        images, order = search.inputs.test or search.inputs.study.data, np.argsort(search.indices)
        unseen = images.part(search.indices[order], "images that the repair has not seen")
        is_by_identity = search.inputs.findings.task.name == "verification"
        return unseen if is_by_identity else replace(unseen, groups=search.groups[order].tolist())

    def make(self) -> tuple[Any, Any, Dataset, StudyOptions]:
        """The repaired model, the original, their images, and options that suit both."""
        study = self.search.inputs.study
        # An embedding that is taken at a layer is the repaired model's output.
        original = (
            study.model if study.options.layer is None else carry_out(self.search, Plan()).model
        )
        options = replace(
            study.options, task=study.task, top_k=1, false_accept=StudyOptions.false_accept
        )
        options = replace(options, layer=None, samples=None, cache_key=None)
        return carry_out(self.search, self.plan).model, original, self.unseen_images(), options


class ExplorerComparisons:
    """Shows each `Proof` in an `explorer`. Without an open one, it gives a new one to `show`."""

    def __init__(
        self, explorer: Explorer | None, show: Callable[[Explorer], None], background: bool
    ) -> None:
        self._explorer, self._show, self._background = explorer, show, background
        self._names: dict[Plan, str] = {}  # those that the repairs have in the explorer
        self._data: str | None = None  # and that of the images that they are compared on

    def __call__(self, proof: Proof) -> Explorer:
        explorer, plan, inputs = self._open(proof), proof.plan, proof.search.inputs
        workspace, layer = explorer._workspace, inputs.study.options.layer
        self._data = self._data or workspace.add_data(proof.unseen_images())
        if plan not in self._names:
            model = carry_out(proof.search, plan).model
            name = self._names[plan] = workspace.add_model(model, f"{proof.original} (repaired)")
            workspace.picked |= {name} if proof.original in workspace.picked else set()
            if plan.action != "fine_tune" and inputs.findings.classifies:
                workspace.remarks[name] = _SAME_FEATURES
        name = self._names[plan]
        is_wrapped = layer is not None and isinstance(workspace.models[name], WithNewHead)
        # A wrapped embedding is its own output.
        wrapped = f"body.{layer}" if inputs.findings.classifies else None
        layers = layer, wrapped if is_wrapped else layer
        explorer._show_repair(name, proof.original, self._data, layers, proof.sweeps[0])
        return explorer

    def _open(self, proof: Proof) -> Explorer:
        if self._explorer is None or self._explorer.comm is None:
            inputs, unseen = proof.search.inputs, proof.unseen_images()
            models, options = {proof.original: inputs.study.model}, inputs.study.options
            workspace = Workspace(models, unseen, list(inputs.sweeps), options, inputs.options)
            self._names, self._data = {}, unseen.origin
            self._explorer = Explorer(workspace, background=self._background)
            self._show(self._explorer)
        return self._explorer
