"""The versions that a result records."""

import platform
import sys

_PACKAGES = (
    *("invwidgets", "torch", "numpy", "scipy", "numba", "PIL"),
    *("timm", "torchvision", "transformers", "sklearn"),
)


def versions() -> dict[str, str]:
    """Of Python, and of each library in use that can affect the numbers."""
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in _PACKAGES}
    return {"python": platform.python_version()} | {k: str(v) for k, v in found.items() if v}
