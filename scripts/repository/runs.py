"""The surveys behind the calibration and its figures. Each resumes from its folder."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import invwidgets as iw
from invwidgets.analysis.findings import Findings
from invwidgets.analysis.storage import load_findings
from invwidgets.surveys.survey import RESULT, file_of
from invwidgets.transforms.builtin import TESTED_RANGES
from invwidgets.zoo.catalog import ZooEntry, members, tested_sweep
from scripts.repository.training import WORK, digit_members, images_for, trained


@dataclass(frozen=True)
class Run:
    """Some of the models, analyzed in one way."""

    name: str
    models: list[ZooEntry]
    thirds: int = 3
    steps: int = 31
    options: dict[str, Any] = field(default_factory=dict)

    def survey(self, client: Any) -> None:
        """Analyze whichever are missing."""
        data = images_for("analyze", digits=True) if self.name == "MNIST" else None
        for transform in TESTED_RANGES:
            models = {m.name: trained(m) for m in self.models if m.transform == transform}
            if models:
                sweep, folder = (
                    tested_sweep(transform, self.thirds, self.steps),
                    self._folder(transform),
                )
                iw.survey(models, data, sweep, folder=folder, client=client, **self.options)

    def findings(self) -> Iterator[tuple[ZooEntry, Findings]]:
        """Of each model."""
        for each in self.models:
            yield each, load_findings(file_of(self._folder(each.transform), each.name, RESULT))

    def _folder(self, transform: str) -> Any:
        return WORK / "surveys" / self.name.replace(" ", "-") / transform


def runs() -> dict[str, Run]:
    """The first three are calibrated on. The last five compare the method's defaults."""
    everyone = list(members().values())
    final = [each for each in everyone if each.split == "final"]
    development = [each for each in everyone if each.split == "development"]
    # Whole rounds of the six families, so that each range gets every family and both splits.
    even, odd = (
        [m for i, m in enumerate(everyone) if (i // 18 + i // 72) % 2 == r] for r in (0, 1)
    )
    some = development[:180]
    dimmed = [each for each in some if each.transform == "brightness"]
    found = [
        Run("whole range", everyone),
        Run("two thirds of the range", even, 2, 11),
        Run("a third of the range", odd, 1, 11),
        Run("11 steps", final, steps=11),
        Run("300 images", final, options={"samples": 300}),
        Run("3,000 images", final, options={"samples": 3000}),
        Run("MNIST", digit_members()),
        Run("defaults", some, steps=7),
        Run("near the lasso", some, steps=7, options={"l1_ratio": 0.99, "scale": "feature"}),
        Run("scale by feature", some, steps=7, options={"scale": "feature"}),
        Run("gain kept", dimmed, steps=7, options={"gain": "keep"}),
        Run(
            "gain removed",
            [m for m in some if m not in dimmed],
            steps=7,
            options={"gain": "remove"},
        ),
    ]
    return {run.name: run for run in found}
