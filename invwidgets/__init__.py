"""Does my model see the same thing when the input turns, dims or shrinks?

Start with `explore()` in a notebook, or `analyze(model, data, sweep)` anywhere. The names in
`__all__` and the module `lessons` are the public API; the other submodules are internal.
"""

from typing import Any

import lazy_loader

__version__ = "0.2.0"

# The public names are listed in __init__.pyi. They load on first use, since torch takes seconds.
_load, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"invwidgets has no {name!r}. It offers: {', '.join(__all__)}.")
    return _load(name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
