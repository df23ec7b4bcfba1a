"""Chooses where the work runs."""

import torch

_CHOICES = 'Use device="auto", "cpu", "cuda" or "cuda:N".'


def resolve_device(device: object) -> torch.device:
    """The device that `device` names; "auto" is CUDA where there is one."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(str(device))
    except RuntimeError:
        raise ValueError(f"Unknown device {device!r}. {_CHOICES}") from None
    if chosen.type not in ("cpu", "cuda"):
        raise ValueError(f"The device {device!r} is not supported. {_CHOICES}")
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f'device="{device}" was asked for, but torch finds '
            f'{torch.cuda.device_count() or "no"} CUDA GPU. Use device="auto" or "cpu", or '
            "install a CUDA build of torch on a machine with a GPU."
        )
    return chosen
