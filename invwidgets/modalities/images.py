"""Images: decoded into a frame, transformed there, cut to the model's window and normalized."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from invwidgets.data.dataset import BrokenImageError
from invwidgets.data.decoding import from_array
from invwidgets.data.frame import Frame
from invwidgets.data.images import ImageSet, pixel_digest
from invwidgets.data.readings import notes_on
from invwidgets.modalities.base import Batch, Modality, Readable, call_transform, in_words
from invwidgets.models.adapters.base import Adapter
from invwidgets.models.libraries import preprocessing_of_processor
from invwidgets.notes import Note
from invwidgets.options import StudyOptions
from invwidgets.runtime.limits import check_fits
from invwidgets.runtime.locks import lock_for
from invwidgets.transforms.builtin import Operation
from invwidgets.transforms.geometric import padded_share
from invwidgets.transforms.photometric import as_bytes
from invwidgets.transforms.sweep import Sweep, axis_of, warp_at
from invwidgets.validation import Array

GRAY = "The images are gray."

_BROKEN_IMAGES_NAMED = 5
_LEAST_PADDING_NOTED = 0.005
# The smallest chunk has two images. So many float32 copies of each are alive while it is worked on.
_COPIES = 10


class ImageModality(Modality):
    """A batch is a tensor (n, channels, height, width).

    Attributes:
        frame: The size and channels at which images are transformed.
    """

    data: ImageSet
    dtype, _rounding = torch.float32, 1e-6

    def __init__(self, data: ImageSet, model: Adapter, options: StudyOptions) -> None:
        super().__init__(data, model, options)
        given, size = options.preprocess, options.size
        known = model.preprocessing if given is None else preprocessing_of_processor(given)
        self.preprocessing, self.user_preprocess = known, None if known else given
        self._takes_pictures = False  # whether the user's function wants one PIL picture at a time
        if known is None:
            channels = model.channels if given is None else None
            self.frame = data.natural_frame(size or model.size, channels)
        elif size:
            self.frame = replace(
                known.frame, height=size[0], width=size[1], crop=None, resized=None
            )
        else:
            self.frame = known.frame
        self.shape, values = self.frame.shape, int(np.prod(self.frame.shape))
        check_fits(
            "Images of {} bands and {} × {} pixels".format(*self.shape),
            2 * _COPIES * 4 * values,
            "Lower size=.",
        )
        if data.needs_decoding(self.frame):
            is_bytes = self.shape[0] in (1, 3) and not data.is_deep
            self.decoded_bytes = values * (1 if is_bytes else 4)
        self.notes += tuple(self._notes_on_frame())
        if known is None and given is None:
            self.notes += model.notes_on_plain_images
        if known and given is None and not size and model.size_is_assumed:
            self.notes += _notes_on_enlarging(data.largest_size, known.frame)

    @property
    def key(self) -> object:
        return self.frame, self.preprocessing and (self.preprocessing.mean, self.preprocessing.std)

    @property
    def window_size(self) -> tuple[int, int]:
        """The (height, width) of the part of the frame that the model sees."""
        return self.frame.crop or (self.frame.height, self.frame.width)

    def digests(self, indices: Array) -> list[bytes]:
        return [each.digest for each in self.data.readings(indices, self.frame)]

    def describe(self, inputs: Batch) -> str:
        if self.preprocessing and self._normalizes:
            return in_words(inputs, f"normalized by {self.preprocessing.source.partition(' (')[0]}")
        if self.user_preprocess is None:
            return in_words(inputs, "from 0 to 1", with_range=False)
        return in_words(inputs, "as preprocess returns it")

    def steps_in_words(self) -> list[str]:
        bands = {1: "gray", 3: "RGB"}.get(self.shape[0], f"{self.shape[0]} bands")
        steps = ["images in {}, resized and cropped to {} × {}".format(bands, *self.shape[1:])]
        if self.frame.crop:
            steps.append("cut to the middle {} × {}".format(*self.frame.crop))
        scale = "with {} at 0 and {} at 1".format(*self.data.value_range or ("black", "white"))
        steps.append("as one PIL picture each" if self._takes_pictures else scale)
        if (known := self.preprocessing) and self._normalizes:
            mean, std = ([round(each, 6) for each in part] for part in (known.mean, known.std))
            steps.append(f"less {mean} and divided by {std}, as in {known.source}")
        return steps

    def notes_on(self, indices: Array) -> tuple[str, ...]:
        readings = self.data.readings(indices, self.frame)
        notes = (*super().notes_on(indices), *notes_on(readings, self.data.value_range is not None))
        if self._takes_pictures and self.data.is_deep:
            notes += ("preprocess takes PIL pictures of 8 bits. One of tensors keeps more.",)
        return notes

    def notes_on_sweep(self, sweep: Sweep) -> tuple[str, ...]:
        """A note on how much of what the model sees is padding, if `sweep` makes any."""
        warps, frame = [warp_at(sweep, value) for value in sweep.values.tolist()], self.frame
        if warps[0] is None:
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

    def why_inapplicable(self, sweep: Sweep) -> str:
        bands = self.shape[0]
        if not isinstance(sweep.fn, Operation) or bands in (sweep.fn.kind.channels or [bands]):
            return ""
        return GRAY if bands == 1 else f"The images have {bands} bands, and no red, green and blue."

    def trial_inputs(self, indices: Array, sweep: Sweep) -> Batch:
        """This also settles whether `preprocess` takes a batch or a picture."""
        if self.user_preprocess is not None:
            images = self.transformed(self.load(indices), sweep, sweep.identity)
            try:
                self._preprocessed(images.clone())
            except (TypeError, AttributeError) as error:
                self._takes_pictures = True
                try:
                    self._preprocessed(images.clone())
                except Exception:
                    raise TypeError(
                        f"preprocess failed on a batch of shape {tuple(images.shape)}: {error}\n"
                        "It must take such a tensor or one PIL picture, and return a tensor."
                    ) from error
        return super().trial_inputs(indices, sweep)

    def transformed(self, batch: Batch, sweep: Sweep, value: float | None) -> Batch:
        """They are cut to the part that the model sees."""
        images = super().transformed(batch, sweep, value)
        if self.frame.crop is None:
            return _in_row_order(images)
        if images.shape[1:] != self.shape:
            raise ValueError(
                f"The transform {sweep.name!r} changes the images' shape, but this model's "
                f"preprocessing needs {self.shape}. Have it resize them back."
            )
        return _in_row_order(images[(..., *self.frame.window())])

    def pictures(self, indices: Array, sweep: Sweep, value: float | None, side: int) -> Array:
        pixels, images = self.load(indices), None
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

    def readable(
        self, order: Array, count: int, on_item: Callable[[int], None] = lambda _: None
    ) -> Readable:
        if not self.decoded_bytes:
            return super().readable(order, count)
        positions: list[int] = []
        broken: list[str] = []
        for position in range(len(order)):
            enough_errors = len(broken) > _BROKEN_IMAGES_NAMED and not self.data.skip_broken
            if len(positions) == count or enough_errors:
                break
            try:
                self.data.read(order[position : position + 1], self.frame)
            except BrokenImageError as error:
                broken.append(str(error))
            else:
                positions.append(position)
                on_item(len(positions))
        if not broken:
            return Readable(np.array(positions), ())
        listed = "; ".join(broken[:_BROKEN_IMAGES_NAMED])
        if len(broken) > _BROKEN_IMAGES_NAMED:
            listed += "; and more"
        if not positions:
            raise BrokenImageError(
                f"Some images cannot be read: {listed}. None that was tried can. If they are no "
                'images, such as sentences, pass layout="raw".'
            )
        if not self.data.skip_broken:
            raise BrokenImageError(
                f"Some images cannot be read: {listed}. Replace them, or pass skip_broken=True to "
                "leave them out."
            )
        return Readable(np.array(positions), (f"Skipped as unreadable ({len(broken)}): {listed}.",))

    @property
    def _normalizes(self) -> bool:
        known = self.preprocessing
        return known is not None and (known.mean, known.std) != ((0.0,), (1.0,))

    def _read(self, indices: Array) -> Batch:
        return as_pixels(self.data.read(indices, self.frame))

    def _apply(self, batch: Batch, sweep: Sweep, value: float | None, device: Any) -> Batch:
        return apply_transform(batch, sweep, value, device)

    def _loaded_digests(self, indices: Array) -> list[bytes]:
        """Those of the pixels in the frame, which are the same from a file, bytes or floats."""
        found = self.digests(indices)
        for row, image in enumerate(() if self.decoded_bytes else self.load(indices).numpy()):
            levels = 255 * image if image.dtype.kind == "f" else None
            if levels is not None and np.allclose(levels, levels.round(), atol=1e-3):
                found[row] = pixel_digest(levels.round().astype(np.uint8))
        return found

    def _call_preprocess(self, items: Batch) -> Batch:
        function = self.user_preprocess
        if function is None or not self._takes_pictures:
            return super()._call_preprocess(items)
        with lock_for(function), torch.no_grad():
            pictures = map(from_array, as_bytes(items))
            return torch.stack([function(each) for each in pictures]).to(items.device)

    def _notes_on_frame(self) -> Iterator[str]:
        channels, height, width = self.shape
        kind = {1: "gray pixels", 3: "color pixels"}.get(channels, f"pixels of {channels} bands")
        size = f"{height} × {width} {kind}"
        if self.preprocessing and (self.decoded_bytes or self.frame.crop):
            crop = " and cropped to {} × {}".format(*self.frame.crop) if self.frame.crop else ""
            yield f"Images follow {self.preprocessing.source}: transformed at {size}{crop}."
        elif self.decoded_bytes and not self.data.all_have_size(height, width):
            yield f"Images are resized and cropped to {size}; size= changes that."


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
    result = call_transform(batch, sweep, value)
    if not isinstance(result, Tensor):
        raise TypeError(
            f"The transform {sweep.name!r} returned {type(result).__name__}. "
            "It must return the images, as a tensor."
        )
    if result.ndim != 4 or len(result) != len(batch):
        raise ValueError(
            f"The transform {sweep.name!r} turned shape {tuple(batch.shape)} into "
            f"{tuple(result.shape)}. It must return (n, channels, height, width), one image for "
            "each that it gets."
        )
    return result.to(device, torch.float32)
