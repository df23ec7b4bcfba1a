"""The default suite of an audit. docs/audit.md gives the reason for each range."""

from typing import Any

from invwidgets.transforms import builtin
from invwidgets.transforms.sweep import Sweep


def camera() -> list[Sweep]:
    """Sixteen sweeps, in the ranges that an ordinary camera meets.

    The geometric ones sample bicubically and mirror their borders, so that a model is blamed as
    little as possible for blur and for black corners.
    """
    sampling: dict[str, Any] = {"interpolation": "bicubic", "border": "reflect"}
    degrees_or_percent = [-10, -5, -2, 0, 2, 5, 10]
    vertical = builtin.translation(values=degrees_or_percent, axis="y", **sampling)
    return [
        builtin.rotation(values=degrees_or_percent, **sampling),
        builtin.scaling(values=[0.85, 0.9, 0.95, 1, 1.05, 1.1, 1.15], **sampling),
        builtin.translation(values=degrees_or_percent, **sampling),
        Sweep(vertical.fn, vertical.values, "translation_y", vertical.unit, vertical.identity),
        builtin.perspective(values=[-15, -10, -5, 0, 5, 10, 15], **sampling),
        builtin.brightness(values=[0.7, 0.8, 0.9, 1, 1.1, 1.2, 1.3]),
        builtin.contrast(values=[0.7, 0.8, 0.9, 1, 1.1, 1.2, 1.3]),
        builtin.gamma(values=[0.8, 0.9, 1, 1.1, 1.25]),
        builtin.white_balance(values=[0.85, 0.9, 0.95, 1, 1.05, 1.1, 1.15]),
        builtin.hue(values=[-10, -5, 0, 5, 10]),
        builtin.blur(values=[0, 0.4, 0.6, 0.8, 1]),
        builtin.motion_blur(values=[0, 1, 2, 3, 5]),
        builtin.resolution(values=[0.5, 0.65, 0.8, 1]),
        builtin.noise(values=[0, 0.01, 0.02, 0.03, 0.05]),
        builtin.jpeg(values=[50, 70, 85, 95]),
        builtin.occlusion(values=[0, 1, 2, 5, 10]),
    ]
