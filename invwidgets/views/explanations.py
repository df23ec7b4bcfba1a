"""How to read the charts that both the explorer and the gallery show."""

from invwidgets.metrics.names import DIVERGENCES, Divergence
from invwidgets.similarity.names import MEASURES

LAYERS = (
    "Each strip is one path of layers: a row for each λ, sparsest on top, and a column for each "
    "feature, in the order in which they enter the combined path. Of a wide layer, only those "
    "whose weights move the most show. The top strip is fitted on all values at once, and the "
    "others at the outlined cell's two values. An invariant model shows the same pattern three "
    "times."
)
TRANSFER = (
    "Each row is a sparse layer fitted at one value, and each column tests it at another, on "
    "held-out images. An invariant model has no fall-off away from the diagonal."
)
BEHAVIOR = (
    "Accuracy, and the share of images that are predicted otherwise than when untransformed. An "
    "invariant model keeps both lines flat. A band is a 95 % interval"
)
TASK_BEHAVIOR = (
    "The task's score, and the share of images whose score moves by 10 points or more, up or down. "
    "An invariant model keeps both lines flat. A band is a 95 % interval"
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
    "The cheap cure is fitted across the sweep, as a repair would fit it: a new last layer, or for "
    "an embedding a linear map. It is held against the model as it is, on images that it has not "
    "seen. If it wins back a third of the loss or more, it is the cure to try first. The other "
    "sentences read this analysis's pictures."
)
SPLIT = (
    "The points that are lost as the model is, and with the diagnosis's cure, on images that the "
    "cure has not seen. The diagnosis gives the gap between the two peaks. What the cure leaves "
    "takes training of the network."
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
