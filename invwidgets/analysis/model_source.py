"""Features from a model, block by block."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from invwidgets.analysis import head as heads
from invwidgets.analysis.feed import Feed, changes_pixels
from invwidgets.analysis.findings import Subject
from invwidgets.analysis.options import Fitting, Tap
from invwidgets.analysis.schedule import Pause
from invwidgets.analysis.source import CHUNK, check_size, first_broken, predictions_of
from invwidgets.analysis.stand_ins import stand_ins
from invwidgets.analysis.store import Store
from invwidgets.checks import Array
from invwidgets.data.sampling import Sample, take
from invwidgets.measures.behavior import beats_chance
from invwidgets.models.custody import HeldModel
from invwidgets.models.extractor import Block, Extractor
from invwidgets.transforms.operation import Operation


class ModelSource:
    """Runs a model on the first `count` readable images of `order`, unless `store` has the block.

    `key` must stand for the model's content, its preprocessing, the images and their order.
    """

    def __init__(
        self,
        name: str,
        model: HeldModel,
        tap: Tap,
        feed: Feed,
        order: Sample,
        count: int,
        fitting: Fitting,
        store: Store[Block] | None = None,
        key: Hashable = None,
    ) -> None:
        self._feed, self._tap, self._order, self._fitting = feed, tap, order, fitting
        data, sweep = feed.data, feed.sweep
        self.sample = take(order, data.labels, count, fitting.holdout)
        self.head: heads.Head | None = None
        self.labelled = data.labels is not None
        self.notes, self.idle = [*data.notes, *feed.notes], list[int]()
        operation = sweep.fn if isinstance(sweep.fn, Operation) else None
        self._store, self._key = store or Store(0), (key, tap.layer, operation or id(sweep.fn))
        pixels = int(np.prod(feed.frame.shape))

        # The reference is the sweep's identity; None stands for no transform at all.
        self._values = sweep.values.tolist()
        if sweep.identity not in self._values:
            self._values.append(sweep.identity)
        first = order.indices[list(feed.readable(order.indices, 2, tap.skip_broken))]
        self.first_image = int(first[0])
        self._extractor = Extractor(model, feed.inputs(first, sweep.identity), tap.layer, tap.pool)
        self._outputs, width = self._extractor.outputs, self._extractor.width
        told, classes = tap.head_classes is not None, len(data.labels.names if data.labels else ())
        # A function or an exported model hides its head, so its output has to pass for scores.
        self._hidden_head = self._extractor.bare and (told or width == classes)
        if self._hidden_head:
            self._outputs = width
        if told and not self._outputs:
            raise ValueError("head_classes is given, but the model has no head. Leave it out.")
        self._names = heads.known_names(self._outputs, model.output_names, tap.head_classes)
        self.subject = Subject(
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
        check_size(self.subject, count, 4, pixels if data.needs_decoding(feed.frame) else 0)
        self.settings: dict[str, Any] = {
            "data": data.origin,
            "layer": tap.layer,
            "pool": tap.pool,
            "preprocess": getattr(tap.preprocess, "__name__", tap.preprocess and "given"),
            "frame": list(feed.frame.shape),
            "transform_options": vars(operation).copy() if operation else None,
        }

    def load(self) -> Iterator[int]:
        feed, count, places = self._feed, len(self.sample), []
        if not feed.data.needs_decoding(feed.frame):
            return
        for place in feed.readable(self._order.indices, count, self._tap.skip_broken):
            places.append(place)
            yield len(places)
        if feed.skipped:
            readable = self._order.part(np.array(places))
            self.sample = take(readable, feed.data.labels, len(places), self._fitting.holdout)
            self.notes.append(feed.skipped)

    def begin(self, pause: Pause) -> list[Block]:
        blocks, labels = self.read(self.subject.reference, pause), self._feed.data.labels
        chosen, count = predictions_of(blocks), self._outputs
        outputs = heads.captions(count, self._names)
        if labels is None:
            features = torch.cat([block.features for block in blocks]).numpy()
            computed = stand_ins(features, chosen, outputs, self._fitting.seed)
            self.sample = replace(self.sample, codes=computed.codes)
            self.subject = replace(self.subject, class_names=computed.names)
            self.notes.append(computed.note)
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
        return blocks

    def read(self, slot: int, pause: Pause) -> list[Block]:
        value, blocks = self._values[slot], []
        for start in range(0, len(self.sample), CHUNK):
            indices = self.sample.indices[start : start + CHUNK]
            key = (self._key, value, start, len(indices))
            block = self._store.get(key)
            if block is None:
                block = self._extract(indices, value, pause)
                self._store.put(key, block, block.features.nbytes + 8 * len(indices))
            blocks.append(block)
        if slot == self.subject.reference:
            self._reference = blocks
        elif self._resembles_reference(blocks) and not changes_pixels(
            self._feed, self.sample.indices, value
        ):
            self.idle.append(slot)
        return blocks

    def name(self, index: int) -> str:
        return self._feed.data.name(index)

    def _resembles_reference(self, blocks: list[Block]) -> bool:
        """Equal pixels give equal features, so pixels need a look only if this holds."""
        first, reference = blocks[0].features, self._reference[0].features
        return bool((first - reference).abs().max() <= 1e-3 * reference.abs().max())

    def _extract(self, indices: Array, value: float | None, pause: Pause) -> Block:
        parts, sweep = [], self._feed.sweep
        for batch in np.array_split(indices, -(-len(indices) // self._feed.batch)):
            pause()
            parts.append(self._extractor(self._feed.inputs(batch, value)))
        features = torch.cat([part.features for part in parts])
        place = "no transform" if value is None else f"{sweep.name} {value:g}{sweep.unit}"
        if features.shape[1] != self.subject.width:
            raise ValueError(
                f"There are {features.shape[1]} features at {place}, but {self.subject.width} for "
                'the untransformed images. Keep the image size, or use pool="mean".'
            )
        if (row := first_broken(features)) is not None:
            raise ValueError(
                f"The features of {self.name(indices[row])} are NaN or infinite at {place}. "
                "Check the model, preprocess and the transform on that image, or leave it out."
            )
        chosen = features.argmax(1).numpy() if self._hidden_head else predictions_of(parts)
        return Block(features, None if chosen is None else torch.from_numpy(chosen))
