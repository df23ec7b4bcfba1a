"""From stored images to what the model gets: decode, transform, crop and preprocess."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from invwidgets.data.dataset import BrokenImageError, ImageSet, pixel_digest
from invwidgets.data.decoding import from_array
from invwidgets.data.frame import Frame, RawFrame
from invwidgets.data.readings import notes_on
from invwidgets.features.sketches import sketches
from invwidgets.models.estimators import Estimator
from invwidgets.models.layers import submodules
from invwidgets.models.libraries import preprocessing_of_processor
from invwidgets.models.names import library_of
from invwidgets.models.wrapper import PreparedModel, modules_used_by
from invwidgets.notes import Note
from invwidgets.options import ExtractionOptions
from invwidgets.runtime.devices import or_on_cpu, refuse_if_demanded
from invwidgets.runtime.hashing import digest
from invwidgets.runtime.locks import lock_for
from invwidgets.transforms.builtin import Operation
from invwidgets.transforms.geometric import padded_share
from invwidgets.transforms.photometric import as_bytes
from invwidgets.transforms.sweep import Sweep, axis_of, factors_of, is_built_in, warp_at
from invwidgets.validation import Array

_BROKEN_IMAGES_NAMED = 5
_LEAST_PADDING_NOTED = 0.005


class Readable(NamedTuple):
    """The images that could be decoded."""

    positions: Array  # in the order that was searched
    notes: tuple[str, ...]  # names the images that were skipped, if any


class InputPipeline:
    """Brings one set of images to one model. It does not hold on to the model.

    Attributes:
        frame: The size and channels at which images are transformed; for raw inputs, their shape.
        preprocessing: The model's own, or that of a library's processor; otherwise None.
        user_preprocess: The user's function in its place; otherwise None.
        takes_pictures: Whether that function wants one PIL picture at a time.
        notes: What was chosen on the user's behalf.
        on_cpu: The user's functions that have failed on the GPU, and so stay on the CPU, in words.
    """

    def __init__(self, data: ImageSet, model: PreparedModel, options: ExtractionOptions) -> None:
        self.data, self.device, self._skip_broken = data, model.device, options.skip_broken
        self._seen, self.on_cpu = model.seen, list[str]()
        given, size, known = options.preprocess, options.size, None
        if not data.raw:
            known = model.preprocessing if given is None else preprocessing_of_processor(given)
        self.preprocessing, self.user_preprocess = known, None if known else given
        self.takes_pictures = False
        self.frame: Frame | RawFrame
        if data.raw:
            if size:
                raise ValueError('layout="raw" leaves inputs as they are. Leave out size=.')
            self.frame = RawFrame(np.shape(data.images)[1:])  # type: ignore[arg-type]
        elif known is None:
            self.frame = data.natural_frame(size, _input_channels(model) if given is None else None)
        elif size:
            self.frame = replace(
                known.frame, height=size[0], width=size[1], crop=None, resized=None
            )
        else:
            self.frame = known.frame
        self.notes = (*model.notes, *data.notes, *self._describe(model))
        if known and given is None and not size and model.size_is_assumed:
            self.notes += _notes_on_enlarging(data.largest_size, known.frame)

    @property
    def needs_decoding(self) -> bool:
        """Whether the images are not yet an array of the frame's shape."""
        return self.data.needs_decoding(self.frame)

    @property
    def decoded_bytes(self) -> int:
        """How much memory one decoded image takes; 0 if the images need no decoding."""
        if not self.needs_decoding:
            return 0
        is_bytes = self.frame.shape[0] in (1, 3) and not self.data.is_deep
        return int(np.prod(self.frame.shape)) * (1 if is_bytes else 4)

    @property
    def is_plain(self) -> bool:
        """Whether the model gets images from 0 to 1."""
        known = self.preprocessing
        normalizes = known is not None and (known.mean, known.std) != ((0.0,), (1.0,))
        return not (normalizes or self.data.raw or self.user_preprocess is not None)

    @property
    def origin_of_range(self) -> str:
        """What sets the range of the model's inputs, in words."""
        if self.is_plain:
            return "from 0 to 1"
        if self.preprocessing:
            return f"normalized by {self.preprocessing.source.partition(' (')[0]}"
        return "as given" if self.user_preprocess is None else "as preprocess returns it"

    def pixels(self, indices: Array) -> Tensor:
        """The images at `indices`, in their frame, on the CPU."""
        images = self.data.read(indices, self.frame)
        return (
            torch.from_numpy(np.ascontiguousarray(images)) if self.data.raw else as_pixels(images)
        )

    def digests(self, indices: Array) -> list[bytes]:
        """A hash of each of the images at `indices`, which is equal for copies."""
        return [each.digest for each in self.data.readings(indices, self.frame)]

    def fingerprints(self, indices: Array) -> Array:
        """Two hashes (n, 2) of each image: of what is stored, and of its pixels in the frame.

        The first is the same at any size, and the second from a file, bytes or floats alike.
        """
        stored = [bytes.fromhex(digest(self.data.content_key(each))) for each in indices.tolist()]
        shown = stored if self.data.raw else self.digests(indices)
        if not (self.data.raw or self.needs_decoding):
            for row, image in enumerate(self.pixels(indices).numpy()):
                levels = 255 * image if image.dtype.kind == "f" else None
                if levels is not None and np.allclose(levels, levels.round(), atol=1e-3):
                    shown[row] = pixel_digest(levels.round().astype(np.uint8))
        joined = b"".join(a[:8] + b[:8] for a, b in zip(stored, shown, strict=True))
        return np.frombuffer(joined, "<i8").reshape(-1, 2)

    def among(self, indices: Array, fingerprints: Array) -> Array:
        """Whether each of the images at `indices` has one of those `fingerprints`."""
        if len(fingerprints) == 0 or len(indices) == 0:
            return np.zeros(len(indices), bool)
        return np.isin(self.fingerprints(indices), fingerprints).sum(1) > 0

    def notes_on(self, indices: Array) -> tuple[str, ...]:
        """What the user should know about how the images at `indices` were read."""
        readings = self.data.readings(indices, self.frame)
        notes = tuple(notes_on(readings, self.data.value_range is not None))
        if self.takes_pictures and self.data.is_deep:
            notes += ("preprocess takes PIL pictures of 8 bits. One of tensors keeps more.",)
        if seen := int(self.among(indices, self._seen).sum()):
            warning = (
                f"The model was repaired on {seen:,} of these {len(indices):,} images, which "
                "flatters it. Test it on others."
            )
            notes += (Note(warning, "seen"),)
        return notes

    def padding_notes(self, sweep: Sweep) -> tuple[str, ...]:
        """A note on how much of what the model sees is padding, if `sweep` makes any."""
        warps, frame = [warp_at(sweep, value) for value in sweep.values.tolist()], self.frame
        if warps[0] is None or isinstance(frame, RawFrame):
            return ()
        size = frame.height, frame.width
        shares = [padded_share(warp, size, frame.window()) for warp in warps if warp]
        if (most := max(shares)) < _LEAST_PADDING_NOTED:
            return ()
        kind = "padding" if warps[0].sampling.border == "fill" else "mirrored padding"
        place = axis_of(sweep).value_labels[shares.index(most)]
        return (
            f"At {place}, {100 * most:.0f} % of the pixels are {kind}, which the model may react "
            'to. A sweep with border="crop" has none.',
        )

    def trial_inputs(self, indices: Array, sweep: Sweep) -> Tensor:
        """The untransformed inputs for a few images. This settles what `preprocess` takes."""
        pixels = self.pixels(indices)
        if self.user_preprocess is None:
            return self.model_inputs(pixels, sweep, sweep.identity)
        images = self.transformed(pixels, sweep, sweep.identity)
        try:
            first = self._preprocessed(images.clone())
        except (TypeError, AttributeError) as error:
            self.takes_pictures = True
            try:
                first = self._preprocessed(images.clone())
            except Exception:
                raise TypeError(
                    f"preprocess failed on a batch of shape {tuple(images.shape)}: {error}\n"
                    "It must take such a tensor or one PIL picture, and return a tensor."
                ) from error
        second = self._preprocessed(images)
        if first.shape != second.shape or not first.isclose(second, equal_nan=True).all():
            raise ValueError(
                "preprocess is random, and that would be blamed on the transform. Pass the one for "
                "evaluation, without augmentation."
            )
        return first

    def transformed(self, pixels: Tensor, sweep: Sweep, value: float | None) -> Tensor:
        """The images at one `value` of `sweep`, cut to the part that the model sees."""
        apply = partial(_apply_to_raw if self.data.raw else apply_transform, pixels, sweep, value)
        if value is None or is_built_in(sweep):
            images = or_on_cpu(apply, self.device).to(self.device)
        else:
            images = self._where_it_runs(f"the transform {sweep.name!r}", apply)
        if self.data.raw or self.frame.crop is None:
            return _in_row_order(images)
        if images.shape[1:] != self.frame.shape:
            raise ValueError(
                f"The transform {sweep.name!r} changes the images' shape, but this model's "
                f"preprocessing needs {self.frame.shape}. Have it resize them back."
            )
        return _in_row_order(images[(..., *self.frame.window())])

    def model_inputs(self, pixels: Tensor, sweep: Sweep, value: float | None) -> Tensor:
        """What the model gets for the images at one `value` of `sweep`."""
        images = self.transformed(pixels, sweep, value)
        if self.user_preprocess is None:
            return self.preprocessing.normalize(images) if self.preprocessing else images
        return self._preprocessed(images)

    def pictures(self, indices: Array, sweep: Sweep, value: float | None, side: int) -> Array:
        """What the model sees, for the eye: uint8 (n, 1 or 3, h, w), at most `side` pixels long."""
        pixels, images = self.pixels(indices), None
        if self.data.raw:
            return sketches(self.transformed(pixels, sweep, value), pixels, side)
        if self.user_preprocess is not None:
            images = self.model_inputs(pixels, sweep, value).float()
        if images is None or images.ndim != 4 or images.shape[1] not in (1, 3):
            images = _for_the_eye(
                self.transformed(pixels, sweep, value), pixels, self.data.is_faint
            )
        else:  # The user's normalization is unknown, so each image is spread over black to white.
            low = images.amin((1, 2, 3), keepdim=True).clamp(max=0)
            images = (images - low) / (images.amax((1, 2, 3), keepdim=True).clamp(min=1) - low)
        if (longest := max(images.shape[2:])) > side:
            size = [max(1, length * side // longest) for length in images.shape[2:]]
            images = nn.functional.interpolate(images, size, mode="bilinear", antialias=True)
        return as_bytes(images)

    def changes_pixels(self, indices: Array, sweep: Sweep, value: float) -> bool:
        """Whether any image differs at `value` from its reference. Usually the first does."""
        for batch in np.split(indices, range(1, len(indices), 16)):
            pixels = self.pixels(batch)
            before, after = (self.transformed(pixels, sweep, at) for at in (sweep.identity, value))
            if before.shape != after.shape:
                return True
            rounding = 0 if self.data.raw else 1e-6
            if not before.double().isclose(after.double(), 0, rounding, equal_nan=True).all():
                return True
        return False

    def readable(
        self, order: Array, count: int, on_image: Callable[[int], None] = lambda _: None
    ) -> Readable:
        """Decode the images of `order` until `count` are readable.

        `on_image` gets the number found so far, and may raise to cancel.
        """
        if not self.needs_decoding:
            return Readable(np.arange(min(count, len(order))), ())
        positions: list[int] = []
        broken: list[str] = []
        for position in range(len(order)):
            enough_errors = len(broken) > _BROKEN_IMAGES_NAMED and not self._skip_broken
            if len(positions) == count or enough_errors:
                break
            try:
                self.data.read(order[position : position + 1], self.frame)
            except BrokenImageError as error:
                broken.append(str(error))
            else:
                positions.append(position)
                on_image(len(positions))
        if not broken:
            return Readable(np.array(positions), ())
        listed = "; ".join(broken[:_BROKEN_IMAGES_NAMED])
        if len(broken) > _BROKEN_IMAGES_NAMED:
            listed += "; and more"
        if not self._skip_broken:
            raise BrokenImageError(
                f"Some images cannot be read: {listed}. Replace them, or pass skip_broken=True to "
                "leave them out."
            )
        if not positions:
            raise BrokenImageError(f"Some images cannot be read: {listed}.")
        return Readable(np.array(positions), (f"Skipped as unreadable ({len(broken)}): {listed}.",))

    def _where_it_runs(self, part: str, run: Callable[[torch.device], Tensor]) -> Tensor:
        """What a `part` of the user's gives on our device, or on the CPU once that has failed."""
        cpu = torch.device("cpu")
        if self.device == cpu or part in self.on_cpu:
            return run(cpu).to(self.device)
        try:
            return run(self.device)
        except torch.cuda.OutOfMemoryError:
            raise  # The reader takes smaller batches.
        except Exception as error:
            result = run(cpu)  # If it fails here too, the GPU is not the cause.
            refuse_if_demanded(self.device, part, error)
            self.on_cpu.append(part)
            return result.to(self.device)

    def _preprocessed(self, images: Tensor) -> Tensor:
        # On a GPU each try gets a copy, since one that fails may have changed its images.
        is_tried = self.device.type == "cuda"
        return self._where_it_runs(
            "preprocess", lambda device: self._call_preprocess(images.to(device, copy=is_tried))
        )

    def _call_preprocess(self, images: Tensor) -> Tensor:
        function = self.user_preprocess
        assert function is not None
        with lock_for(function), torch.no_grad():
            if self.takes_pictures:
                pictures = map(from_array, as_bytes(images))
                return torch.stack([function(each) for each in pictures]).to(images.device)
            inputs: object = function(images)
        if not isinstance(inputs, Tensor):
            raise TypeError(f"preprocess returned {type(inputs).__name__}. Return a tensor.")
        return inputs

    def _describe(self, model: PreparedModel) -> Iterator[str]:
        if isinstance(self.frame, RawFrame):
            return
        channels, height, width = self.frame.shape
        kind = {1: "gray pixels", 3: "color pixels"}.get(channels, f"pixels of {channels} bands")
        size = f"{height} × {width} {kind}"
        if self.preprocessing and (self.needs_decoding or self.frame.crop):
            crop = " and cropped to {} × {}".format(*self.frame.crop) if self.frame.crop else ""
            yield f"Images follow {self.preprocessing.source}: transformed at {size}{crop}."
        elif self.needs_decoding and not self.data.all_have_size(height, width):
            yield f"Images are resized and cropped to {size}; size= changes that."
        if self.preprocessing or self.user_preprocess is not None:
            return
        if isinstance(model.call, Estimator):
            yield "The estimator gets each image as one row, channels first, from 0 to 1."
            return
        modules = modules_used_by(model.call) if model.module is None else [model.module]
        parts = (part for module in modules for part in submodules(module).values())
        if package := next(filter(None, map(library_of, parts)), None):
            yield (
                f"The model contains one from {package}, but gets images from 0 to 1. Unless it "
                "normalizes them itself, pass preprocess=."
            )


def _notes_on_enlarging(size: tuple[int, int], frame: Frame) -> tuple[str, ...]:
    """A note if a library's `frame` is at least twice the images' `size`."""
    if not 0 < 2 * min(size) <= min(frame.height, frame.width):
        return ()
    warning = (
        f"Images of {size[0]} × {size[1]} pixels are enlarged to {frame.height} × {frame.width}, "
        "as the model's library expects. If you trained it at another size, pass that as size=. "
        "Otherwise its scores may be far too low."
    )
    return (Note(warning, "enlarged"),)


def as_pixels(images: Array) -> Tensor:
    """Stored images, which must be our own copy, as uint8 or as float32 from 0 to 1."""
    if images.dtype == np.uint8:
        return torch.from_numpy(np.ascontiguousarray(images))
    pixels = torch.from_numpy(np.ascontiguousarray(images, np.float32))
    return pixels.div_(np.iinfo(images.dtype).max) if images.dtype.kind == "u" else pixels


def _in_row_order(batch: Tensor) -> Tensor:
    """`batch` with the usual strides. A convolution passes others on, and a model's `view` fails.

    `contiguous` alone would keep channels-last strides on a single channel.
    """
    return batch.contiguous().view(-1).view(batch.shape)


def _for_the_eye(images: Tensor, untransformed: Tensor, stretch: bool) -> Tensor:
    """`images` of any number of bands in gray or color.

    Two bands are magenta and green, and of four the first three show. More are averaged in thirds.
    With `stretch`, the range of each `untransformed` image is spread over black to white.
    """
    if stretch:
        low, high = (
            end.to(images).view(-1, 1, 1, 1) for end in untransformed.flatten(1).aminmax(dim=1)
        )
        images = (images - low) / (high - low).clamp(min=1e-12)
    if images.shape[1] > 4:
        return torch.stack([third.mean(1) for third in images.tensor_split(3, 1)], 1)
    return images[:, [0, 1, 0]] if images.shape[1] == 2 else images[:, :3]


def apply_transform(
    pixels: Tensor, sweep: Sweep, value: float | None, device: torch.device
) -> Tensor:
    """Float32 images at `value`, or untransformed for None. `pixels` is never shared or changed."""
    batch = pixels.to(device, torch.float32, copy=True, memory_format=torch.contiguous_format)
    if pixels.dtype == torch.uint8:
        batch /= 255
    if value is None:
        return batch
    result = _call_transform(batch, sweep, value)
    if result.ndim != 4 or len(result) != len(batch):
        raise ValueError(
            f"The transform {sweep.name!r} turned shape {tuple(batch.shape)} into "
            f"{tuple(result.shape)}. It must return (n, channels, height, width), one image for "
            "each that it gets."
        )
    return result.to(device, torch.float32)


def _apply_to_raw(
    inputs: Tensor, sweep: Sweep, value: float | None, device: torch.device
) -> Tensor:
    """As `apply_transform`, for inputs of any shape and type."""
    if any(isinstance(each.fn, Operation) for each in factors_of(sweep)):
        raise ValueError(
            f'The built-in {sweep.name} needs images, and layout="raw" says that these are none. '
            "Pass a sweep of your own: Sweep(fn, values)."
        )
    batch = inputs.to(device, copy=True)
    result = batch if value is None else _call_transform(batch, sweep, value)
    if result.shape[:1] != batch.shape[:1]:
        raise ValueError(
            f"The transform {sweep.name!r} turned shape {tuple(inputs.shape)} into "
            f"{tuple(result.shape)}. It must return one input for each that it gets."
        )
    return result.to(device)


def _call_transform(batch: Tensor, sweep: Sweep, value: float) -> Tensor:
    # A built-in transform keeps no state, so thumbnails need not wait for the worker's batch.
    with nullcontext() if is_built_in(sweep) else lock_for(sweep.fn), torch.no_grad():
        result: object = sweep.fn(batch, value)
    if isinstance(result, np.ndarray):
        result = torch.from_numpy(result.copy())
    if not isinstance(result, Tensor):
        raise TypeError(
            f"The transform {sweep.name!r} returned {type(result).__name__}. "
            "It must return the images, as a tensor."
        )
    return result


def _input_channels(model: PreparedModel) -> int | None:
    """How many channels the model's first layer takes; None if it does not say."""
    for part in submodules(model.module).values():
        if next(part.parameters(recurse=False), None) is not None:
            return getattr(part, "in_channels", None) or None
    return None
