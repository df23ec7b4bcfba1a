"""The path by which models pickled with release 0.1.0 name their preprocessing."""

from invwidgets.models.preprocessing import Preprocessing as Intake

__all__ = ["Intake"]
