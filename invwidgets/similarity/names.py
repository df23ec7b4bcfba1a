"""The similarity measures that the views offer, and what each one means."""

from typing import NamedTuple


class Measure(NamedTuple):
    """How the views name and explain a similarity measure. For each, 1 means identical."""

    title: str
    quantity: str
    meaning: str


MEASURES = {
    "cka": Measure(
        "CKA",
        "debiased linear CKA",
        "CKA asks whether images that are alike on one side are also alike on the other. It "
        "ignores rotations and shifts of the feature space",
    ),
    "svcca": Measure(
        "SVCCA",
        "SVCCA",
        "SVCCA is the mean canonical correlation between the directions that hold 99 % of each "
        "side's variance. It ignores most linear maps of the feature space",
    ),
    "pwcca": Measure(
        "PWCCA",
        "PWCCA",
        "PWCCA is the mean canonical correlation, weighted by how much of the features each "
        "direction accounts for. It is 1 for any invertible linear map of the feature space",
    ),
    "procrustes": Measure(
        "Procrustes",
        "Procrustes similarity",
        "Procrustes similarity is the cosine between the two sides after the best rotation. It "
        "ignores rotations and shifts of the feature space",
    ),
}
