"""How to read the charts that both the explorer and the gallery show."""

from invwidgets.metrics.names import DIVERGENCES, Divergence
from invwidgets.similarity.names import MEASURES

LAYERS = (
    "Each strip is one path of layers: a row for each λ, sparsest on top, and a column for each "
    "feature, in the order in which they enter the combined path. The top strip is fitted on all "
    "values at once, and the others at the outlined cell's two values. An invariant model "
    "shows the same pattern three times."
)
TRANSFER = (
    "Each row is a sparse layer fitted at one value, and each column tests it at another, on "
    "held-out images. An invariant model has no fall-off away from the diagonal."
)
BEHAVIOR = (
    "Accuracy, and the share of images that are predicted otherwise than when untransformed. An "
    "invariant model keeps both lines flat. A band is a 95 % interval"
)
ASSOCIATIVITY = (
    "Merge the layers of all the sweep's values, keeping for each weight the one that is farthest "
    "from 0 (magnitude), or the greatest (max). For an invariant model, that equals the layers "
    "fitted on all values at once."
)
VERDICT = (
    "Two new heads, called probes, are fitted on the features and scored along the sweep. A "
    "formula turns their losses into a probability. It was fitted to models whose true loss was "
    "measured. The other sentences place the pictures among those of 600 small reference models. "
    "The model's own head has no vote; when its behavior disagrees, a sentence says so."
)
REFERENCE = (
    "The line below the title places the worst cell against the untransformed images among those "
    "of 600 small reference CNNs: by cosine if that is shown, and otherwise by response."
)
DIAGNOSIS = (
    "A new head is fitted on the features across the sweep, as a repair would fit it, and is held "
    "against the model's own on images that it has not seen. If it wins back a third of the loss "
    "or more, it is the cure to try first. The other sentences read this analysis's pictures, on "
    "the scale of 600 small reference CNNs."
)
SPLIT = (
    "The upper edge is what the model's head loses. A head that is fitted across the sweep wins "
    "back the top band. The middle band takes a head that is fitted for that one value. Even that "
    "value's own sparse layer loses the bottom band, so only retraining helps there. The bands "
    "come from the held-out images, and are uncertain by a few points. The diagnosis takes each "
    "head at its own worst value, so its figure can differ from the top band."
)


def invariance_matrix(divergence: Divergence) -> str:
    """How to read the invariance matrix of `divergence`."""
    meaning = (
        DIVERGENCES[divergence]
        if isinstance(divergence, str)
        else "your own function of two paths' weights"
    )
    return (
        f"Each cell compares the sparse layers fitted at two values of the transform, by "
        f"{meaning}. Dark means alike, so an invariant model is dark all over."
    )


def similarity_matrix(measure: str) -> str:
    """How to read the matrix of a similarity `measure`."""
    return (
        "Each cell compares the features at two values; 1 means the same. "
        f"{MEASURES[measure].meaning}, so it can be 1 while the model's head fails. Check the "
        "behavior too."
    )
