"""Reads an image file as a photo viewer shows it."""

import io
import math
from typing import IO

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from invwidgets.validation import Array

MAX_PIXELS = 170_000_000
HEIC = (".heic", ".heif")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".gif", ".bmp"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm", *HEIC),
)

# Formats that Pillow reads by itself; for some others it would start a program.
_FORMATS = {"JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM"}
# A JPEG is decoded at a fraction of its size while this many pixels remain for each needed one.
_OVERSAMPLING = 3
_GRAY_MODES = ("1", "L", "LA", "I", "F")


def open_picture(file: IO[bytes]) -> Image.Image:
    """Open an image file and read its header. Pixels are decoded when they are first used."""
    start = file.read(12)
    file.seek(0)
    if not start:
        raise ValueError("the file is empty")
    if start[4:] in (b"ftypheic", b"ftypheix", b"ftypmif1"):
        try:
            import pillow_heif
        except ImportError:
            raise ValueError("it is a HEIC photo; pip install pillow-heif to read those") from None
        heif = pillow_heif.open_heif(file)
        _check_pixels(*heif.size)
        return heif.to_pillow()
    Image.init()
    try:
        picture = Image.open(file, formats=[name for name in Image.ID if name in _FORMATS])
    except UnidentifiedImageError:
        raise ValueError("it is not an image") from None
    except Image.DecompressionBombError:
        raise ValueError(f"it has more than {MAX_PIXELS // 10**6} megapixels, the limit") from None
    _check_pixels(*picture.size)
    return picture


def reduce_decoding(picture: Image.Image, side: int) -> None:
    """Let a JPEG that is still undecoded skip detail that a frame of `side` pixels cannot show."""
    share = _OVERSAMPLING * side / min(picture.size)
    if share < 1:
        picture.draft(None, (math.ceil(picture.width * share), math.ceil(picture.height * share)))


def is_gray(picture: Image.Image) -> bool:
    """Whether the mode of `picture` has no color."""
    return picture.mode.partition(";")[0] in _GRAY_MODES


def as_shown(picture: Image.Image) -> Image.Image:
    """An upright 8-bit copy of `picture` in "L" or sRGB, with transparency over white."""
    profile, target = picture.info.get("icc_profile"), "L" if is_gray(picture) else "RGB"
    picture = ImageOps.exif_transpose(picture)
    if picture.mode[0] in "IF":
        white = 1 if picture.mode == "F" else 65535
        return from_array(np.asarray(picture)[None] / white)
    if picture.has_transparency_data:
        backdrop = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(backdrop, picture.convert("RGBA")).convert(target)
    if profile and picture.mode in ("RGB", "CMYK"):
        picture = _in_srgb(picture, profile)
    return picture.convert(target)


def from_array(image: Array) -> Image.Image:
    """A picture of a (channels, height, width) array of unsigned integers, or floats in [0, 1]."""
    if len(image) > 4:
        raise ValueError(f"it has {len(image)} channels, and cannot be made gray or RGB")
    if image.dtype != np.uint8:
        white = np.iinfo(image.dtype).max if image.dtype.kind == "u" else 1
        image = (np.clip(image.astype(np.float32) / white, 0, 1) * 255).round().astype(np.uint8)
    return Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0))


def _check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(
            f"it has {width * height / 1e6:.0f} megapixels, and the limit is {MAX_PIXELS // 10**6}"
        )


def _in_srgb(picture: Image.Image, profile: bytes) -> Image.Image:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "sRGB" in ImageCms.getProfileDescription(source):
            return picture
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(picture, source, srgb, outputMode="RGB") or picture
    except (OSError, ImageCms.PyCMSError):  # Viewers ignore a profile that they cannot use.
        return picture
