import numpy as np
import torch

import invwidgets as iw


def check(model, data=None, sweep=None, *limits, **options):
    """`iw.check` over three steps, without a progress bar."""
    sweep = sweep or iw.rotation(-20, 20, 3)
    return iw.check(model, data, sweep, *limits, progress=False, **options)


def full_check(*arguments, **options):
    return check(*arguments, stop_early=False, **options)


def in_data_order(answer):
    """A check's scores (τ, n), with the images in the order of the data."""
    return answer.scores[:, np.argsort(answer.indices)]


def as_batch(images):
    """uint8 gray images (n, height, width) as a model gets them."""
    return torch.tensor(images)[:, None] / 255


def transformed(images, sweep):
    """The batch at each value."""
    return [sweep.fn(as_batch(images), value) for value in sweep.values.tolist()]
