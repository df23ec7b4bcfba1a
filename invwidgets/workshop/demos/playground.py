"""The playground: sliders that change a point cloud, and what that does to CKA."""

from dataclasses import replace
from typing import Any

import ipywidgets as ipw

from invwidgets.similarity.names import MEASURES
from invwidgets.validation import takes_options
from invwidgets.widgets.base import CardWidget
from invwidgets.widgets.inputs import captioned, even_stops, styled
from invwidgets.widgets.traits import Trait, name_in
from invwidgets.workshop.demos.point_clouds import (
    CHANGES,
    Clouds,
    check_change,
    cloud_cards,
    point_clouds,
)

_STEPS = {"rotate": 5, "scale": 0.1, "stretch": 0.5, "shift": 0.1, "noise": 0.05, "outlier": 1}
_STOPS = {name: even_stops(*CHANGES[name][1:], step) for name, step in _STEPS.items()}
_STOPS["useless"] = [0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000]

_LESSONS = {
    "rotate": "Rotating changes nothing: all distances between points stay.",
    "scale": "Scaling changes nothing: all distances keep their proportions.",
    "shift": "Shifting changes nothing: each cloud is centered first.",
    "stretch": "Stretching lowers CKA, though no information is lost.",
    "noise": "Noise lowers CKA, as it should.",
    "outlier": "One far point moves both estimators of CKA, though the other 59 have stayed.",
    "useless": "With many unrelated dimensions, plain CKA climbs toward 1. The debiased one falls.",
}


class Playground(CardWidget):
    """Make one with `playground`. Its traits are the arguments of `point_clouds`."""

    rotate, scale, stretch, shift = (
        Trait(check_change, CHANGES[name][0]) for name in list(CHANGES)[:4]
    )
    noise, outlier, useless = (Trait(check_change, 0) for _ in range(3))
    measure = Trait(name_in(MEASURES), "cka")

    def __init__(self, start: dict[str, Any]) -> None:
        point_clouds(**start)
        super().__init__(None)
        self._seed = start.pop("seed", 0)
        for name in _STOPS:
            self._inputs.add(name, ipw.SelectionSlider(options=[0]))
        self._inputs.widgets["rotate"].description += " (°)"
        self._inputs.add_measure()
        reset = ipw.Button(description="Reset", icon="undo")
        reset.on_click(lambda _: self._set({name: rest for name, (rest, _, _) in CHANGES.items()}))
        self._lay_out(
            self._inputs.row("rotate", "scale", "shift", "stretch"),
            self._inputs.row("noise", "outlier", "useless", "measure"),
            styled(ipw.Box([reset]), "iw-toolbar"),
        )
        self._set(start)
        self.observe(lambda _: self._draw(), [*CHANGES, "measure"])
        self._draw()

    def wait(self, timeout: float | None = None) -> Clouds:
        """The clouds and their numbers."""
        changes = {name: getattr(self, name) for name in CHANGES}
        return point_clouds(**changes, measure=self.measure, seed=self._seed)

    def __repr__(self) -> str:
        return "<invwidgets playground>"

    def _set(self, values: dict[str, Any]) -> None:
        with self.hold_trait_notifications():
            for name, value in values.items():
                setattr(self, name, value)

    def _draw(self) -> None:
        for name, stops in _STOPS.items():
            value = getattr(self, name)
            self._inputs.show(name, value, captioned({*stops, value}))
        self._inputs.show("measure", self.measure)
        clouds = self.wait()
        *cards, similarity = cloud_cards(clouds)
        lessons = [
            text for name, text in _LESSONS.items() if getattr(self, name) != CHANGES[name][0]
        ]
        notes = [*similarity.notes, *(lessons or ["Move a slider. Guess first what it does."])]
        self._grid.show([*cards, replace(similarity, notes=notes)], "done")
        self._fallback.follow(clouds.plot, repr(clouds))


@takes_options(point_clouds)
def playground(**start: Any) -> Playground:
    """Sliders that change a point cloud, with CKA live. They start at the values given.

    >>> round(iw.playground(rotate=30).wait().plain, 6)
    1.0
    """
    return Playground(start)
