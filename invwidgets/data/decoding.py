"""Opens an image: an ordinary picture as a viewer shows it, and any other as it is stored."""

import io
import math
from contextlib import suppress
from dataclasses import replace
from typing import IO

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base

from invwidgets.data.bands import MAX_PIXELS, Bands, Change, check_pixels, upright
from invwidgets.validation import Array

HEIC = (".heic", ".heif")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".gif", ".bmp"),
    *(".tif", ".tiff", ".ppm", ".pgm", ".pbm", *HEIC),
)

# Formats that Pillow reads by itself; for some others it would start a program.
_FORMATS = {"JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM"}
# A JPEG is decoded at a fraction of its size while this many pixels remain for each needed one.
_OVERSAMPLING = 3
_GRAY_MODES = ("1", "L", "LA", "La")
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_DEPTH_BYTE = 24


def open_image(
    content: bytes | Image.Image | Array, side: int | None = None
) -> Image.Image | Bands:
    """A picture of 8 bits, whose pixels may be still undecoded; or else the image's bands.

    With `side`, a JPEG skips the detail that a frame of so many pixels cannot show.
    """
    if isinstance(content, np.ndarray):
        return Bands(content)
    if isinstance(content, Image.Image):
        picture = content
    else:
        if content.startswith(TIFF_STARTS):
            from invwidgets.data.tiff import read_tiff

            if bands := read_tiff(content):
                return bands
        picture = open_picture(io.BytesIO(content))
        if bands := _deep_bands(picture, content):
            return bands
        if side:
            reduce_decoding(picture, side)
    if picture.mode[0] not in "IF":
        return picture
    values = np.asarray(picture)
    # Pillow widens some 16-bit files to 32 bits.
    is_widened = picture.mode == "I" and 0 <= values.min() <= values.max() < 2**16
    return _bands_of(picture, values.astype(np.uint16) if is_widened else values)


def is_ordinary(content: bytes) -> bool:
    """Whether Pillow reads all of a file's `content`: plain gray or color of 8 bits."""
    image = open_image(content)
    return isinstance(image, Image.Image) or is_picture(image)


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
        check_pixels(*heif.size)
        return heif.to_pillow()
    Image.init()
    if start[4:] in (b"ftypavif", b"ftypavis") and "AVIF" not in Image.OPEN:
        raise ValueError("it is an AVIF picture; upgrade Pillow to 11.3 or later to read those")
    try:
        picture = Image.open(file, formats=[name for name in Image.ID if name in _FORMATS])
    except UnidentifiedImageError:
        raise ValueError("it is not an image") from None
    except Image.DecompressionBombError:
        raise ValueError(f"it has more than {MAX_PIXELS // 10**6} megapixels, the limit") from None
    check_pixels(*picture.size)
    return picture


def reduce_decoding(picture: Image.Image, side: int) -> None:
    """Let a JPEG that is still undecoded skip detail that a frame of `side` pixels cannot show."""
    share = _OVERSAMPLING * side / min(picture.size)
    if share < 1:
        picture.draft(None, (math.ceil(picture.width * share), math.ceil(picture.height * share)))


def is_gray(picture: Image.Image) -> bool:
    """Whether the mode of `picture` has no color."""
    return picture.mode in _GRAY_MODES


def has_color(picture: Image.Image) -> bool:
    """Whether any pixel of an RGB `picture` is not gray."""
    return len({band.tobytes() for band in picture.split()}) > 1


def is_picture(image: Bands) -> bool:
    """Whether `image` is plain 8-bit gray or color."""
    is_plain = image.white is None and not image.inverted
    return is_plain and image.values.dtype == np.uint8 and len(image.values) in (1, 3)


def shown_size(image: Image.Image | Bands) -> tuple[int, int]:
    """The (height, width) of `image` when it is upright. A picture's header is enough."""
    if isinstance(image, Bands):
        return image.values.shape[1], image.values.shape[2]
    return image.size if orientation(image) > 4 else (image.height, image.width)


def as_shown(
    picture: Image.Image, keep_alpha: bool = False
) -> tuple[Image.Image, frozenset[Change]]:
    """An upright copy of an 8-bit `picture` in "L" or sRGB, and what else was done to it.

    Transparency is shown over white, or with `keep_alpha` stays a band.
    """
    profile, target = picture.info.get("icc_profile"), "L" if is_gray(picture) else "RGB"
    changes = _frames_left_out(picture) | ({Change.CUT_BY_PILLOW} if _is_cut(picture) else set())
    picture = ImageOps.exif_transpose(picture)
    if picture.has_transparency_data:
        if keep_alpha:
            return picture.convert(f"{target}A"), changes
        picture = picture.convert("RGBA")
        if np.asarray(picture.getchannel("A")).min() < 255:
            changes |= {Change.BLENDED}
        backdrop = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(backdrop, picture).convert(target)
    if profile and picture.mode in ("RGB", "CMYK"):
        picture = _in_srgb(picture, profile)
    return picture.convert(target), changes


def from_array(image: Array) -> Image.Image:
    """A picture of uint8 (channels, height, width)."""
    if len(image) > 4:
        raise ValueError(f"A PIL picture cannot have {len(image)} channels.")
    return Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0))


def _in_srgb(picture: Image.Image, profile: bytes) -> Image.Image:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "sRGB" in ImageCms.getProfileDescription(source):
            return picture
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(picture, source, srgb, outputMode="RGB") or picture
    except (OSError, ImageCms.PyCMSError):  # Viewers ignore a profile that they cannot use.
        return picture


def _deep_bands(picture: Image.Image, content: bytes) -> Bands | None:
    """The bands of a deep PNG or PPM file, which Pillow would cut to 8 bits or stretch to 16."""
    if picture.format == "PNG" and picture.mode[0] != "I" and content[_PNG_DEPTH_BYTE] == 16:
        import imagecodecs

        return _bands_of(picture, imagecodecs.png_decode(content))
    if picture.format == "PPM":
        decoder, _, start, settings = picture.tile[0]  # type: ignore[attr-defined]
        if decoder == "ppm" and (white := settings[-1]) > 255:
            shape = picture.height, picture.width, len(picture.getbands())
            values = np.frombuffer(content, ">u2", math.prod(shape), start).reshape(shape)
            return replace(_bands_of(picture, values.astype(np.uint16)), white=white)
    return None


def _is_cut(picture: Image.Image) -> bool:
    """Whether the file that the user opened as an 8-bit `picture` has more bits or bands."""
    name = getattr(picture, "filename", "")
    if name and picture.format == "TIFF":
        bits = picture.tag_v2.get(Base.BitsPerSample, (1,))  # type: ignore[attr-defined]
        bands = set(picture.getbands()) - {"X"}  # Pillow 10 keeps an unknown band as padding.
        return max(bits) > 8 or len(bits) > len(bands)
    if name and picture.format == "PNG":
        with suppress(OSError), open(name, "rb") as file:
            return file.read(_PNG_DEPTH_BYTE + 1)[_PNG_DEPTH_BYTE:] == b"\x10"
    return False


def _bands_of(picture: Image.Image, values: Array) -> Bands:
    """The `values` (height, width) or (height, width, bands) that were read for `picture`."""
    values = upright(np.atleast_3d(values).transpose(2, 0, 1), orientation(picture))
    return Bands(values, marks_alpha=len(values) in (2, 4), changes=_frames_left_out(picture))


def orientation(picture: Image.Image) -> int:
    """That of its Exif tag, from 1 to 8, where 1 is upright."""
    return picture.getexif().get(Base.Orientation, 1) if "exif" in picture.info else 1


def _frames_left_out(picture: Image.Image) -> frozenset[Change]:
    # The further frames of a camera's JPEG are previews and gain maps.
    has_more = picture.format != "MPO" and getattr(picture, "is_animated", False)
    return frozenset({Change.FIRST_PLANE_ONLY} if has_more else ())
