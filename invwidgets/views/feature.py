"""One feature up close: its weight and activation along the sweep, its classes and its images."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.ticker import MaxNLocator
from torch import Tensor
from torch.nn import functional

from invwidgets.analysis.findings import Findings
from invwidgets.analysis.model_source import ModelSource
from invwidgets.analysis.model_sweep import ModelSweep
from invwidgets.data.sampling import Sample
from invwidgets.features.reader import FeatureReader
from invwidgets.modalities.images import ImageModality, apply_transform
from invwidgets.runtime.progress import CancelCheck
from invwidgets.sparse.path import SparsePath, rows_of
from invwidgets.transforms.photometric import as_bytes
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array
from invwidgets.views.cards import (
    Card,
    CurvesCard,
    PicturesCard,
    Steps,
    TableCard,
    TextCard,
    picture_rows,
)

_PICTURE_SIDE, _CLASSES_LISTED = 84, 8
_LEAST_IMAGES, _IMAGES_PER_CLASS = 500, 4
# How many images are shown, and how many patches along a side are covered in each.
_FOR_A_SMALL_NETWORK, _FOR_A_BACKBONE = (5, 14), (3, 5)


class NamedHead(NamedTuple):
    """A linear head, and the axis along which it is shown."""

    name: str
    weights: Array  # (classes, d)
    steps: Steps


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureReport:
    """All that is needed to show any one feature of `findings` up close."""

    findings: Findings
    reader: FeatureReader
    sweep: Sweep
    sample: Sample
    untransformed: Array  # (n, d), the features of `sample`
    means: Array  # (τ, d), their means at each value
    # In a repair, the head that ranks the features takes the place of the sparse layers.
    head: NamedHead | None = None

    @classmethod
    def read(
        cls, findings: Findings, model: ModelSweep, check_cancelled: CancelCheck
    ) -> "FeatureReport":
        """The report on the first images of an analysis, whose features the cache mostly holds."""
        count, chunk = model.count, model.reader.chunk_size
        if model.reader.inputs.data.labels:  # Pseudo-labels depend on all the images.
            wanted = max(_LEAST_IMAGES, _IMAGES_PER_CLASS * len(findings.info.class_names))
            count = min(count, chunk * -(-wanted // chunk))
        source = ModelSource(model, check_cancelled, count, is_scored=False)
        untransformed = source.read(findings.info.reference, check_cancelled).features
        swept = (source.read(step, check_cancelled).features for step in range(findings.steps))
        return cls(
            findings=findings,
            reader=model.reader,
            sweep=model.sweep,
            sample=source.rows,
            untransformed=untransformed.cpu().numpy(),
            means=torch.stack([features.mean(0) for features in swept]).cpu().numpy(),
        )

    def cards(self, feature: int, row: int, check_cancelled: CancelCheck) -> list[Card]:
        """The cards of one feature, with its weights at the λ `row`."""
        steps = self.head.steps if self.head else Steps.of(self.findings.info.axis)
        is_of_pixels = self.reader.extractor.decoder.has_maps
        has_pictures = isinstance(self.reader.inputs, ImageModality) and not is_of_pixels
        return [
            self._part_card(feature, self.head) if self.head else self._weight_card(feature, row),
            CurvesCard(
                name="activation",
                title="Mean activation",
                subtitle=f"Over {len(self.sample):,} {self.findings.rows_noun}",
                help="The feature's mean at each value. If it drifts, so does the score of every "
                "class that uses it.",
                curves=[self.means[:, feature, None]],
                names=["mean"],
                steps=steps,
                label="activation",
                range=_bounds(self.means[:, feature]),
                percent=False,
            ),
            self._classes_card(feature, row),
            *([self._pictures_card(feature, check_cancelled)] if has_pictures else []),
        ]

    def occlusion_map(
        self, index: int, feature: int, patches: int, check_cancelled: CancelCheck
    ) -> Tensor:
        """By how much covering each pixel's surroundings lowers the feature, (height, width).

        The image at `index` of the data is covered at `patches` × `patches` places in turn.
        """
        inputs, sweep = self.reader.inputs, self.sweep
        assert isinstance(inputs, ImageModality)
        image = apply_transform(inputs.load(np.array([index])), sweep, None, torch.device("cpu"))
        edges = [image[..., 0, :], image[..., -1, :], image[..., 0], image[..., -1]]
        border = torch.cat(edges, 2).median(2).values[..., None, None]
        rows, columns = (_bands(length, patches) for length in image.shape[2:])
        covers = (rows[:, None, :, None] & columns[None, :, None, :]).flatten(0, 1)
        activations = []
        for masks in torch.cat([torch.zeros_like(covers[:1]), covers]).split(
            self.reader.chunk_size
        ):
            check_cancelled()
            covered = torch.where(masks[:, None], border, image)
            batch = self.reader.extractor(inputs.model_inputs(covered, sweep, sweep.identity))
            activations.append(batch.features[:, feature].float().cpu())
        uncovered, others = torch.cat(activations).tensor_split([1])
        heat = torch.einsum("p,phw->hw", uncovered - others, covers.float()) / covers.sum(0)
        return heat[inputs.frame.window()] if inputs.frame.crop else heat

    def _weight_card(self, feature: int, row: int) -> Card:
        findings, paths = self.findings, self.findings.paths[: self.findings.steps]
        swept = np.stack([_weights(path, row, feature) for path in paths])
        combined = _weights(findings.associativity.combined, row, feature)
        label = int(np.abs(combined if combined.any() else np.abs(swept).max(0)).argmax())
        whose = f"For {findings.info.class_names[label]}, in the sparse layers at λ {row + 1}"
        return CurvesCard(
            name="weight",
            title=f"Feature {feature}: weight",
            subtitle=whose if swept.any() else "Unused at this λ",
            help="Its weight in the sparse layer fitted at each value, for the class that leans on "
            "it most. A steady feature keeps its weight.",
            curves=[swept[:, label, None]],
            names=["weight"],
            steps=Steps.of(findings.info.axis),
            label="weight",
            range=_bounds(swept[:, label]),
            percent=False,
        )

    def _part_card(self, feature: int, head: NamedHead) -> Card:
        label = int(head.weights[:, feature].argmax())
        part = head.weights[label, feature] * self.means[:, feature]
        return CurvesCard(
            name="weight",
            title=f"Feature {feature}: its part in a score",
            subtitle=f"For {self.findings.info.class_names[label]}, in {head.name}",
            help="Its mean activation times its weight, for the class that it serves in the head "
            "that ranks the features. A steady feature keeps its part.",
            curves=[part[:, None]],
            names=["part"],
            steps=head.steps,
            label="score",
            range=_bounds(part),
            percent=False,
        )

    def _classes_card(self, feature: int, row: int) -> Card:
        findings, info, codes = self.findings, self.findings.info, self.sample.codes
        sizes = np.bincount(codes, minlength=len(info.class_names))
        means = np.bincount(codes, self.untransformed[:, feature], len(sizes)) / sizes.clip(1)
        if self.head:
            where, columns = f"in {self.head.name}", {"weight": self.head.weights[:, feature]}
            order = np.argsort(-columns["weight"], kind="stable")
        else:
            plain = _weights(findings.paths[info.reference], row, feature)
            combined = _weights(findings.associativity.combined, row, feature)
            where, columns = f"at λ {row + 1}", {"plain": plain, "combined": combined}
            order = np.lexsort((-means, -np.abs(plain), -np.abs(combined)))
        rows = []
        for code in order[:_CLASSES_LISTED]:
            numbers = (f"{values[code]:z.3f}" for values in (*columns.values(), means))
            rows.append([info.class_names[code], *(text.replace("-", "−") for text in numbers)])
        return TableCard(
            name="serves",
            title="Classes",
            subtitle=f"Its weights {where}, and its mean",
            help="A positive weight speaks for a class, and a negative one against it. Plain is "
            "the sparse layer fitted on untransformed images. The mean is the activation on that "
            "class's untransformed images.",
            header=["class", *columns, "mean"],
            rows=rows,
        )

    def _pictures_card(self, feature: int, check_cancelled: CancelCheck) -> Card:
        count, patches = _FOR_A_BACKBONE if self.reader.extractor.is_large else _FOR_A_SMALL_NETWORK
        top = np.argsort(-self.untransformed[:, feature], kind="stable")[:count]
        indices, sweep = self.sample.indices[top], self.sweep
        images = self.reader.inputs.pictures(indices, sweep, sweep.identity, _PICTURE_SIDE)
        zoom = max(1, _PICTURE_SIDE // max(images.shape[2:]))
        images = np.broadcast_to(images, (len(top), 3, *images.shape[2:]))
        images = images.repeat(zoom, 2).repeat(zoom, 3)
        maps = [self.occlusion_map(index, feature, patches, check_cancelled) for index in indices]
        heat = functional.interpolate(torch.stack(maps)[:, None], images.shape[2:], mode="bilinear")
        heat = heat.clamp(min=0)
        shares = (heat / heat.amax((2, 3), keepdim=True)).nan_to_num().numpy()[:, 0]
        colors = np.asarray(colormaps["inferno"](shares))[..., :3].transpose(0, 3, 1, 2)
        blended = as_bytes(torch.from_numpy(0.3 * images / 255 + 0.7 * colors))
        columns = [f"{value:.3g}" for value in self.untransformed[top, feature]]
        names = self.findings.info.class_names
        captions = [[names[code] for code in self.sample.codes[top]], [""] * len(top)]
        return PicturesCard(
            name="exciting",
            title="What excites it",
            subtitle="The strongest images, and where in them",
            help="Above are the untransformed images with the highest activation. Below, a place "
            "is bright if covering it with the border's color lowers the activation.",
            span=1.3,
            groups=picture_rows(np.stack([images, blended]), ["image", "where"], columns, captions),
            columns=columns,
        )


def waiting_card(feature: int) -> Card:
    """What shows in place of a feature's cards while its report is read."""
    return TextCard(
        name="waiting", title=f"Feature {feature}", help="", lines=["Reading its values…"]
    )


def _bands(length: int, count: int) -> Tensor:
    """Overlapping stretches that cover `length`, as masks (count, length)."""
    middles = (torch.arange(count)[:, None] + 0.5) * length / count
    reach = max(length / 9, 0.6 * length / count, 0.5)
    return (torch.arange(length) + 0.5 - middles).abs() <= reach


def _weights(path: SparsePath | None, row: int, feature: int) -> Array:
    """One feature's weight for each class (classes,), at one `row` of `path`."""
    assert path is not None
    return rows_of(path)[:, [feature]].toarray().reshape(-1, len(path.lambdas))[:, row]


def _bounds(values: Array) -> tuple[float, float]:
    """Round ends, with four equal steps between them, that hold the values and zero."""
    low, high = min(0.0, float(values.min())), max(0.0, float(values.max()))
    locator = MaxNLocator(3, steps=[1, 2, 5, 10])
    ticks = np.asarray(locator.tick_values(low, high if high > low else 1))
    start = ticks[ticks <= low + 1e-12].max()
    return float(start), float(start + 4 * (ticks[1] - ticks[0]))
