"""The command `invwidgets doctor`, which says what is installed and tests the device."""

import argparse
import platform
import sys
from importlib import metadata

from invwidgets import __version__
from invwidgets.cli.terminal import print_line

_LIBRARIES = ("torch", "numpy", "scipy", "numba", "pillow", "anywidget", "ipywidgets", "jupyterlab")
_MODEL, _IMAGES = "no-augmentation", 400
# Another device rounds otherwise, which can change a prediction or two.
_MOST_APART = 0.01
_TIMED = {"cpu": (60, 3), "mps": (200, 7), "cuda": (1000, 15)}  # images, and values


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `invwidgets doctor` to `parser`."""
    parser.epilog = "Exit status: 0 if the device agrees with the CPU, 1 if not, 2 on an error."
    parser.add_argument("--device", default="auto", help='"auto", "cpu", "cuda", "cuda:N" or "mps"')
    parser.add_argument("--benchmark", action="store_true", help="also time it, for a few minutes")


def run(options: argparse.Namespace) -> int:
    """Print the versions, the device and the cache, test the device, and return the exit status."""

    def say(line: str) -> None:
        print_line(line, sys.stdout)

    say(f"invwidgets {__version__}, Python {platform.python_version()}, {platform.platform()}")
    say(", ".join(map(_version_of, _LIBRARIES)))

    import numpy as np
    import torch

    import invwidgets as iw
    from invwidgets.runtime.devices import resolve_device, why_chosen

    device = resolve_device(options.device)
    say(f"Device: {device}. {why_chosen(options.device)}")
    say(f"Cache: {_cache_in_words()}")
    figures = []
    # On the CPU alone, the second run shows only that the numbers repeat.
    for name in ("cpu", str(device)):
        arguments = _MODEL, None, iw.rotation(steps=3)
        check = iw.check(
            *arguments, samples=_IMAGES, stop_early=False, device=name, cache=False, progress=False
        )
        result = iw.analyze(*arguments, samples=_IMAGES, device=name, cache=False, progress=False)
        figures.append({"check": check.drop, "matrix": result.matrix(), "CKA": result.cka()})
    gaps = {name: float(np.abs(figures[1][name] - cpu).max()) for name, cpu in figures[0].items()}
    agrees = all(gap <= _MOST_APART for gap in gaps.values())
    listed = ", ".join(f"{name} {gap:.1g}" for name, gap in gaps.items())
    outcome = "agrees with" if agrees else 'DIFFERS, so use device="cpu", from'
    say(f"Test: {device} {outcome} a run on the CPU. The largest differences: {listed}.")
    if options.benchmark:
        from invwidgets.cli import speed_test

        for line in speed_test.against_passes(device, *_TIMED[device.type]):
            say(line)
        say(speed_test.solvers(torch.device("cpu") if device.type == "mps" else device, 2000, 2048))
    return 0 if agrees else 1


def _version_of(library: str) -> str:
    try:
        return f"{library} {metadata.version(library)}"
    except metadata.PackageNotFoundError:
        return f"no {library}"


def _cache_in_words() -> str:
    from invwidgets.features.cache import cache_folder, disk_capacity
    from invwidgets.runtime.files import check_writable

    try:
        folder = check_writable(cache_folder() / "file").parent
    except OSError as error:
        return f"none, so features are computed anew. Set INVWIDGETS_CACHE. ({error})"
    size = sum(file.stat().st_size for file in folder.iterdir() if file.is_file())
    return f"{folder}, with {size / 1e9:.2f} of at most {disk_capacity() / 1e9:g} GB."
