"""Our figure class. It stands apart, because importing matplotlib's takes most of a second."""

import io

from matplotlib.figure import Figure


class InlineFigure(Figure):
    """A Figure that a notebook shows without pyplot's backend."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=100)
        return buffer.getvalue()
