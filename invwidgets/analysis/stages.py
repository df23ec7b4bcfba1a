"""The five stages of an analysis: predictions, probes, the cure, paths and similarity.

Each takes in one slot at a time with `add`, gives what it has so far with `results`, and needs none
of the others.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from invwidgets.analysis.cures import CureTrial
from invwidgets.analysis.predictions import HEAD_DESCRIPTIONS, HeadKind, Predictions
from invwidgets.analysis.sources import Source
from invwidgets.features.spill import SpillStore
from invwidgets.metrics.divergences import Associativity, associativity, compare
from invwidgets.metrics.names import DIVERGENCES
from invwidgets.metrics.probes import new_head_classes, probe_accuracies
from invwidgets.metrics.transfer import TransferMatrix, predict
from invwidgets.options import FitOptions
from invwidgets.runtime.progress import CancelCheck
from invwidgets.similarity.hsic import Centered
from invwidgets.similarity.pairwise import CKAMatrix, SubspaceMatrix
from invwidgets.similarity.tiles import Matrix
from invwidgets.sparse.fit import fit_path, fit_paths, fits_on_gpu, lambda_grid
from invwidgets.sparse.moments import Moments, Scaler, check_width
from invwidgets.sparse.path import SparsePath
from invwidgets.tasks.chance import beats_chance
from invwidgets.tasks.class_mapping import Head
from invwidgets.tasks.classification import Classification
from invwidgets.validation import Array

_BATCH_BYTES = 2**28  # of the Gram matrices that a GPU fits together


class PathFitter:
    """Fits sparse layers to any slot, with the feature scale and the λ grid of the reference.

    Attributes:
        on_gpu: Whether a GPU fits them. Otherwise the CPU does, wherever the features are.
    """

    def __init__(self, source: Source, options: FitOptions, reference: Tensor) -> None:
        check_width(source.info.width)
        self._sample, self._classes = source.rows, len(source.info.class_names)
        self._l1_ratio, self.training = options.l1_ratio, ~source.rows.held_out
        self.scaler = Scaler(reference[self.training], options.scale)
        moments = self.moments(reference, self.training)
        self.covariance = moments.gram
        self.lambdas = lambda_grid(moments, options.l1_ratio, options.lambdas)
        problems = source.info.slots * self._classes * len(self.lambdas)
        is_demanded = source.placement.demands_cuda
        self.on_gpu = fits_on_gpu(source.device, source.info.width, problems, is_demanded)
        operation = source.info.operation
        # A gain hardly matters to a classifier's sparse layers, but moves a pixel over a threshold.
        under_brightness = operation is not None and operation.name == "brightness"
        under_brightness &= source.rows is source.sample
        self.removes_gain = under_brightness if options.gain == "auto" else options.gain == "remove"

    def moments(self, features: Tensor, taken: Array) -> Moments:
        """The moments of the scaled `features` (n, d), over the images where `taken` (n,) holds."""
        codes = self._sample.codes[taken]
        return self.scaler.moments(features, np.flatnonzero(taken), codes, self._classes)

    def fit(self, moments: Moments) -> SparsePath:
        """The path of sparse layers for `moments`."""
        return fit_path(moments if self.on_gpu else moments.cpu(), self.lambdas, self._l1_ratio)

    def fit_together(self, moments: list[Moments]) -> list[SparsePath]:
        """The paths for several `moments`, in one batch on the GPU."""
        return fit_paths(moments, self.lambdas, self._l1_ratio)


@dataclass(frozen=True, eq=False)
class SlotFit:
    """One slot's fit. Each part is computed when a stage first asks for it."""

    fitter: PathFitter
    features: Tensor

    @cached_property
    def gain(self) -> float:
        """What the features are divided by: their spread against the reference's, or else 1."""
        reference_variance = self.fitter.covariance.trace()
        if not (self.fitter.removes_gain and self._raw_moments.varying and reference_variance > 0):
            return 1.0
        return float(self._raw_moments.gram.trace() / reference_variance) ** 0.5

    @cached_property
    def moments(self) -> Moments:
        """The moments of the training images' features, with the gain divided out."""
        if self.gain == 1:
            return self._raw_moments
        return self.fitter.scaler.divided(self._raw_moments, self.gain)

    @cached_property
    def path(self) -> SparsePath:
        """The slot's sparse layers."""
        return self.fitter.fit(self.moments)

    @cached_property
    def _raw_moments(self) -> Moments:
        return self.fitter.moments(self.features, self.fitter.training)


class PredictionStage:
    """What the head predicts. Without one, the reference's densest sparse layer takes its place."""

    def __init__(self, source: Source) -> None:
        self._source, names = source, source.info.class_names
        self._kind: HeadKind = source.head_kind if source.head else "sparse"
        self._head = source.head or Head(
            codes=np.arange(len(names)), names=names, comparable=source.labelled
        )
        # A model's own head has seen none of these images, but a sparse layer is fitted on some.
        self._scored = source.sample.held_out
        if self._kind == "own":
            self._scored = self._head.can_predict(source.sample.codes)
        elif self._kind == "given":
            self._scored = np.ones(len(source.sample), bool)
        self._predicted = np.full((source.info.slots, self._scored.sum()), -1, np.int32)
        self._reference_path: SparsePath | None = None

    def add(self, slot: int, predicted: Array | None, fit: SlotFit) -> None:
        """Take in a slot. Without a head it needs the slot's `fit`, and the reference first."""
        if predicted is not None:
            self._predicted[slot] = predicted[self._scored]
            return
        self._reference_path = self._reference_path or fit.path
        columns = fit.fitter.scaler.columns(fit.features[self._scored] / fit.gain)
        self._predicted[slot] = predict(self._reference_path, columns)[-1]

    def results(self) -> Predictions:
        """The predictions so far."""
        source, scored = self._source, self._source.sample.part(self._scored)
        weights = source.sample.weights
        return Predictions(
            head=self._kind,
            source=HEAD_DESCRIPTIONS[self._kind],
            images=scored.indices,
            files=tuple(map(source.image_name, scored.indices.tolist())),
            groups=scored.groups,
            weights=None if weights is None else weights[self._scored],
            truth=scored.codes,
            predicted=self._predicted[: len(source.info.values)].copy(),
            reference=self._predicted[source.info.reference].copy(),
            names=self._head.names,
            comparable=self._head.comparable,
        )


class ProbeStage:
    """The two logistic probes that decide the verdict."""

    def __init__(self, source: Source) -> None:
        self._source, self._features = source, dict[int, Matrix]()

    def add(self, slot: int, stored: Matrix) -> None:
        """Take in where a slot's features (n, d) are stored."""
        self._features[slot] = stored

    def results(self, check_cancelled: CancelCheck) -> Array | None:
        """(2, slots), as `probe_accuracies` gives them; None until every slot is in."""
        source, info = self._source, self._source.info
        if len(self._features) < info.slots:
            return None
        return probe_accuracies(
            lambda slot, rows: self._features[slot].read(source.device, rows),
            source.rows,
            reference=info.reference,
            steps=len(info.values),
            slots=info.slots,
            classes=len(info.class_names),
            check_cancelled=check_cancelled,
        )


class CureStage:
    """The cheap cure that the diagnosis tries. A new head reads what the model's own head reads."""

    def __init__(self, source: Source) -> None:
        self._source, self._features = source, dict[int, Matrix]()

    def add(self, slot: int, stored: Matrix) -> None:
        """Take in where those features (n, d) of a slot are stored."""
        self._features[slot] = stored

    def results(self, predictions: Predictions | None, check_cancelled: CancelCheck) -> CureTrial:
        """How the model does with the cure. Every slot must be in."""
        if predictions is None:
            return self._source.try_cure(self._read, check_cancelled)
        sample, hits = self._source.sample, self._new_head_hits(check_cancelled)
        held_out = sample.indices[sample.held_out]
        return CureTrial(None if hits is None else predictions.among_scored(hits, held_out))

    def _new_head_hits(self, check_cancelled: CancelCheck) -> Array | None:
        """Whether a new head is right on each held-out image, (τ, h); None if none can be tried."""
        source, info, sample = self._source, self._source.info, self._source.sample
        top_k, classes = source.settings.get("top_k", 1), len(info.class_names)
        if not source.labelled or top_k >= classes:
            return None
        best = new_head_classes(
            self._read,
            sample,
            reference=info.reference,
            steps=len(info.values),
            classes=classes,
            top_k=top_k,
            check_cancelled=check_cancelled,
        )
        if best is None:
            return None
        truth = sample.codes[sample.held_out]
        return Classification.scores(Classification.answers(best, truth), truth).astype(bool)

    def _read(self, slot: int, rows: Array) -> Tensor:
        return self._features[slot].read(self._source.device, rows)


@dataclass(frozen=True, eq=False, kw_only=True)
class PathResults:
    """What follows from the sparse layers. `Findings` explains the fields."""

    paths: tuple[SparsePath | None, ...]
    divergences: dict[str, Array]
    halves: tuple[SparsePath, ...]
    variability: dict[str, float]
    associativity: Associativity
    transfer: Array
    combined_accuracy: Array | None
    converged: bool
    layers_beat_chance: bool


class PathStage:
    """Each slot's sparse layers, their divergences and transfer, and associativity."""

    def __init__(
        self, source: Source, fitter: PathFitter, reference: Tensor, check_cancelled: CancelCheck
    ) -> None:
        self._info, self._sample, self._fitter = source.info, source.rows, fitter
        self._halves: tuple[SparsePath, ...] = ()
        for half in (~self._sample.second_half, self._sample.second_half):
            check_cancelled()
            if half.any():
                self._halves += (fitter.fit(fitter.moments(reference, half)),)
        self._variability = dict.fromkeys(DIVERGENCES, np.nan)
        if len(self._halves) == 2:
            halves = compare(self._halves, fitter.covariance)
            self._variability = {name: float(halves.whole(name)[0, 1]) for name in DIVERGENCES}
        self._paths: dict[int, SparsePath] = {}
        self._pooled: Moments | None = None  # of all steps so far
        # With a GPU, a slot's fit waits for a batch, or runs on a thread while the next is read.
        self._has_gpu = source.device.type == "cuda"
        self._batch: dict[int, Moments] = {}
        self._running: tuple[int, Future[SparsePath]] | None = None
        self._features: dict[int, tuple[Matrix, float]] = {}  # and gains, until the fit is done
        self._transfer = TransferMatrix(
            len(fitter.lambdas), self._info.slots, self._sample, fitter.scaler, source.device
        )

    def add(self, slot: int, fit: SlotFit, stored: Matrix) -> None:
        """Fit a slot, whose features (n, d) can be read again from `stored`."""
        self._features[slot] = stored, fit.gain
        if not self._has_gpu:
            self._take(slot, fit.path)
        elif self._fitter.on_gpu:
            self._batch[slot] = fit.moments
            if len(self._batch) * fit.moments.gram.nbytes >= _BATCH_BYTES:
                self._finish_fits()
        else:
            self._finish_fits()
            executor = ThreadPoolExecutor(1, "invwidgets-fit")
            self._running = slot, executor.submit(self._fitter.fit, fit.moments.cpu())
            executor.shutdown(wait=False)
        if slot < len(self._info.values):
            self._pooled = fit.moments if self._pooled is None else self._pooled + fit.moments

    def results(self, check_cancelled: CancelCheck) -> PathResults:
        """The paths so far, and all that compares them. At least one step must be in."""
        assert self._pooled is not None
        self._finish_fits()
        info, slots, covariance = self._info, sorted(self._paths), self._fitter.covariance
        self._transfer.update(check_cancelled)
        comparison = compare([self._paths[slot] for slot in slots], covariance)
        divergences = {name: np.full((info.slots, info.slots), np.nan) for name in DIVERGENCES}
        for name, matrix in divergences.items():
            matrix[np.ix_(slots, slots)] = comparison.whole(name)
        check_cancelled()
        combined = self._fitter.fit(self._pooled)
        swept = [self._paths[slot] for slot in slots if slot < len(info.values)]
        fits = (*self._paths.values(), *self._halves, combined)
        # On centered features the bias is the class's share, which lets a large class always win.
        predicted = self._transfer.predictions_without_bias(info.reference)
        return PathResults(
            paths=tuple(self._paths.get(slot) for slot in range(info.slots)),
            divergences=divergences,
            halves=self._halves,
            variability=self._variability,
            associativity=associativity(swept, combined, covariance),
            transfer=self._transfer.accuracy.copy(),
            combined_accuracy=self._transfer.accuracy_of(combined, info.slots)
            if len(slots) == info.slots
            else None,
            converged=all(path.converged.all() for path in fits),
            layers_beat_chance=beats_chance(predicted, self._sample.codes[self._sample.held_out]),
        )

    def _finish_fits(self) -> None:
        if self._running:
            slot, future = self._running
            self._take(slot, future.result())
        if self._batch:
            paths = self._fitter.fit_together(list(self._batch.values()))
            for slot, path in zip(self._batch, paths, strict=True):
                self._take(slot, path)
        self._running, self._batch = None, {}

    def _take(self, slot: int, path: SparsePath) -> None:
        self._paths[slot] = path
        self._transfer.add(slot, path, *self._features.pop(slot))


@dataclass(frozen=True, eq=False, kw_only=True)
class SimilarityResults:
    """How alike the slots' features are. `Findings` explains the fields."""

    cka_done: Array
    cka_plain: Array
    cka_debiased: Array
    cka_error: float
    other_similarity: tuple[str, Array] | None
    notes: tuple[str, ...]


class SimilarityStage:
    """CKA between all slots, and another measure too if the options name one."""

    def __init__(self, source: Source, options: FitOptions, store: SpillStore) -> None:
        info, self._device, self._measure = source.info, source.device, options.measure
        self._cka = CKAMatrix(info.slots, len(source.rows), info.width, options.seed)
        self._other = None
        if options.measure != "cka":
            self._other = SubspaceMatrix(info.slots, options.measure, store.keep)

    def add(self, slot: int, features: Tensor, stored: Matrix) -> None:
        """Take in a slot's `features` (n, d), which can be read again from `stored`."""
        centered = Centered(Matrix(features), self._device)
        centered.matrix = stored
        self._cka.add(slot, centered)
        if self._other:
            self._other.add(slot, centered)

    def results(self, check_cancelled: CancelCheck) -> SimilarityResults:
        """The matrices so far."""
        cka, other = self._cka, self._other
        cka.update(check_cancelled)
        if other:
            other.update(check_cancelled)
        return SimilarityResults(
            cka_done=cka.done.copy(),
            cka_plain=cka.matrix(debiased=False),
            cka_debiased=cka.matrix(debiased=True),
            cka_error=cka.error,
            other_similarity=(self._measure, other.matrix()) if other else None,
            notes=(*other.notes, *cka.notes) if other else cka.notes,
        )
