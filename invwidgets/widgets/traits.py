"""The kind of trait that our widgets have."""

import traitlets


class Choice(traitlets.Any):
    """Untyped, because traitlets' own errors are no ValueError or TypeError and name no cure.

    Its validator checks it, and gets to see None too.
    """

    allow_none = False
