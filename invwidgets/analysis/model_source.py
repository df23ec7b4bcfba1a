"""Features from a model, block by block."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from invwidgets.analysis import class_mapping as heads
from invwidgets.analysis.findings import AnalysisInfo, Findings
from invwidgets.analysis.pseudo_labels import stand_ins
from invwidgets.analysis.source import Reading, check_analysis_size
from invwidgets.data.sampling import Sample, take
from invwidgets.features.inputs import InputPipeline, changes_pixels
from invwidgets.features.reader import Extraction, Recall
from invwidgets.metrics.behavior import beats_chance
from invwidgets.metrics.calibration import shipped
from invwidgets.models.extractor import Extractor, FeatureBatch
from invwidgets.models.wrapper import PreparedModel
from invwidgets.options import ExtractionOptions, FitOptions
from invwidgets.runtime.hashing import digest, stable_repr
from invwidgets.runtime.progress import CancelCheck, ProgressTracker
from invwidgets.transforms.builtin import Operation

# With fewer images than either, a draft shows no sparse layers.
_LEAST_IMAGES, _IMAGES_PER_CLASS = 96, 12


class ModelSource:
    """Runs a model on the first `count` readable images of `order`."""

    def __init__(
        self,
        name: str,
        model: PreparedModel,
        tap: ExtractionOptions,
        feed: InputPipeline,
        order: Sample,
        count: int,
        fitting: FitOptions,
        recall: Recall,
    ) -> None:
        if model.repaired_classes:  # What was told of the old head does not hold for the new one.
            tap = replace(tap, head_classes=None)
        self._feed, self._tap, self._order, self._fitting = feed, tap, order, fitting
        data, sweep = feed.data, feed.sweep
        self.sample = take(order, data.labels, count, fitting.holdout)
        self.head: heads.Head | None = None
        self.labelled = data.labels is not None
        self.notes, self.idle = [*data.notes, *feed.notes], list[int]()
        operation = sweep.fn if isinstance(sweep.fn, Operation) else None
        self._is_prefix = False
        self.loaded = not data.needs_decoding(feed.frame)
        pixels = int(np.prod(feed.frame.shape))

        # The reference is the sweep's identity; None stands for no transform at all.
        self._values = sweep.values.tolist()
        if sweep.identity not in self._values:
            self._values.append(sweep.identity)
        first = feed.first(order.indices)
        self.first_image = int(first[0])
        probe = feed.inputs(feed.pixels(first), sweep.identity)
        self._extractor = Extractor(model, probe, tap.layer, tap.pool, tap.precision)
        self.meter = ProgressTracker(len(self._values) * count)
        self._extraction = Extraction(self._extractor, feed, tap, recall, self.meter)
        self.block, self.heavy = self._extraction.block, self._extractor.heavy
        self._outputs, width = self._extractor.outputs, self._extractor.width
        told, classes = tap.head_classes is not None, len(data.labels.names if data.labels else ())
        blocks = -(-max(_LEAST_IMAGES, _IMAGES_PER_CLASS * classes) // self.block)
        self.meaningful = blocks * self.block
        # A function or an exported model hides its head, so its output has to pass for scores.
        self._hidden_head = self._extractor.bare and (told or width == classes)
        if self._hidden_head:
            self._outputs = width
        if told and not self._outputs:
            raise ValueError("head_classes is given, but the model has no head. Leave it out.")
        self._names = heads.known_names(self._outputs, model.output_names, tap.head_classes)
        self.info = AnalysisInfo(
            name,
            self._extractor.description,
            self._extractor.width,
            sweep.name,
            sweep.unit,
            sweep.values,
            self._values.index(sweep.identity),
            data.labels.names if data.labels else (),
            sweep.identity,
            tuple(self._extractor.layers),
        )
        check_analysis_size(self.info, count, 4, pixels if data.needs_decoding(feed.frame) else 0)
        self.settings: dict[str, Any] = {
            "data": data.origin,
            "layer": tap.layer,
            "pool": tap.pool,
            "precision": tap.precision,
            "preprocess": getattr(tap.preprocess, "__name__", tap.preprocess and "given"),
            "size": tap.size,
            "frame": list(feed.frame.shape),
            "transform_options": operation.to_settings() if operation else None,
        }

    @property
    def head_module(self) -> str | None:
        """The name of the model's final linear layer, if the features are its input."""
        return self._extractor.head_module

    def kept(self) -> Findings | None:
        """The finished analysis, if an earlier one left it on disk."""
        disk, key = self._extraction.disk, self._key
        found = disk.get_findings(key) if disk and key else None
        return found and replace(found, info=replace(found.info, layers=self.info.layers))

    def keep(self, findings: Findings) -> None:
        """Leave it there."""
        if self._extraction.disk and self._key:
            self._extraction.disk.put_findings(self._key, findings)

    @cached_property
    def _key(self) -> str | None:
        """None if the images would have to be decoded first, which would hold up the drafts."""
        data, sample = self._feed.data, self.sample
        features = (
            None
            if data.needs_decoding(self._feed.frame)
            else self._extraction.key_of(sample.indices)
        )
        about = (
            vars(sample),
            vars(self._fitting),
            self.settings,
            self._tap.head_classes,
            self._names,
        )
        info = replace(self.info, layers=())
        return features and digest(
            features, stable_repr([*about, vars(info)]), self.notes, shipped()
        )

    def features_of(self, inputs: Tensor) -> Tensor:
        """For images that are not in the sample."""
        return self._extractor(inputs).features

    def prefix(self, count: int) -> "ModelSource":
        """A source of the first `count` images alone, which shares this one's blocks."""
        other = copy.copy(self)
        other.sample, other.notes, other.idle = self.sample.part(slice(count)), [*self.notes], []
        other._is_prefix = True
        return other

    def load(self, check_cancelled: CancelCheck) -> None:
        if self.loaded:
            return
        feed, places = self._feed, []
        try:
            for place in feed.readable(self._order.indices, len(self.sample)):
                places.append(place)
                self.meter.decoded = len(places)
                check_cancelled()
        finally:
            self.meter.decoded = None
            self.meter.interrupt()
        if feed.skipped:
            self.sample = self._order.part(np.array(places))
            if not self._is_prefix:
                take(self.sample, feed.data.labels, len(places), self._fitting.holdout)
                self.meter.total = len(self._values) * len(places)
            self.notes.append(feed.skipped)
        self.loaded = True

    def begin(self, check_cancelled: CancelCheck) -> Reading:
        reading, labels = self.read(self.info.reference, check_cancelled), self._feed.data.labels
        chosen, count = reading.chosen, self._outputs
        outputs = heads.captions(count, self._names)
        if labels is None:
            features = reading.features.cpu().numpy()
            computed = stand_ins(features, chosen, outputs, self._fitting.seed)
            self.sample = replace(self.sample, codes=computed.codes)
            self.info = replace(self.info, class_names=computed.names)
            self._note(computed.note)
            self.head = (
                heads.make_head(heads.OWN_HEAD, outputs, computed.names, {}) if count else None
            )
        elif chosen is not None:
            told = self._tap.head_classes
            self.head = heads.head_of_model(
                count, self._names, told, labels, chosen, self.sample.codes
            )
            right = beats_chance(self.head.codes[chosen], self.sample.codes)
            if self._hidden_head and told is None and not right:
                self.head = None
        return reading

    def extract(self, slot: int, check_cancelled: CancelCheck) -> list[FeatureBatch]:
        """One slot's blocks, which the caches then hold."""
        return list(
            self._extraction.blocks(self.sample.indices, self._values[slot], check_cancelled)
        )

    def read(self, slot: int, check_cancelled: CancelCheck) -> Reading:
        features, chosen = FeatureBatch.joined(self.extract(slot, check_cancelled))
        if self._hidden_head:
            chosen = features.argmax(1)
        if self._extraction.disk:
            self._note(self._extraction.disk.trouble)
        glimpse = features[: self.block]
        if slot == self.info.reference:
            self._reference = glimpse.clone()
        # Equal pixels give equal features, so pixels need a look only if those agree.
        elif (glimpse - self._reference).abs().max() <= 1e-3 * self._reference.abs().max():
            moves = changes_pixels(self._feed, self.sample.indices, self._values[slot])
            if not moves and slot not in self.idle:
                self.idle.append(slot)
        return Reading(features, None if chosen is None else chosen.cpu().numpy())

    def name(self, index: int) -> str:
        return self._feed.data.name(index)

    def _note(self, note: str) -> None:
        if note and note not in self.notes:
            self.notes.append(note)
