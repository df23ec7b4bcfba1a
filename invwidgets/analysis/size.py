"""How large an analysis is: its default number of images, its memory, and its limits."""

from dataclasses import dataclass

from invwidgets.data.dataset import DEFAULT_SIDE, ImageSet
from invwidgets.data.sampling import default_count
from invwidgets.models.names import library_of
from invwidgets.models.recipes import RECIPES
from invwidgets.runtime.limits import MAX_CLASSES, check_fits, check_steps


@dataclass(frozen=True, kw_only=True)
class AnalysisSize:
    """The shapes that decide how much memory an analysis takes."""

    images: int
    steps: int
    lambdas: int
    classes: int
    width: int = 1  # of the features. Before a model has run, the least that it can be.
    feature_bytes: int = 4  # of one number
    image_bytes: int = 0  # of one decoded image, if they have to be decoded

    def memory(self, paths: bool = True, probes: bool = True) -> dict[str, float]:
        """The bytes held at the peak, under the advice that lowers each part of them."""
        images, width, classes = self.images, self.width, self.classes
        slots, rows = self.steps + 1, self.lambdas
        of_an_image = self.image_bytes + width * (4 * self.feature_bytes + 4) + 40 * slots
        parts: dict[str, float] = {"Lower samples=.": images * of_an_image}
        if paths:
            # A path ends where a class uses a quarter of the features, or 128.
            layer_bytes = classes * (12 + 6 * max(1, min(width / 4, 128)))
            parts |= {
                'Take fewer features, with another layer= or with pool="mean".': 40 * width**2,
                "Lower the sweep's steps=, or lambdas=.": (
                    (112 * rows + 200) * slots**2 + 40 * rows * slots * width
                ),
                "Give fewer classes, or lower lambdas= or the sweep's steps=.": (
                    (slots + 12) * rows * layer_bytes + 48 * classes * width
                ),
            }
        if probes:
            of_a_class = 130 * min(images, 3000) + 64 * width
            parts["Give fewer classes, or lower samples=."] = classes * of_a_class
            # The new head of the diagnosis sees each training image four to eight times.
            values = min(images, 3000) * width
            parts["Lower samples=."] += 48 * values + 48 * min(values, 2_500_000)
        return parts


def default_samples(model: object, data: ImageSet, size: tuple[int, int] | None) -> int:
    """How many images `samples=None` takes for `model`, which is not loaded to tell."""
    if data.raw:
        return default_count(data, data.images[0].size)  # type: ignore[union-attr]
    if size is None and library_of(model):
        return default_count(data, DEFAULT_SIDE**2)
    if isinstance(model, str) and model in RECIPES:
        return default_count(data, 28 * 28)
    frame = data.natural_frame(size, None)
    return default_count(data, frame.height * frame.width)


def check_analysis_size(size: AnalysisSize, paths: bool = True, probes: bool = True) -> None:
    """Refuse an analysis past a limit. `paths` and `probes` say whether it fits those."""
    check_steps(size.steps)
    if (paths or probes) and size.classes > MAX_CLASSES:
        raise ValueError(
            f"The labels hold {size.classes:,} classes, and the limit is {MAX_CLASSES:,}. Give "
            "labels that are classes, and not an id for each image."
        )
    parts = size.memory(paths, probes)
    what = (
        f"{size.images:,} images of {size.classes:,} classes, at {size.steps:,} steps and "
        f"{size.lambdas:,} values of λ,"
    )
    if size.width > 1:
        what += f" with {size.width:,} features each,"
    check_fits(what, sum(parts.values()), max(parts, key=parts.__getitem__))
