"""What the workshop's notebooks need beside the API. It changes with them, and is not public."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image

from invwidgets.data.fashion import CLASS_NAMES, read_sample
from invwidgets.models.builtin import SmallCNN, load_builtin
from invwidgets.surveys.survey import zoo_records
from invwidgets.validation import Array
from invwidgets.views.mpl import BLUE, ORANGE, draw, new_figure
from invwidgets.widgets.rotation_demo import RotationDemo as Turntable
from invwidgets.zoo.cards import matrix_card

__all__ = [
    "Turntable",
    "anscombe",
    "check",
    "features",
    "matrices",
    "save_photos",
    "scatter_plots",
    "suspect_cka",
]

# F. J. Anscombe, "Graphs in Statistical Analysis", The American Statistician 27 (1973).
_X = [10, 8, 13, 9, 11, 14, 6, 4, 12, 7, 5]
_QUARTET = [
    (_X, [8.04, 6.95, 7.58, 8.81, 8.33, 9.96, 7.24, 4.26, 10.84, 4.82, 5.68]),
    (_X, [9.14, 8.14, 8.74, 8.77, 9.26, 8.10, 6.13, 3.10, 9.13, 7.26, 4.74]),
    (_X, [7.46, 6.77, 12.74, 7.11, 7.81, 8.84, 6.08, 5.39, 8.15, 6.42, 5.73]),
    ([*[8] * 7, 19, 8, 8, 8], [6.58, 5.76, 7.71, 8.84, 8.47, 7.04, 5.25, 12.5, 5.56, 7.91, 6.89]),
]


def check(answer: Any, is_right: Callable[[Any], Any], hint: str) -> None:
    """Say whether an exercise is solved. It never raises, so the cells after it still run."""
    if answer is ...:
        print("Not answered yet: replace the ... above, and run both cells again.")
        return
    try:
        print("✓ Right." if is_right(answer) else f"✕ Not yet. {hint}")
    except Exception as error:
        print(f"✕ Not yet ({type(error).__name__}: {error}). {hint}")


def anscombe() -> dict[str, Array]:
    """Four sets of points, each (2, 11)."""
    return {name: np.array(pair) for name, pair in zip("ABCD", _QUARTET, strict=True)}


def scatter_plots(sets: dict[str, Array]) -> Figure:
    """Each set of points with its least-squares line."""
    figure = new_figure((11, 2.8))
    panels = figure.subplots(1, len(sets), sharex=True, sharey=True)
    for axes, (name, (x, y)) in zip(panels, sets.items(), strict=True):
        slope, intercept = np.polyfit(x, y, 1)
        axes.axline((x.mean(), intercept + slope * x.mean()), slope=slope, color=ORANGE)
        axes.scatter(x, y, color=BLUE)
        axes.set(title=name, xlabel="x")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("y")
    return figure


def matrices(names: list[str]) -> Figure:
    """The invariance matrices of some of the zoo's models."""
    summaries = {record.name: record.summary for record in zoo_records()}
    cards = [
        replace(matrix_card(summary, "response"), title=name)
        for name in names
        if (summary := summaries[name])
    ]
    figure = draw(cards)
    figure.set_size_inches(4 * len(cards), 3.4)
    return figure


@torch.no_grad()
def features(model: str, count: int = 1500) -> tuple[Array, Array]:
    """A built-in CNN's features of the first images, centered and on one scale; and the labels."""
    network, (images, labels) = load_builtin(model), read_sample()
    assert isinstance(network, SmallCNN)
    network.head = torch.nn.Identity()  # type: ignore[assignment]
    values = network(torch.from_numpy(images[:count, None]) / 255).double().numpy()
    values = values[:, values.std(0) > 0]
    return (values - values.mean(0)) / np.sqrt(values.var(0).mean()), labels[:count].astype(int)


def suspect_cka(x: Array, y: Array) -> float:
    """Linear CKA, with one bug planted in it."""
    x, y = x - x.mean(), y - y.mean()
    return float(np.sum((x.T @ y) ** 2) / (np.linalg.norm(x.T @ x) * np.linalg.norm(y.T @ y)))


def save_photos(folder: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Write 2,000 built-in images as files, a folder for each class.

    Returns the other 1,000 to train on, with each label as the rank of its folder's name.
    """
    images, labels = read_sample()
    names = np.array([name.replace("/", " or ") for name in CLASS_NAMES])
    for index in range(1000, len(images)):
        path = Path(folder) / names[labels[index]] / f"{index}.png"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(images[index]).save(path)
    ranks = np.argsort(np.argsort(names))
    return torch.from_numpy(images[:1000, None]) / 255, torch.from_numpy(ranks[labels[:1000]])
