"""Our figure class. It stands apart, because importing matplotlib's takes most of a second."""

import base64
import io
from html import escape

from matplotlib.figure import Figure


class InlineFigure(Figure):
    """A Figure that a notebook shows without pyplot's backend."""

    def image_tag(self, width: int, description: str) -> str:
        """The figure as HTML, at most `width` pixels wide."""
        picture = base64.b64encode(self._repr_png_()).decode()
        return (
            f'<img src="data:image/png;base64,{picture}" width="{width}" '
            f'style="max-width:100%;height:auto" alt="{escape(description)}">'
        )

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=100)
        return buffer.getvalue()
