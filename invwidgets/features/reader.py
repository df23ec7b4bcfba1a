"""The one way to get a model's features and outputs: from memory, from disk, or by running it.

Items are cached in chunks, and go through the model in batches. Both depend on shapes alone, never
on timing. So on the CPU a chunk is the same to the last bit whichever run computed it.

A false reuse is a wrong number, and a missed one only costs time. So chunks go to disk only if the
model is *vouched for*: it is known whole, or the user has given a `cache_key`. Any other model's
chunks stay in memory, under a key that holds a *probe*: what it gives now for a few items at that
value.
"""

import math
import uuid
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property, partial
from time import monotonic, thread_time
from typing import Self, TypeAlias

import numpy as np
import PIL
import torch
from torch import Tensor, nn

from invwidgets import __version__
from invwidgets.data.dataset import Dataset
from invwidgets.features.cache import FeatureCache, Key, disk_capacity
from invwidgets.features.decoder import Decoding
from invwidgets.features.extractor import Extractor, FeatureBatch, NotFiniteError, are_alike
from invwidgets.features.prefetch import Prefetcher
from invwidgets.features.samples import Samples
from invwidgets.modalities.base import Batch, Modality
from invwidgets.models.adapters.base import Adapter
from invwidgets.models.outputs import all_tensors
from invwidgets.models.wrapper import private_copy
from invwidgets.options import StudyOptions
from invwidgets.runtime.devices import CPU, free_bytes, is_out_of_memory, out_of_memory
from invwidgets.runtime.hashing import content_digest, digest
from invwidgets.runtime.progress import CancelCheck, ProgressTracker, never_cancelled
from invwidgets.transforms.conditions import condition_at, conditions_of
from invwidgets.transforms.sweep import Sweep, factors_of, is_built_in
from invwidgets.validation import Array

# The key of a model, and its probe at each value of one sweep that has been read.
Evidence: TypeAlias = tuple[str, dict[float | None, str]]

# A model that has run this long is told how its outputs could be kept.
SLOW_SECONDS = 30
_PROBED_ITEMS = 3
# Input values in a batch on the CPU, where small batches stay in the cache: 8 images of 224².
_BATCH_VALUES = 8 * 3 * 256 * 256
# A forward pass is taken to hold this many tensors the size of its largest, workspace included.
_LIVE_TENSORS = 8
_MOST_AT_ONCE = 512  # items of several values in one batch
# A pass of so many seconds, of which our thread worked at most this share, was spent waiting.
_LEAST_WAIT, _MOST_WORK = 0.01, 0.25
# These libraries make every model's inputs. The one that a model comes from is in its own key.
_VERSIONS = (__version__, torch.__version__, np.__version__, PIL.__version__)
_NOT_KEPT = (
    "The model is slow, and its outputs were not kept on disk, since your own code may change "
    'unseen. To keep them, pass cache_key="1", and change that whenever the code changes.'
)


class FeatureReader:
    """Reads what one model gives for any items of one set, at any value of any sweep.

    Creating it makes a trial pass, on the first two readable items of `order` at the identity of
    `trial_sweep`. `extractor` then says what the model is, and explains the last two arguments.
    """

    def __init__(
        self,
        name: str,
        model: Adapter,
        inputs: Modality,
        task: Decoding,
        options: StudyOptions,
        cache: FeatureCache,
        *,
        order: Array,
        trial_sweep: Sweep,
        layers: Sequence[str] | None = None,
        with_features: bool = True,
    ) -> None:
        self.model, self.inputs, self.options, self.cache = model, inputs, options, cache
        self.device, self._name, self._task = model.device, name, task
        self.setup_remark: str | None = None  # what a test says of the inputs, once one has passed
        self.samples: Samples | None = None  # if set, it gets outputs for `repeats`
        self._is_known = model.is_known and not callable(task.output)
        self.is_vouched = self._is_known or options.cache_key is not None
        self.keeps_on_disk = options.cache and self.is_vouched
        if self.keeps_on_disk:
            disk_capacity()  # A bad setting is refused before any work.
        self._probed = order[inputs.readable(order, _PROBED_ITEMS).positions]
        self.trial_indices = self._probed[:2]
        self._trial = trial = inputs.trial_inputs(self.trial_indices, trial_sweep)
        self.place(trial_sweep)
        with self._noting_waits():
            self.extractor = Extractor(
                model, inputs, trial, task, options, layers=layers, with_features=with_features
            )

        # The size of an object is unknown, so it counts as a large image.
        values = trial[0].numel() if isinstance(trial, Tensor) else _BATCH_VALUES // 16
        values = max(math.prod(inputs.shape), values)
        self.chunk_size, self._batch_size = (
            inputs.chunk_size(values),
            max(2, _BATCH_VALUES // values),
        )
        if self.device.type == "cuda":
            largest = max([4 * values, *(math.prod(each.shape) for each in self.extractor.layers)])
            self._batch_size = max(1, free_bytes(self.device) // 2 // (4 * _LIVE_TENSORS * largest))
        if not self.extractor.decoder.has_rows:  # Outputs of unknown form are safest unjoined.
            alike = self._batch_size if inputs.has_one_shape else 1
            self.chunk_size = self._batch_size = min(self.chunk_size, alike)
        self.release_device_memory()
        self._ready: dict[Hashable, FeatureBatch] = {}
        self._seconds, self._tokens = 0.0, defaultdict[Sweep, uuid.UUID](uuid.uuid4)
        self._item_digests: dict[bytes, str] = {}
        self._probes: dict[Sweep, dict[float | None, str]] = {}

    @property
    def notes(self) -> tuple[str, ...]:
        """Why what has been computed so far is not kept on disk, if that matters."""
        is_lost = self.options.cache and not self.is_vouched and self._seconds > SLOW_SECONDS
        return (_NOT_KEPT,) if is_lost else self.cache.disk.notes

    def read(
        self,
        indices: Array,
        sweep: Sweep,
        value: float | None,
        check_cancelled: CancelCheck = never_cancelled,
        points: Tensor | None = None,
    ) -> FeatureBatch:
        """What the model gives for the items at `indices`, untransformed for the `value` None.

        They may be the cache's own tensors, so they must not be changed. A segmenter's features
        are taken at `points` (n, p, 2), as `Extractor` does.
        """
        chunks = self.chunks(indices, sweep, value, check_cancelled, points=points)
        return FeatureBatch.joined(list(chunks))

    def chunks(
        self,
        indices: Array,
        sweep: Sweep,
        value: float | None,
        check_cancelled: CancelCheck = never_cancelled,
        progress: ProgressTracker | None = None,
        points: Tensor | None = None,
    ) -> Iterator[FeatureBatch]:
        """What `read` gives, for one chunk of `split` at a time."""
        chunks = self.split(indices)
        for number, chunk in enumerate(chunks):
            check_cancelled()
            started, seconds = monotonic(), None
            key, inputs = self._key(chunk, sweep, value, check_cancelled)
            own = None if points is None else points[number * self.chunk_size :][: len(chunk)]
            if key and own is not None:
                key = key._replace(digest=digest(key.digest, own))
            batch = self._ready.pop((chunk.tobytes(), sweep, value), None) if own is None else None
            batch = batch or (self.cache.get(key, self.device) if key else None)
            if batch is None:
                upcoming = chunks[number + 1 : number + 2]
                batch = self._compute(chunk, sweep, value, check_cancelled, upcoming, inputs, own)
                seconds = monotonic() - started
                self._seconds += seconds
                if key:
                    self.cache.put(key, batch, seconds)
            if self.samples is not None and not (self.is_vouched and self._is_built_in(sweep)):
                self.samples.offer(chunk, batch, sweep, value)
            if progress:
                progress.record((value, number), len(chunk), seconds)
            yield batch

    def place(self, sweep: Sweep) -> None:
        """Settle where a `sweep` runs, before any work."""
        if self.device != CPU and not conditions_of(sweep):
            self.inputs.place(sweep, self.inputs.stacked(self.trial_indices))

    def prepare(
        self, chunk: Array, sweep: Sweep, values: Sequence[float], check_cancelled: CancelCheck
    ) -> None:
        """Say that a `chunk` is about to be read at several `values`.

        A few items leave a GPU idle, so it takes those of several values in one batch.
        """
        self._ready, extractor = {}, self.extractor
        together = min(self._batch_size, _MOST_AT_ONCE) // len(chunk)
        is_alike = extractor.decoder.has_rows and self.inputs.has_one_shape
        if not (extractor.runs_on_gpu and is_alike) or extractor.depends_on_batch or together < 2:
            return
        keys = {value: self._key(chunk, sweep, value, check_cancelled)[0] for value in values}
        missing = [at for at, key in keys.items() if not (key and self.cache.get(key, self.device))]
        for group in (missing[at : at + together] for at in range(0, len(missing), together)):
            check_cancelled()
            started = monotonic()
            try:
                batches = [each for value in group for each in self._batches(chunk, sweep, value)]
                found = extractor(torch.cat(batches)).to(self.device)
            except Exception as error:  # Read one by one, a value at fault is named.
                if is_out_of_memory(error):
                    self._halve_batches(len(group) * len(chunk), error)
                return
            seconds = (monotonic() - started) / len(group)
            self._seconds += len(group) * seconds
            for place, value in enumerate(group):
                part = found.part(slice(place * len(chunk), (place + 1) * len(chunk)))
                self._ready[chunk.tobytes(), sweep, value] = part
                if key := keys[value]:
                    self.cache.put(key, part, seconds)

    def on(self, data: Dataset) -> Self:
        """The same model's reader of other `data`, whose items are prepared as ours are."""
        other = copy(self)
        other.inputs, other.samples = self.inputs.on(data), None
        other._item_digests, other._probes, other._ready = {}, {}, {}
        other._probed = other.inputs.readable(np.arange(len(data)), _PROBED_ITEMS).positions
        return other

    def for_model(self, module: nn.Module | None) -> Self:
        """The same items' reader for a changed copy of our model's `module`. It caches nothing."""
        other, model = copy(self), copy(self.model)
        if module is not None:
            model.call, model.module, model.modules = module, module, (module,)
        other.samples, other._prefetcher, other._ready = None, Prefetcher(CPU), {}
        other.model, other.cache, other.keeps_on_disk = model, FeatureCache(), False
        other.extractor = Extractor(
            model, self.inputs, self._trial, self._task, self.options, with_features=False
        )
        return other

    def twin(self) -> Self:
        """The same, with a copy of the model where that is possible, and with no cache."""
        call = self.model.call
        is_copied = isinstance(call, nn.Module) and not self.model.shared
        return self.for_model(
            private_copy(call) if isinstance(call, nn.Module) and is_copied else None
        )

    def describe(self, task: str) -> str:
        """What the trials settled, for the top of a result. `task` is that part of it, in words."""
        parts = [
            ", ".join(
                filter(None, [f"Input: {self.inputs.describe(self._trial)}", self.setup_remark])
            )
        ]
        if width := self.extractor.width:
            parts.append(f"Features: {width:,}, {self.extractor.description}")
        return ". ".join([*parts, f"Task: {task}", self.model.placement.in_words()])

    def split(self, indices: Array) -> list[Array]:
        """`indices` in chunks. The first items of a sample fall into the sample's own chunks."""
        return np.split(indices, range(self.chunk_size, len(indices), self.chunk_size))

    def disk_key(self, indices: Array, sweep: Sweep) -> str | None:
        """Stands in any kernel for those items' features at any value of the sweep's transform.

        None if they are not to be kept on disk, or if that cannot be told without computing them.
        """
        if not (self.keeps_on_disk and self._is_built_in(sweep)):
            return None
        items = map(self._item_digest, self.split(indices))
        return digest(self._model_key, self._sweep_key(sweep), *items)

    def evidence(self, sweep: Sweep) -> Evidence:
        """What tells later whether all that was read under `sweep` still holds."""
        return self._model_key, dict(self._probes.get(sweep, {}))

    def confirms(self, evidence: Evidence, sweep: Sweep, check_cancelled: CancelCheck) -> bool:
        """Whether this reader gives what the one did whose `evidence` that is."""
        model_key, probes = evidence
        return model_key == self._model_key and all(
            self._probe(sweep, value, check_cancelled) == probe for value, probe in probes.items()
        )

    @property
    def key(self) -> object:
        """Stands for all that is known of the way from a stored item to the model's outputs."""
        return self._model_key, self.inputs.key, None if self.is_vouched else self.model.settings

    def repeats(self, other: "FeatureReader", sweeps: Mapping[Sweep, Sweep]) -> bool:
        """Whether this gives the `samples` of an `other`, with our `sweeps` in place of its own."""
        for indices, old, sweep, value in other.samples.kept if other.samples else ():
            new = self._compute(indices, sweeps.get(sweep, sweep), value, never_cancelled)
            if not are_alike(all_tensors(list(new)), all_tensors(list(old))):
                return False
        return True

    def model_has_changed(self) -> bool:
        """Whether something that no copy protects, such as a global, has changed the model."""
        return not (self._is_known or self.extractor.repeats_trial(self._trial))

    def release_device_memory(self) -> None:
        """Let go of the items that are kept on a GPU. Objects never go there."""
        has_tensors = isinstance(self.inputs.load(self.trial_indices[:1]), Tensor)
        self._prefetcher = Prefetcher(self.device if has_tensors else torch.device("cpu"))

    def _compute(
        self,
        chunk: Array,
        sweep: Sweep,
        value: float | None,
        check_cancelled: CancelCheck,
        upcoming: Sequence[Array] = (),
        inputs: Iterable[Batch] | None = None,
        points: Tensor | None = None,
    ) -> FeatureBatch:
        """Run the model on a chunk, whose `inputs` may be made already."""
        place = "no transform" if value is None else f"{sweep.name} {value:g}{sweep.unit}"
        place = condition.name if (condition := condition_at(sweep, value)) else place
        while True:
            parts: list[FeatureBatch] = []
            try:
                for batch in inputs or self._batches(chunk, sweep, value):
                    check_cancelled()
                    done = sum(len(part.features) for part in parts)
                    own = None if points is None else points[done : done + len(batch)]
                    with self._noting_waits():
                        parts.append(self.extractor(batch, own))
                found = FeatureBatch.joined(parts).to(self.device)
                source = self.inputs.source_at(sweep, value)[0]
                for indices in upcoming:
                    self._prefetcher.send(_place(source, indices), partial(source.load, indices))
                break
            except NotFiniteError as error:
                fault, row = error.args
                name = self.inputs.data.name(chunk[sum(len(p.features) for p in parts) + row])
                raise ValueError(
                    f"{fault.format(name)} at {place}. Check the model, preprocess and the "
                    "transform on that image, or leave it out."
                ) from None
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                self._halve_batches(min(self._batch_size, len(chunk)), error)
                inputs = None
        if (width := found.features.shape[-1]) != self.extractor.width:
            raise ValueError(
                f"There are {width} features at {place}, but {self.extractor.width} for the "
                'untransformed images. Keep the image size, or use pool="mean".'
            )
        return found

    def _batches(self, chunk: Array, sweep: Sweep, value: float | None) -> Iterator[Batch]:
        source, sweep, value = self.inputs.source_at(sweep, value)
        items = self._prefetcher.get(_place(source, chunk), partial(source.load, chunk))
        for batch in source.batches(items, self._batch_size):
            yield source.model_inputs(batch, sweep, value)

    @contextmanager
    def _noting_waits(self) -> Iterator[None]:
        """A model that mostly waits leaves the cores free, as a GPU does. No number rests on it."""
        started, worked = monotonic(), thread_time()
        yield
        if self.extractor.runs_on_gpu:
            self.inputs.reads_ahead = True
        elif (seconds := monotonic() - started) > _LEAST_WAIT:
            self.inputs.reads_ahead = thread_time() - worked < _MOST_WORK * seconds

    def _halve_batches(self, size: int, error: Exception) -> None:
        if size == 1:
            raise out_of_memory("one image", error) from None
        self._batch_size = size // 2
        self._prefetcher.release()

    def _key(
        self, chunk: Array, sweep: Sweep, value: float | None, check_cancelled: CancelCheck
    ) -> tuple[Key | None, list[Batch] | None]:
        """A chunk's key, unless nothing is cached; and its inputs, if they were made to find it.

        Built-in transforms are known by their settings. A user's function is known by the inputs
        that it makes, and so is the reference, which all sweeps then share. On a GPU those take
        longer to fetch than to use, so there only this reader finds a function's chunks again.
        """
        if not (self.keeps_on_disk or self.cache.memory.capacity):
            return None, None
        model_key, built_in = self._model_key, self._is_built_in(sweep)
        if self.cache.memory.capacity and not (self.is_vouched and built_in):
            probe = self._probe(sweep, value, check_cancelled)  # It is also the `evidence`.
            model_key = model_key if self.is_vouched else digest(model_key, probe)
        source = digest(self._sweep_key(sweep), self._item_digest(chunk), value)
        if self.device.type != "cpu" or (built_in and value != sweep.identity):
            return Key(digest(model_key, source), self.keeps_on_disk and built_in), None
        inputs, made = None, self.cache.input_digests.get(source)
        if made is None:
            inputs = []
            for batch in self._batches(chunk, sweep, value):
                check_cancelled()
                inputs.append(batch)
            made = content_digest(inputs)
            self.cache.input_digests.put(source, made, 1)
        return Key(digest(model_key, made), self.keeps_on_disk), inputs

    def _probe(self, sweep: Sweep, value: float | None, check_cancelled: CancelCheck) -> str:
        probes = self._probes.setdefault(sweep, {})
        if value not in probes:
            items = self._probed[: self.chunk_size]
            probes[value] = content_digest(self._compute(items, sweep, value, check_cancelled))
        return probes[value]

    def _is_built_in(self, sweep: Sweep) -> bool:
        return is_built_in(sweep) and self.inputs.user_preprocess is None

    @cached_property
    def _model_key(self) -> str:
        """Stands for all that is known of what lies between a batch of inputs and its outputs."""
        code = None if self._is_known else (self._name, self.options.cache_key)
        return digest(
            _VERSIONS,
            self.model.key,
            code,
            self.extractor.key,
            self.extractor.device.type,
            self.device.type,
        )

    def _sweep_key(self, sweep: Sweep) -> object:
        """Stands for all that lies between loaded items and the inputs, but for the value."""
        if not self._is_built_in(sweep):
            return self._tokens[sweep]
        factors = factors_of(sweep)
        grid = [each.values.tolist() for each in factors] if len(factors) > 1 else None
        return [each.fn for each in factors], grid, self.inputs.key

    def _item_digest(self, chunk: Array) -> str:
        if (indices := chunk.tobytes()) not in self._item_digests:
            self._item_digests[indices] = content_digest(self.inputs.load(chunk))
        return self._item_digests[indices]


def _place(source: Modality, indices: Array) -> bytes:
    """Tells some items from others, also from the same ones in another condition."""
    return id(source).to_bytes(8) + indices.tobytes()
