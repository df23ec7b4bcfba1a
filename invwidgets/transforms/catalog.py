"""The built-in sweeps. Each takes `steps` evenly spaced values from `low` to `high`.

The geometric ones share these options:

- `border`: what shows where the image has moved away. "fill" is a flat gray of `fill`; "reflect"
  mirrors the image; "crop" zooms in, equally at every value, until no border shows at any.
- `interpolation`: "bilinear", "bicubic" or "nearest"; or "smooth", which blurs every value
  equally, the identity too, so that the blur of resampling is not taken for the transform's effect.
"""

from collections.abc import Callable

from invwidgets.checks import known_keywords
from invwidgets.transforms.operation import Operation
from invwidgets.transforms.sweep import Sweep


@known_keywords
def rotation(
    low: float = -15,
    high: float = 15,
    steps: int = 31,
    *,
    border: str = "fill",
    fill: float = 0.0,
    interpolation: str = "bilinear",
) -> Sweep:
    """Turn images about their center, in degrees; positive is counter-clockwise."""
    return Operation("rotation", "x", border, fill, interpolation).over(low, high, steps)


@known_keywords
def brightness(low: float = 0.7, high: float = 1.3, steps: int = 31) -> Sweep:
    """Multiply pixels by a factor, clipping at white."""
    return Operation("brightness").over(low, high, steps)


@known_keywords
def scaling(
    low: float = 0.7,
    high: float = 1.3,
    steps: int = 31,
    *,
    border: str = "fill",
    fill: float = 0.0,
    interpolation: str = "bilinear",
) -> Sweep:
    """Magnify images about their center by a factor, keeping the frame."""
    return Operation("scaling", "x", border, fill, interpolation).over(low, high, steps)


@known_keywords
def translation(
    low: float = -10,
    high: float = 10,
    steps: int = 21,
    *,
    axis: str = "x",
    border: str = "fill",
    fill: float = 0.0,
    interpolation: str = "bilinear",
) -> Sweep:
    """Shift images right (`axis="x"`) or down ("y"), in percent of their width or height."""
    return Operation("translation", axis, border, fill, interpolation).over(low, high, steps)


@known_keywords
def shear(
    low: float = -15,
    high: float = 15,
    steps: int = 31,
    *,
    axis: str = "x",
    border: str = "fill",
    fill: float = 0.0,
    interpolation: str = "bilinear",
) -> Sweep:
    """Slant images, in degrees: the top to the right (`axis="x"`), or the left side down ("y")."""
    return Operation("shear", axis, border, fill, interpolation).over(low, high, steps)


@known_keywords
def perspective(
    low: float = -15,
    high: float = 15,
    steps: int = 31,
    *,
    axis: str = "x",
    border: str = "fill",
    fill: float = 0.0,
    interpolation: str = "bilinear",
) -> Sweep:
    """Tilt images in depth, in degrees: the top recedes (`axis="x"`), or the left side ("y")."""
    return Operation("perspective", axis, border, fill, interpolation).over(low, high, steps)


@known_keywords
def contrast(low: float = 0.5, high: float = 1.5, steps: int = 21) -> Sweep:
    """Stretch each image about its mean gray by a factor."""
    return Operation("contrast").over(low, high, steps)


@known_keywords
def hue(low: float = -30, high: float = 30, steps: int = 21) -> Sweep:
    """Turn the hue of every pixel, in degrees."""
    return Operation("hue").over(low, high, steps)


@known_keywords
def blur(low: float = 0, high: float = 3, steps: int = 16) -> Sweep:
    """A Gaussian blur; the value is its standard deviation in pixels."""
    return Operation("blur").over(low, high, steps)


@known_keywords
def noise(low: float = 0, high: float = 0.2, steps: int = 21, *, seed: int = 0) -> Sweep:
    """Add Gaussian noise; the value is its standard deviation, with white at 1."""
    return Operation("noise", seed=seed).over(low, high, steps)


@known_keywords
def jpeg(low: float = 10, high: float = 100, steps: int = 19) -> Sweep:
    """Save images at a JPEG quality, and read them back. The reference is not compressed."""
    return Operation("jpeg").over(low, high, steps)


SWEEPS: dict[str, Callable[..., Sweep]] = {
    "rotation": rotation,
    "brightness": brightness,
    "scaling": scaling,
    "translation": translation,
    "shear": shear,
    "perspective": perspective,
    "contrast": contrast,
    "hue": hue,
    "blur": blur,
    "noise": noise,
    "jpeg": jpeg,
}

# What the repository's models are tested on: the identity, and the reach to either side of it.
TESTED_RANGES = {"rotation": (0.0, 15.0), "brightness": (1.0, 0.75), "scaling": (1.0, 0.3)}
