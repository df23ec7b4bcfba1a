"""Batched image operations. Images are float32, (n, channels, height, width), in [0, 1]."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def warp(images: Tensor, degrees: Tensor, zoom: Tensor) -> Tensor:
    """Turn counter-clockwise and magnify about the center, sampling bilinearly; fill is black.

    `degrees` and `zoom` have shape (1,) for the whole batch, or (n,) for each image.
    """
    n, channels, height, width = images.shape
    angle = degrees.double() * (math.pi / 180)
    cos, sin, zero = angle.cos() / zoom, angle.sin() / zoom, torch.zeros_like(angle)
    # The grid runs from -1 to 1 on both axes, so the aspect ratio must be put back.
    rows = [cos, -sin * height / width, zero, sin * width / height, cos, zero]
    theta = torch.stack(rows, dim=1).view(-1, 2, 3).to(images)
    grid = functional.affine_grid(theta, [len(theta), 1, height, width], align_corners=False)
    # Images that share a grid pass as channels of one image, so positions are computed once.
    planes = images.reshape(len(theta), -1, height, width)
    warped = functional.grid_sample(planes, grid, mode="bilinear", align_corners=False)
    return warped.view(n, channels, height, width).clamp_(0, 1)


def brighten(images: Tensor, factor: Tensor | float) -> Tensor:
    """Multiply every pixel, and clip at white."""
    return (images * factor).clamp_(0, 1)


def rotate(images: Tensor, degrees: float) -> Tensor:
    """Turn all images by one angle."""
    if degrees == 0:
        return images.clone()
    return warp(images, torch.tensor([degrees], dtype=torch.float64), torch.ones(1))


def scale(images: Tensor, factor: float) -> Tensor:
    """Magnify all images by one factor, keeping the frame."""
    if factor == 1:
        return images.clone()
    return warp(images, torch.zeros(1), torch.tensor([factor], dtype=torch.float64))
