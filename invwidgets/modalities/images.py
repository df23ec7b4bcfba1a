"""Images: decoded into a frame, transformed there, cut to the model's window and normalized."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from invwidgets.data.dataset import BrokenImageError
from invwidgets.data.decoding import from_array
from invwidgets.data.frame import Frame
from invwidgets.data.images import ImageSet, pixel_digest
from invwidgets.data.masks import are_masks, open_mask
from invwidgets.data.readings import notes_on
from invwidgets.modalities.base import Batch, Modality, Readable, call_transform, in_words
from invwidgets.models.adapters.base import Adapter
from invwidgets.models.libraries import preprocessing_of_processor
from invwidgets.models.preprocessing import Preprocessing
from invwidgets.options import StudyOptions
from invwidgets.runtime.limits import check_fits
from invwidgets.runtime.locks import lock_for
from invwidgets.transforms.builtin import Operation
from invwidgets.transforms.geometric import padded_share
from invwidgets.transforms.photometric import as_bytes
from invwidgets.transforms.sweep import Sweep, axis_of, is_built_in, warp_at
from invwidgets.validation import Array

GRAY = "The images are gray."

_BROKEN_IMAGES_NAMED = 5
_AHEAD_STEP, _LEAST_AHEAD = 4, 32
_LEAST_PADDING_NOTED = 0.005
_LEAST_GAIN = 0.025  # Dividing by 255, and then by a usual deviation, gives less.
_MOST_LIGHT = 16  # A transform may leave pixels unclipped, but not that far above white.
# The smallest chunk has two images. So many float32 copies of each are alive while it is worked on.
_COPIES = 10


class ImageModality(Modality):
    """A batch is a tensor (n, channels, height, width).

    Attributes:
        frame: The size and channels at which images are transformed.
    """

    data: ImageSet
    dtype, _rounding = torch.float32, 1e-6

    def __init__(
        self, data: ImageSet, model: Adapter, options: StudyOptions, whole: bool = False
    ) -> None:
        super().__init__(data, model, options, whole)
        given = options.preprocess
        known, self.frame = self._recipe_and_frame(model, options, whole)
        if known:
            self.user_preprocess = known.call
        self.preprocessing = None if self.user_preprocess else known
        self.masks_start_at, self._source = (
            (known.masks_start_at, known.source) if known else (0, "")
        )
        # Whether the function wants one PIL picture at a time.
        self._takes_pictures = bool(known and known.call)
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

    @property
    def key(self) -> object:
        known = self.preprocessing
        return self.frame, known and (known.mean, known.std, known.is_bgr)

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
        return in_words(inputs, f"as {self._source or 'preprocess'} returns it")

    def steps_in_words(self) -> list[str]:
        bands = {1: "gray", 3: "RGB"}.get(self.shape[0], f"{self.shape[0]} bands")
        cut = "" if self.frame.stretch else " and cropped"
        steps = ["images in {}, resized{} to {} × {}".format(bands, cut, *self.shape[1:])]
        if self.frame.crop:
            steps.append("cut to the middle {} × {}".format(*self.frame.crop))
        scale = "with {} at 0 and {} at 1".format(*self.data.value_range or ("black", "white"))
        steps.append("as one PIL picture each" if self._takes_pictures else scale)
        if (known := self.preprocessing) and self._normalizes:
            steps += ["with blue first"] * known.is_bgr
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
            return super().notes_on_sweep(sweep)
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
        """A `preprocess` that fails, or that leaves next to nothing of the images, is refused."""
        if self.user_preprocess is not None:
            images = self.transformed(self.stacked(indices), sweep, sweep.identity)
            try:
                inputs = self._preprocessed(images.clone())
            except (TypeError, AttributeError) as error:
                raise TypeError(
                    f"preprocess failed on a batch of shape {tuple(images.shape)}: {error}\n"
                    "It must take such a tensor or one PIL picture, and return a tensor."
                ) from error
            if inputs.shape[:2] == images.shape[:2] and inputs.ndim == 4:
                before, after = (x.double().std((0, 2, 3)).mean() for x in (images, inputs))
                if 0 < after < _LEAST_GAIN * before and not self._takes_pictures:
                    raise ValueError(
                        "preprocess leaves the images nearly black. It gets pixels from 0 to 1, so "
                        "it must not divide by 255. If it calls a transformers processor, pass "
                        "that itself as preprocess=, or call it with do_rescale=False."
                    )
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

    def _pictures(self, indices: Array, sweep: Sweep, value: float | None, side: int) -> Array:
        as_given = self.user_preprocess is not None
        return self._for_display(self.load(indices), sweep, value, side, as_given)

    def _for_display(
        self, pixels: Tensor, sweep: Sweep, value: float | None, side: int, as_given: bool
    ) -> Array:
        """Pictures of the transformed `pixels`; with `as_given`, of what `preprocess` makes."""
        images = None
        if as_given:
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
        masks = (
            self.data.targets if self.data.skip_broken and are_masks(self.data.targets) else None
        )
        sets = [each.data for each in self.with_conditions if each.data.needs_decoding(self.frame)]
        if not sets and masks is None:
            return super().readable(order, count)
        positions: list[int] = []
        broken: list[str] = []
        for position in range(len(order)):
            enough_errors = len(broken) > _BROKEN_IMAGES_NAMED and not self.data.skip_broken
            if len(positions) == count or enough_errors:
                break
            try:
                for each in sets:
                    if self.reads_ahead and position % _AHEAD_STEP == 0:
                        each.read_ahead(
                            order[position:][: self._ahead(count - position)], self.frame
                        )
                    each.read(order[position : position + 1], self.frame)
                if masks is not None:
                    open_mask(masks[order[position]], self.data.name(order[position]))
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
        return known is not None and (known.mean, known.std, known.is_bgr) != (
            (0.0,),
            (1.0,),
            False,
        )

    def _recipe_and_frame(
        self, model: Adapter, options: StudyOptions, whole: bool
    ) -> tuple[Preprocessing | None, Frame]:
        return _recipe_and_frame(self.data, model, options, whole)

    def _ahead(self, wanted: int) -> int:
        """How many images are decoded ahead, if so many are `wanted` now: about two chunks."""
        chunk = self.chunk_size(int(np.prod(self.shape)))
        return _AHEAD_STEP + min(2 * chunk, max(_AHEAD_STEP, 2 * wanted) + _LEAST_AHEAD)

    def _read(self, indices: Array) -> Batch:
        if self.reads_ahead:
            self.data.read_ahead(indices, self.frame)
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
        if (
            self._source
            and not self._source.startswith("preprocess=")
            and (self.decoded_bytes or self.frame.crop)
        ):
            crop = " and cropped to {} × {}".format(*self.frame.crop) if self.frame.crop else ""
            yield f"Images follow {self._source}: transformed at {size}{crop}."
        elif self.decoded_bytes and not self.data.all_have_size(height, width):
            cut = "" if self.frame.stretch else " and cropped"
            yield f"Images are resized{cut} to {size}; size= changes that."


def _recipe_and_frame(
    data: ImageSet, model: Adapter, options: StudyOptions, whole: bool
) -> tuple[Preprocessing | None, Frame]:
    """The preprocessing that is known, and the frame that it or else the images call for."""
    given, size = options.preprocess, options.size
    natural = data.natural_frame(
        size or model.size, None if callable(given) else model.channels, whole
    )
    if callable(given):
        known = preprocessing_of_processor(given)
        if known is None:
            return _of_function(given, data, natural, whole, bool(size or model.size))
    elif given is None:
        known = model.preprocessing
    else:  # A name replaces only the normalization.
        own = None
        with suppress(ValueError):  # Its own may be unknown, and that is why the name is given.
            own = model.preprocessing
        known = Preprocessing.named(given, own.frame if own else natural)
        known = replace(known, keeps_aspect=bool(own and own.keeps_aspect))
    if known is None:
        return None, natural
    frame = known.frame
    if size:
        frame = replace(frame, height=size[0], width=size[1], crop=None, resized=None)
        return known, replace(frame, stretch=frame.stretch or whole)
    if known.keeps_aspect:
        # The images' own shape, unless that would distort those of a classifier.
        is_one_shape = data.all_have_size(*data.largest_size)
        return known, frame.of_shape(data.aspect) if whole or is_one_shape or known.call else frame
    if whole and not frame.stretch:
        height, width = frame.crop or frame.shape[1:]
        frame = replace(frame, height=height, width=width, stretch=True, crop=None, resized=None)
    return known, frame


def _of_function(
    function: Callable[[Any], Any], data: ImageSet, natural: Frame, whole: bool, has_size: bool
) -> tuple[Preprocessing | None, Frame]:
    """For a user's function of a batch, or of one PIL picture.

    Photos that do not fit the `natural` frame get the one that the function takes of them.
    """
    channels = natural.channels

    def of_picture(picture: Any) -> Tensor:
        return function(
            torch.from_numpy(np.atleast_3d(picture).transpose(2, 0, 1) / 255).float()[None]
        )[0]

    measured, call = None, function if takes_pictures(function, natural) else None
    with lock_for(function), torch.no_grad():
        if channels in (1, 3) and not (has_size or data.all_have_size(*natural.shape[1:])):
            with suppress(Exception):  # It may need something of its pictures that ours lack.
                measured = Preprocessing.calling("preprocess", call or of_picture, channels)
    frame = natural
    if measured:
        frame = measured.frame.of_shape(data.aspect) if measured.keeps_aspect else measured.frame
        if whole and not frame.stretch:
            raise ValueError(
                "preprocess cuts off the photos' sides, and masks cover those too. Leave out its "
                "crop."
            )
    return Preprocessing("preprocess", frame, call=call) if call else None, frame


def takes_pictures(function: Callable[[Any], Any], frame: Frame) -> bool:
    """Whether a user's `preprocess` wants one PIL picture, as it refuses a tensor by its type."""
    with lock_for(function), torch.no_grad():
        try:
            with suppress(ValueError, RuntimeError, IndexError):  # The trial reports those.
                function(torch.zeros(2, *frame.shape))
        except (TypeError, AttributeError):
            return True
    return False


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
    if result.dtype == torch.uint8:
        return result.to(device, torch.float32) / 255
    if not is_built_in(sweep) and result.numel() and result.max() > _MOST_LIGHT:
        raise ValueError(
            f"The transform {sweep.name!r} returned values up to {result.max():.3g}, and images "
            "lie from 0 to 1. If it works from 0 to 255, divide its result by 255, or else clip it."
        )
    return result.to(device, torch.float32)
