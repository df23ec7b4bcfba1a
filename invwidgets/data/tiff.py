"""Reads the TIFF files that instruments write: deep, signed, float, of many bands or pages."""

import io
import math
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from invwidgets.data.bands import MAX_PIXELS, Bands, Change, check_pixels, upright

_AS_STORED = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
_NOT_IN_PILLOW = (
    *("JPEG2000", "JPEG_2000_LOSSY", "APERIO_JP2000_YCBC", "APERIO_JP2000_RGB", "JPEGXL", "LERC"),
    *("PNG", "JPEGXR", "WEBP", "ZSTD"),
)
_MAX_VALUES = 3 * MAX_PIXELS


def read_tiff(content: bytes) -> Bands | None:
    """The bands of a TIFF file; None if it is an ordinary picture, to be read as a viewer would.

    Its bands are the samples of a pixel, or else its channels or pages. Of a stack with further
    axes, such as depth or time, the first plane is taken.
    """
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        first, *others = (each for each in file.series if not each.keyframe.is_reduced)
        page = first.keyframe
        # A writer that saves one page after another makes a series of each.
        alike = [each for each in others if each.shape == first.shape and each.ndim == 2]
        is_gray_page = first.ndim == 2 and not alike
        is_color = page.photometric == PHOTOMETRIC.RGB and (
            page.samplesperpixel == 3 or page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,)
        )
        is_shallow = page.bitspersample <= 8 and first.dtype.kind in "bu"
        is_ordinary = is_shallow and (is_gray_page or is_color)
        is_ordinary = is_ordinary and COMPRESSION(page.compression).name not in _NOT_IN_PILLOW
        if page.photometric not in _AS_STORED or is_ordinary:
            return None
        check_pixels(page.imagewidth, page.imagelength)
        if (count := math.prod(first.shape) * (1 + len(alike))) > _MAX_VALUES:
            raise ValueError(
                f"it has {count / 1e6:.0f} million values, and the limit is {_MAX_VALUES // 10**6}"
            )
        values, axes = first.asarray(maxworkers=1), first.axes
        if alike:
            values, axes = np.stack([values, *(each.asarray() for each in alike)]), f"I{axes}"
        values, changes = _band_axis_first(values, axes)
        if len(others) > len(alike):
            changes.add(Change.FIRST_PLANE_ONLY)
        is_packed = values.dtype.kind == "u" and page.bitspersample < 8 * values.dtype.itemsize
        return Bands(
            upright(values, page.tags.valueof("Orientation", 1)),
            white=2**page.bitspersample - 1 if is_packed else None,
            inverted=page.photometric == PHOTOMETRIC.MINISWHITE,
            marks_alpha=any(each != EXTRASAMPLE.UNSPECIFIED for each in page.extrasamples),
            changes=frozenset(changes),
        )


def stored_values(content: bytes) -> Any:
    """The values of a TIFF file as they were written, whatever a viewer would make of them."""
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        series = file.series[0]
        if (count := math.prod(series.shape)) > _MAX_VALUES:
            raise ValueError(f"it has {count / 1e6:.0f} million values")
        values, turn = series.asarray(maxworkers=1), series.keyframe.tags.valueof("Orientation", 1)
        return upright(values[None], turn)[0] if values.ndim == 2 else values


def _band_axis_first(values: Any, axes: str) -> tuple[Any, set[Change]]:
    """`values`, whose `axes` have tifffile's letters, as (bands, height, width)."""
    if values.dtype.kind not in "biuf":
        raise ValueError(f"it holds {values.dtype} values, and not real numbers")
    if "Y" not in axes and len(axes) == 3:
        axes = "QYX"
    if axes == "QYX":
        # Unless told otherwise, tifffile saves (height, width, bands) with a page for each row.
        pages, rows, columns = values.shape
        if columns != rows and (pages == rows or columns < min(pages, rows)):
            axes = "YXS"
    rest = [at for at, letter in enumerate(axes) if letter not in "YX" and values.shape[at] > 1]
    named = [at for letter in "SC" for at in rest if axes[at] == letter]
    band = (named or (rest if len(rest) == 1 else []))[:1]
    changes = {Change.FIRST_PLANE_ONLY} if len(rest) > len(band) else set()
    if band and not named:
        changes.add(Change.PAGES_AS_BANDS)
    kept = [*band, axes.index("Y"), axes.index("X")]
    values = np.moveaxis(values, kept, range(-len(kept), 0))
    values = values[(0,) * (values.ndim - len(kept))]
    return values if band else values[None], changes
