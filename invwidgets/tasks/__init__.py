"""How an image is scored. Pass one of these as `task=`, or its name in lower case."""

import lazy_loader

# The tasks are listed in __init__.pyi. They load on first use, since torch takes seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

NAMES = {name.lower(): name for name in __all__}
