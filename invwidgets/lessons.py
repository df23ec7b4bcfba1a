"""What the workshop's notebooks need beside the API: samples, pictures and exercises."""

from invwidgets.workshop.demos.turntable import Turntable
from invwidgets.workshop.lessons.grading import check, grade
from invwidgets.workshop.lessons.pictures import color_pictures, matrices, scatter_plots
from invwidgets.workshop.lessons.samples import (
    anscombe,
    color_sample,
    features,
    probe,
    save_photos,
    stand_ins,
    suspect_cka,
)

__all__ = [
    "Turntable",
    "anscombe",
    "check",
    "color_pictures",
    "color_sample",
    "features",
    "grade",
    "matrices",
    "probe",
    "save_photos",
    "scatter_plots",
    "stand_ins",
    "suspect_cka",
]
