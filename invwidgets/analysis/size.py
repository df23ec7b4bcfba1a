"""How large an analysis is: its memory, and its limits."""

from dataclasses import dataclass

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

    def memory(self) -> dict[str, float]:
        """The bytes held at the peak, under the advice that lowers each part of them."""
        images, width, classes = self.images, self.width, self.classes
        slots, rows = self.steps + 1, self.lambdas
        of_an_image = self.image_bytes + width * (4 * self.feature_bytes + 4) + 56 * slots
        # A path ends where a class uses a quarter of the features, or 128.
        layer_bytes = classes * (12 + 6 * max(1, min(width / 4, 128)))
        # The new head of the diagnosis sees each training image four to eight times.
        probed = min(images, 3000)
        new_head = 48 * (probed * width + min(probed * width, 2_500_000))
        return {
            "Lower samples=.": images * of_an_image + new_head,
            'Take fewer features, with another layer= or with pool="mean".': 40 * width**2,
            "Lower the sweep's steps=, or lambdas=.": (
                (112 * rows + 200) * slots**2 + 40 * rows * slots * width
            ),
            "Give fewer classes, or lower lambdas= or the sweep's steps=.": (
                (slots + 12) * rows * layer_bytes + 48 * classes * width
            ),
            "Give fewer classes, or lower samples=.": classes * (130 * probed + 64 * width),
        }


def check_analysis_size(size: AnalysisSize) -> None:
    """Refuse an analysis past a limit."""
    check_steps(size.steps)
    if size.classes > MAX_CLASSES:
        raise ValueError(
            f"The labels hold {size.classes:,} classes, and the limit is {MAX_CLASSES:,}. Give "
            "labels that are classes, and not an id for each image."
        )
    parts = size.memory()
    what = (
        f"{size.images:,} images of {size.classes:,} classes, at {size.steps:,} steps and "
        f"{size.lambdas:,} values of λ,"
    )
    if size.width > 1:
        what += f" with {size.width:,} features each,"
    check_fits(what, sum(parts.values()), max(parts, key=parts.__getitem__))
