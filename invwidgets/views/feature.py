"""One feature up close: its weight and activation along the sweep, its classes and its images."""

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.ticker import MaxNLocator
from torch import Tensor
from torch.nn import functional

from invwidgets.analysis.findings import Findings
from invwidgets.analysis.model_source import ModelSource
from invwidgets.features.inputs import InputPipeline, transformed
from invwidgets.runtime.progress import CancelCheck
from invwidgets.sparse.path import SparsePath, rows_of
from invwidgets.transforms.photometric import as_bytes
from invwidgets.validation import Array
from invwidgets.views.cards import Card, CurvesCard, PicturesCard, Steps, TableCard, picture_rows

_SIDE = 84
# How many images are shown, and the patches along a side: for a small network, and a backbone.
_EFFORT = {False: (5, 14), True: (3, 5)}


class FeatureReport:
    """On the images of `source`, whose features are `plain` (n, d), with `means` (τ, d)."""

    def __init__(
        self,
        findings: Findings,
        source: ModelSource,
        feed: InputPipeline,
        plain: Tensor,
        means: Tensor,
    ) -> None:
        self._findings, self._source, self._feed = findings, source, feed
        self._plain, self._means = plain.cpu().numpy(), means.cpu().numpy()

    def cards(self, feature: int, row: int, check_cancelled: CancelCheck) -> list[Card]:
        """With the weights at λ `row`."""
        findings, sample = self._findings, self._source.sample
        names, steps = findings.info.class_names, Steps.of(findings.info.axis)
        swept = np.stack([_weights(p, row, feature) for p in findings.paths[: findings.steps]])
        combined = _weights(findings.associativity.combined, row, feature)
        plain = _weights(findings.paths[findings.info.reference], row, feature)
        label = int(np.abs(combined if combined.any() else np.abs(swept).max(0)).argmax())
        activation = self._plain[:, feature]
        sizes = np.bincount(sample.codes, minlength=len(names))
        by_class = np.bincount(sample.codes, activation, len(names)) / np.maximum(sizes, 1)
        return [
            CurvesCard(
                name="weight",
                title=f"Feature {feature}: weight",
                subtitle=f"For {names[label]}, at λ {row + 1}"
                if swept.any()
                else "Unused at this λ",
                help="Its weight in the sparse layer fitted at each value, for the class that "
                "leans on it most. A steady feature keeps its weight.",
                curves=[swept[:, label, None]],
                names=["weight"],
                steps=steps,
                label="weight",
                range=_bounds(swept[:, label]),
                percent=False,
            ),
            CurvesCard(
                name="activation",
                title="Mean activation",
                subtitle=f"Over {len(sample):,} images",
                help="The feature's mean at each value. If it drifts, so does the score of every "
                "class that uses it.",
                curves=[self._means[:, feature, None]],
                names=["mean"],
                steps=steps,
                label="activation",
                range=_bounds(self._means[:, feature]),
                percent=False,
            ),
            TableCard(
                name="serves",
                title="Classes",
                subtitle=f"Its weights at λ {row + 1}, and its mean",
                help="A positive weight speaks for a class, and a negative one against it. Plain "
                "is the layer fitted on untransformed images. The mean is the activation on that "
                "class's untransformed images.",
                span=1,
                header=["class", "plain", "combined", "mean"],
                rows=[
                    [
                        names[c],
                        *(
                            f"{v:z.3f}".replace("-", "−")
                            for v in (plain[c], combined[c], by_class[c])
                        ),
                    ]
                    for c in np.lexsort((-by_class, -np.abs(plain), -np.abs(combined)))[:8]
                ],
            ),
            self._pictures(feature, check_cancelled),
        ]

    def _pictures(self, feature: int, check_cancelled: CancelCheck) -> Card:
        sample, (count, grid) = self._source.sample, _EFFORT[self._source.heavy]
        top = np.argsort(-self._plain[:, feature], kind="stable")[:count]
        images = self._feed.pictures(sample.indices[top], self._feed.sweep.identity, _SIDE)
        scale = max(1, _SIDE // max(images.shape[2:]))
        seen = (
            np.broadcast_to(images, (len(top), 3, *images.shape[2:]))
            .repeat(scale, 2)
            .repeat(scale, 3)
        )
        maps = torch.stack(
            [self.where(index, feature, grid, check_cancelled) for index in sample.indices[top]]
        )
        heat = functional.interpolate(maps[:, None], seen.shape[2:], mode="bilinear").clamp(min=0)
        shares = (heat / heat.amax((2, 3), keepdim=True)).nan_to_num().numpy()[:, 0]
        colors = np.asarray(colormaps["inferno"](shares))[..., :3].transpose(0, 3, 1, 2)
        blended = as_bytes(torch.from_numpy(0.3 * seen / 255 + 0.7 * colors))
        names = self._findings.info.class_names
        columns = [f"{value:.3g}" for value in self._plain[top, feature]]
        captions = [[names[code] for code in sample.codes[top]], [""] * len(top)]
        return PicturesCard(
            name="exciting",
            title="What excites it",
            subtitle="The strongest images, and where in them",
            help="Above are the untransformed images with the highest activation. Below, a place "
            "is bright if covering it with the border's color lowers the activation.",
            span=1.3,
            groups=picture_rows(np.stack([seen, blended]), ["image", "where"], columns, captions),
            columns=columns,
        )

    def where(self, index: int, feature: int, grid: int, check_cancelled: CancelCheck) -> Tensor:
        """By how much covering each pixel's surroundings lowers the feature, (height, width)."""
        feed = self._feed
        image = transformed(feed.pixels(np.array([index])), feed.sweep, None, torch.device("cpu"))
        edges = [image[..., 0, :], image[..., -1, :], image[..., 0], image[..., -1]]
        rows, columns = (_bands(length, grid) for length in image.shape[2:])
        covers = (rows[:, None, :, None] & columns[None, :, None, :]).flatten(0, 1)
        border = torch.cat(edges, 2).median(2).values[..., None, None]
        values = []
        for batch in torch.cat([torch.zeros_like(covers[:1]), covers]).split(self._source.block):
            check_cancelled()
            inputs = feed.inputs(torch.where(batch[:, None], border, image), feed.sweep.identity)
            values.append(self._source.features_of(inputs)[:, feature].float().cpu())
        whole, covered = torch.cat(values).tensor_split([1])
        heat = torch.einsum("p,phw->hw", whole - covered, covers.float()) / covers.sum(0)
        return heat[feed.frame.window()] if feed.frame.crop else heat


def _bands(length: int, count: int) -> Tensor:
    """Overlapping stretches that cover `length`, (count, length)."""
    middles = (torch.arange(count)[:, None] + 0.5) * length / count
    return (torch.arange(length) + 0.5 - middles).abs() <= max(
        length / 9, 0.6 * length / count, 0.5
    )


def _weights(path: SparsePath | None, row: int, feature: int) -> Array:
    assert path is not None
    return rows_of(path)[:, [feature]].toarray().reshape(-1, len(path.lambdas))[:, row]


def _bounds(values: Array) -> tuple[float, float]:
    """Round ends, with four equal steps between them, that hold the values and zero."""
    low, high = min(0.0, float(values.min())), max(0.0, float(values.max()))
    locator = MaxNLocator(3, steps=[1, 2, 5, 10])
    ticks = np.asarray(locator.tick_values(low, high if high > low else 1))
    start = ticks[ticks <= low + 1e-12].max()
    return float(start), float(start + 4 * (ticks[1] - ticks[0]))
