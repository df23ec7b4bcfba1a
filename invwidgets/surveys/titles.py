"""What the columns of a survey's table are called on a screen."""

from collections import Counter
from collections.abc import Collection

_OWN = {
    "name": "name",
    "transform": "transform",
    "verdict": "verdict",
    "verdict_method": "verdict's method",
    "probability": "chance that it is variant",
    "accuracy": "accuracy, untransformed",
    "worst_accuracy": "accuracy at worst",
    "flip_rate": "changed answers at worst",
    "response": "mean response divergence",
    "cosine": "mean cosine divergence",
    "cka": "mean CKA",
    "transfer_loss": "share lost in transfer",
    "associativity": "associativity",
}
_ZOO = {
    "split": "set of models",
    "family": "network design",
    "width": "network width",
    "features": "number of features",
    "learning_rate": "learning rate",
    "batch_size": "batch size",
    "epochs": "training epochs",
    "images": "training images",
    "low": "trained from",
    "high": "trained up to",
    "fault": "fault in training",
    "label_noise": "labels drawn at random",
    "computed_label": "computed label",
    "computed_loss": "share of accuracy lost",
}
_OWN_SHARES = ("probability", "accuracy", "worst_accuracy", "flip_rate", "transfer_loss")
_ZOO_SHARES = ("label_noise", "computed_loss")


def column_titles(columns: Collection[str]) -> dict[str, str]:
    """A title for each column. Users' own columns only lose their underscores."""
    known = _OWN | _ZOO if _is_zoo(columns) else _OWN
    titles = {column: known.get(column, column.replace("_", " ")) for column in columns}
    counts = Counter(titles.values())
    return {column: title if counts[title] == 1 else column for column, title in titles.items()}


def share_columns(columns: Collection[str]) -> set[str]:
    """Those of `columns` that hold shares from 0 to 1, and so are shown in percent."""
    return {*_OWN_SHARES, *(_ZOO_SHARES if _is_zoo(columns) else ())}


def _is_zoo(columns: Collection[str]) -> bool:
    return all(column in columns for column in _ZOO)
