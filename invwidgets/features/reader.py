"""The one way to get a model's features: from memory, from disk, or by running it.

Images are cached in chunks, and go through the model in batches. Both depend on shapes alone, never
on timing. So on the CPU a chunk is the same to the last bit whichever run computed it.
"""

import math
import uuid
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from time import monotonic
from typing import Any

import numpy as np
import PIL
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from invwidgets import __version__
from invwidgets.data.dataset import ImageSet
from invwidgets.features.cache import FeatureCache, Key, disk_capacity
from invwidgets.features.inputs import InputPipeline
from invwidgets.features.prefetch import Prefetcher
from invwidgets.models.extractor import FEATURES, NAN_PIXEL, Extractor, FeatureBatch, Wanted
from invwidgets.models.wrapper import PreparedModel
from invwidgets.options import ExtractionOptions
from invwidgets.runtime.devices import free_bytes, gpu_fault
from invwidgets.runtime.hashing import content_key, digest
from invwidgets.runtime.progress import CancelCheck, ProgressTracker, never_cancelled
from invwidgets.similarity.tiles import spans
from invwidgets.transforms.sweep import Sweep, is_built_in
from invwidgets.validation import Array

# Images in a chunk. Large ones go in few, so that little is lost and a first picture comes soon.
_SMALL_IMAGE_VALUES, _CHUNK, _CHUNK_OF_LARGE_IMAGES = 3 * 64 * 64, 250, 16
# Input values in a batch on the CPU, where small batches stay in the cache: 8 images of 224².
_BATCH_VALUES = 8 * 3 * 256 * 256
# A forward pass is taken to hold this many tensors the size of its largest, workspace included.
_LIVE_TENSORS = 8
# These libraries make every model's inputs. Those that a model is built from are in its own key.
_VERSIONS = (__version__, torch.__version__, np.__version__, PIL.__version__)


class FeatureReader:
    """Reads one model's features of any images of one set, at any value of any sweep.

    Creating it makes a trial pass, on the first two readable images of `order` at the identity of
    `trial_sweep`. `extractor` then says what the model is.
    """

    def __init__(
        self,
        model: PreparedModel,
        data: ImageSet,
        options: ExtractionOptions,
        cache: FeatureCache,
        *,
        order: Array,
        trial_sweep: Sweep,
        wanted: Wanted = FEATURES,
    ) -> None:
        self.model, self.options, self.cache, self.device = model, options, cache, model.device
        # Hashed before the trial pass, in which a model may change its own attributes.
        self._content, self._on_disk = self._content_of_model()
        self.inputs = inputs = InputPipeline(data, model, options)
        self.trial_indices = order[inputs.readable(order, 2).positions]
        self._trial = trial = inputs.trial_inputs(self.trial_indices, trial_sweep)
        if self.device.type == "cuda" and not is_built_in(trial_sweep):
            # A transform may do nothing at its identity, and fail on the GPU only elsewhere.
            value = max(trial_sweep.values.tolist(), key=lambda each: each != trial_sweep.identity)
            inputs.transformed(inputs.pixels(self.trial_indices), trial_sweep, value)
        classes = len(data.labels.names) if data.labels else 0
        self.extractor = Extractor(model, trial, options, wanted, classes=classes, raw=data.raw)

        values = max(math.prod(inputs.frame.shape), trial[0].numel())
        large = values > _SMALL_IMAGE_VALUES and self.device.type == "cpu"
        self.chunk_size = _CHUNK_OF_LARGE_IMAGES if large else _CHUNK
        self._batch_size = max(2, _BATCH_VALUES // values)
        if self.device.type == "cuda":
            largest = max([4 * values, *(math.prod(each.shape) for each in self.extractor.layers)])
            self._batch_size = max(1, free_bytes(self.device) // 2 // (4 * _LIVE_TENSORS * largest))
        if wanted.kind == "anything":  # Outputs of unknown form cannot be joined.
            self.chunk_size = self._batch_size = min(self.chunk_size, self._batch_size)
        self._prefetcher = Prefetcher(self.device)
        self._pixel_digests: dict[bytes, str] = {}
        self._function_keys: dict[Sweep, str] = {}

    def read(
        self,
        indices: Array,
        sweep: Sweep,
        value: float | None,
        check_cancelled: CancelCheck = never_cancelled,
        progress: ProgressTracker | None = None,
    ) -> FeatureBatch:
        """The features of the images at `indices`, at one `value`; None leaves them as they are.

        They may be the cache's own tensors, so they must not be changed.
        """
        return FeatureBatch.joined(
            list(self.chunks(indices, sweep, value, check_cancelled, progress))
        )

    def chunks(
        self,
        indices: Array,
        sweep: Sweep,
        value: float | None,
        check_cancelled: CancelCheck = never_cancelled,
        progress: ProgressTracker | None = None,
    ) -> Iterator[FeatureBatch]:
        """What `read` gives, one chunk of images at a time."""
        chunks = self.split(indices)
        for number, chunk in enumerate(chunks):
            check_cancelled()
            started, seconds = monotonic(), None
            key, inputs = self._key(chunk, sweep, value, check_cancelled)
            batch = self.cache.get(key, self.device) if key else None
            if batch is None:
                upcoming = chunks[number + 1 : number + 2]
                batch = self._compute(chunk, upcoming, sweep, value, inputs, check_cancelled)
                seconds = monotonic() - started
                if key:
                    self.cache.put(key, batch, seconds)
            if progress:
                progress.record((value, number), len(chunk), seconds)
            yield batch

    def output(self, chunk: Array, sweep: Sweep, value: float | None) -> Any:
        """What the model returns for one chunk of images, in any form. It is never cached.

        Its tensors are on the CPU, where a user's score has its targets.
        """
        output = self.extractor.output(
            self.inputs.model_inputs(self.inputs.pixels(chunk), sweep, value)
        )
        return (
            output
            if self.extractor.runs_on_cpu
            else pytree.tree_map_only(Tensor, Tensor.cpu, output)
        )

    def describe(self, task: str) -> str:
        """What the trials settled, for the top of a result. `task` is that part of it, in words."""
        ends = (float(f"{end:.2g}") for end in self._trial.float().aminmax())
        low, high = (f"{end:zg}".replace("-", "−") for end in ends)
        shape = " × ".join(map(str, self._trial.shape[1:])) or "one number"
        origin, extractor = self.inputs.origin_of_range, self.extractor
        seen = "" if self.inputs.is_plain else f" ({low} to {high} in the trial)"
        parts = [f"Input: {shape}, {origin}{seen}"]
        if extractor.width:
            parts.append(f"Features: {extractor.width:,}, {extractor.description}")
        return ". ".join([*parts, f"Task: {task}", self._device_in_words()])

    def split(self, indices: Array) -> list[Array]:
        """`indices` in chunks. The first images of a sample fall into the sample's own chunks."""
        return np.split(indices, range(self.chunk_size, len(indices), self.chunk_size))

    def disk_key(self, indices: Array, sweep: Sweep) -> str | None:
        """Stands in any kernel for those images' features at any value of the sweep's transform.

        None if they are not to be kept on disk, or if that cannot be told without computing them.
        """
        if not (self._on_disk and self._is_built_in(sweep)):
            return None
        pixels = map(self._pixel_digest, self.split(indices))
        return digest(self._model_key, self._input_key(sweep), *pixels)

    def model_has_changed(self) -> bool:
        """Whether something that no copy protects, such as a global, has changed the model."""
        changed_content = self._content_of_model()[0] != self._content
        return changed_content and not self.extractor.repeats_trial(self._trial)

    def release_device_memory(self) -> None:
        """Let go of the images that are kept on a GPU."""
        self._prefetcher = Prefetcher(self.device)

    def _device_in_words(self) -> str:
        if self.device.type == "cpu":
            # Unless "auto" has tried the GPU, this must not be what starts CUDA.
            fault = gpu_fault(torch.device("cuda")) if torch.cuda.is_initialized() else ""
            return f"Device: cpu. {fault}".strip()
        parts = ["the model"] * self.extractor.runs_on_cpu + self.inputs.on_cpu
        exceptions = f", but the CPU for {' and '.join(parts)}" if parts else ""
        return f"Device: {self.device}{exceptions}."

    def _compute(
        self,
        chunk: Array,
        upcoming: list[Array],
        sweep: Sweep,
        value: float | None,
        inputs: Iterable[Tensor] | None,
        check_cancelled: CancelCheck,
    ) -> FeatureBatch:
        """Run the model on a chunk, whose `inputs` may be made already."""
        while True:
            try:
                parts = []
                for batch in inputs or self._batches(chunk, sweep, value):
                    check_cancelled()
                    parts.append(self.extractor(batch))
                found = FeatureBatch.joined(parts).to(self.device)
                for indices in upcoming:
                    self._prefetcher.send(indices.tobytes(), partial(self.inputs.pixels, indices))
                break
            except torch.cuda.OutOfMemoryError as error:
                self._halve_batches(min(self._batch_size, len(chunk)), str(error))
                inputs = None
        self._check(found, chunk, sweep, value)
        return found

    def _batches(self, chunk: Array, sweep: Sweep, value: float | None) -> Iterator[Tensor]:
        pixels = self._prefetcher.get(chunk.tobytes(), partial(self.inputs.pixels, chunk))
        for span in spans(len(chunk), self._batch_size):
            yield self.inputs.model_inputs(pixels[span], sweep, value)

    def _halve_batches(self, size: int, cause: str) -> None:
        if size == 1:
            raise MemoryError(
                "The GPU has too little free memory for one image. Free some, lower size=, or use "
                f'device="cpu". torch says: {cause}'
            ) from None
        self._batch_size = size // 2
        self._prefetcher.release()

    def _check(self, batch: FeatureBatch, chunk: Array, sweep: Sweep, value: float | None) -> None:
        features, outputs = batch
        place = "no transform" if value is None else f"{sweep.name} {value:g}{sweep.unit}"
        if features.shape[1] != self.extractor.width:
            raise ValueError(
                f"There are {features.shape[1]} features at {place}, but {self.extractor.width} "
                'for the untransformed images. Keep the image size, or use pool="mean".'
            )
        row, fault = first_non_finite_row(features), "features of {} are NaN or infinite"
        if row is None and outputs is not None:
            # A score of minus infinity only rules a class out.
            is_nan = outputs.isnan() if outputs.is_floating_point() else outputs == NAN_PIXEL
            rows = is_nan.flatten(1).any(1).nonzero()
            row, fault = int(rows[0]) if len(rows) else None, "scores of {} are NaN"
        if row is not None:
            raise ValueError(
                f"The {fault.format(self.inputs.data.name(chunk[row]))} at {place}. Check the "
                "model, preprocess and the transform on that image, or leave it out."
            )

    def _key(
        self, chunk: Array, sweep: Sweep, value: float | None, check_cancelled: CancelCheck
    ) -> tuple[Key | None, list[Tensor] | None]:
        """A chunk's key, unless nothing is cached; and its inputs, if they were made to find it.

        Built-in transforms are known by their settings. A user's function is known by the inputs
        that it makes, and so is the reference, which all sweeps then share. On a GPU those take
        longer to fetch than to use, so there a function's key stands in, in memory only.
        """
        if not (self._on_disk or self.cache.memory.capacity):
            return None, None
        built_in = self._is_built_in(sweep)
        source = digest(self._input_key(sweep), self._pixel_digest(chunk), value)
        if self.device.type != "cpu" or (built_in and value != sweep.identity):
            return Key(digest(self._model_key, source), self._on_disk and built_in), None
        inputs, made = None, self.cache.input_digests.get(source)
        if made is None:
            inputs = []
            for batch in self._batches(chunk, sweep, value):
                check_cancelled()
                inputs.append(batch)
            made = digest(*inputs)
            self.cache.input_digests.put(source, made, 1)
        return Key(digest(self._model_key, made), self._on_disk), inputs

    def _is_built_in(self, sweep: Sweep) -> bool:
        return is_built_in(sweep) and self.inputs.user_preprocess is None

    def _content_of_model(self) -> tuple[str, bool]:
        """What stands for the model's content, and whether its features may go to disk."""
        options, call = self.options, self.model.call
        # A plain function goes to disk only when the user vouches for it with a key.
        wanted = options.cache and (isinstance(call, nn.Module) or options.cache_key is not None)
        if wanted:
            disk_capacity()  # A bad setting is refused before any work.
        content = content_key(call) if wanted or self.cache.memory.capacity else None
        if content is None and options.cache_key is None:
            return self.model.token, False
        return digest(content, options.cache_key), wanted

    @cached_property
    def _model_key(self) -> str:
        """Stands for all that lies between a batch of inputs and its features."""
        return digest(_VERSIONS, self._content, self.extractor.key, self.device.type)

    def _input_key(self, sweep: Sweep) -> str:
        """Stands for all that lies between stored pixels and the inputs, but for the value."""
        if sweep not in self._function_keys:
            inputs = self.inputs
            preprocessing = inputs.preprocessing
            normalization = preprocessing and (preprocessing.mean, preprocessing.std)
            parts = (sweep.fn, inputs.user_preprocess, inputs.frame, normalization)
            self._function_keys[sweep] = content_key(parts) or uuid.uuid4().hex
        return self._function_keys[sweep]

    def _pixel_digest(self, chunk: Array) -> str:
        if (indices := chunk.tobytes()) not in self._pixel_digests:
            self._pixel_digests[indices] = digest(self.inputs.pixels(chunk))
        return self._pixel_digests[indices]


def first_non_finite_row(features: Tensor) -> int | None:
    """The first row of `features` (n, d) with NaN or infinity in it; None if there is none."""
    if features.sum().isfinite():
        return None
    broken = ~features.isfinite().all(1)
    return int(broken.nonzero()[0]) if broken.any() else None
