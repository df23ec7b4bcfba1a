"""The surveys behind the shipped one and the figures. Each resumes from its folder."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import invwidgets as iw
from invwidgets.analysis.findings import Findings
from invwidgets.analysis.storage import load_findings
from invwidgets.surveys.survey import RESULT_SUFFIX, file_of
from invwidgets.transforms.builtin import TESTED_RANGES
from invwidgets.workshop.zoo.catalog import ZooEntry, tested_sweep, zoo_entries
from scripts.repository.training import WORK, trained


@dataclass(frozen=True)
class Run:
    """Some of the models, analyzed in one way."""

    name: str
    models: list[ZooEntry]
    thirds: int = 3
    steps: int = 31
    options: dict[str, Any] = field(default_factory=dict)

    def survey(self, client: Any) -> None:
        """Analyze those of the run's models that have no result yet."""
        for transform in TESTED_RANGES:
            models = {m.name: trained(m) for m in self.models if m.transform == transform}
            if models:
                sweep, folder = (
                    tested_sweep(transform, self.thirds, self.steps),
                    self._folder(transform),
                )
                iw.survey(models, None, sweep, folder=folder, client=client, **self.options)

    def findings(self) -> Iterator[tuple[ZooEntry, Findings]]:
        """Each of the run's models with its saved findings."""
        for each in self.models:
            yield (
                each,
                load_findings(file_of(self._folder(each.transform), each.name, RESULT_SUFFIX)),
            )

    def _folder(self, transform: str) -> Any:
        return WORK / "surveys" / self.name.replace(" ", "-") / transform


def runs() -> dict[str, Run]:
    """All runs by name. Judges are fitted on the first three; the last five compare defaults."""
    entries = list(zoo_entries().values())
    development = [each for each in entries if each.split == "development"]
    # Whole rounds of the six families, so that each range gets every family and both splits.
    even, odd = ([m for i, m in enumerate(entries) if (i // 18 + i // 72) % 2 == r] for r in (0, 1))
    compared = development[:180]
    brightness = [each for each in compared if each.transform == "brightness"]
    all_runs = [
        Run("whole range", entries),
        Run("two thirds of the range", even, 2, 11),
        Run("a third of the range", odd, 1, 11),
        Run("defaults", compared, steps=7),
        Run("near the lasso", compared, steps=7, options={"l1_ratio": 0.99, "scale": "feature"}),
        Run("scale by feature", compared, steps=7, options={"scale": "feature"}),
        Run("gain kept", brightness, steps=7, options={"gain": "keep"}),
        Run(
            "gain removed",
            [m for m in compared if m not in brightness],
            steps=7,
            options={"gain": "remove"},
        ),
    ]
    return {run.name: run for run in all_runs}
