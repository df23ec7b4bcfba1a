"""One image, one slider, and one cell of the matrix."""

from functools import partial

import ipywidgets as ipw
import numpy as np
import torch

from invwidgets.data.fashion import CLASS_NAMES, read_sample
from invwidgets.models.builtin import load_builtin
from invwidgets.result import Result
from invwidgets.transforms.builtin import rotation
from invwidgets.transforms.photometric import as_bytes
from invwidgets.transforms.sweep import axis_of
from invwidgets.validation import whole
from invwidgets.views import scales
from invwidgets.views.cards import Card, CurvesCard, MatrixCard, PicturesCard, Steps, picture_rows
from invwidgets.views.mpl import draw
from invwidgets.widgets.base import CardWidget
from invwidgets.widgets.traits import Trait

_IMAGES, _MAX_ANGLE = 30, 15


class Turntable(CardWidget):
    """For a `result` of a built-in CNN under `rotation()`. Its traits are `image` and `angle`.

    Given only the CNN's name, it leaves out the matrix.
    """

    image = Trait(
        partial(whole, least=0, most=_IMAGES - 1), 0, help="Which of the first built-in images."
    )
    angle = Trait(partial(whole, least=-_MAX_ANGLE, most=_MAX_ANGLE), 0, help="In whole degrees.")

    def __init__(self, result: Result | str, image: int) -> None:
        super().__init__(None)
        name = result if isinstance(result, str) else result.settings["model"]
        self._matrix = None if isinstance(result, str) else result.matrix()
        self._model, self._sweep, self.image = load_builtin(name), rotation(), image
        self._images, self._labels = (each[:_IMAGES].copy() for each in read_sample())
        self._inputs.add("angle", ipw.IntSlider(min=-_MAX_ANGLE, max=_MAX_ANGLE))
        self._inputs.widgets["angle"].description += " (°)"
        names = [(f"{at}: {CLASS_NAMES[label]}", at) for at, label in enumerate(self._labels)]
        self._inputs.add("image", ipw.Dropdown(options=names))
        self._lay_out(self._inputs.row("angle", "image"))
        self.observe(lambda _: self._draw(), ["image", "angle"])
        self._draw()

    def __repr__(self) -> str:
        return f"<invwidgets turntable: image {self.image} at {self.angle}°>"

    def _draw(self) -> None:
        for trait in ("image", "angle"):
            self._inputs.show(trait, getattr(self, trait))
        axis, label = axis_of(self._sweep), self._labels[self.image]
        original = torch.from_numpy(self._images[self.image][None, None]) / 255
        rotated = torch.cat([self._sweep.fn(original, value) for value in axis.values.tolist()])
        with torch.no_grad():
            probabilities = self._model(rotated).softmax(1).numpy()
        pair = (axis.step(0), axis.step(self.angle))
        columns = [axis.value_labels[step] for step in pair]
        predicted = [int(probabilities[step].argmax()) for step in pair]
        cards: list[Card] = [
            PicturesCard(
                name="image",
                title="One image",
                subtitle=f"It shows: {CLASS_NAMES[label]}",
                help="The image as it is, and turned. Below each is what the model says, "
                "underlined if that is wrong.",
                groups=picture_rows(
                    as_bytes(rotated[list(pair)])[None],
                    rows=[""],
                    columns=columns,
                    captions=[[CLASS_NAMES[each] for each in predicted]],
                    marked=[[bool(each != label) for each in predicted]],
                ),
                columns=columns,
            ),
            CurvesCard(
                name="belief",
                title="The model's belief",
                subtitle="For this one image",
                help="The probability that the model gives to the true class, at each angle.",
                curves=[np.asarray(probabilities[:, label, None])],
                names=[CLASS_NAMES[label]],
                steps=Steps.of(axis),
                label="probability (%)",
                step=pair[1],
            ),
        ]
        if self._matrix is not None:
            cards.append(
                MatrixCard(
                    name="matrix",
                    title="One cell of the matrix",
                    subtitle="For 2,000 images",
                    help="The outlined cell compares the heads that are fitted on all images at 0° "
                    "with those fitted at your angle. Dark means alike.",
                    values=self._matrix,
                    rows=Steps.of(axis),
                    columns=Steps.of(axis),
                    quantity="response divergence",
                    scale=scales.divergence_scale("response", []),
                    cell=pair,
                )
            )
        self._grid.show(cards, "done")
        self._fallback.follow(partial(draw, cards), repr(self))
