"""When "within" would mean nothing, as for a model that does no better than guessing."""

from collections.abc import Sequence

import numpy as np

from invwidgets.validation import Array

NO_OP_REASON = "The transform changes no pixels at any value, so nothing was tested."
AT_CHANCE = "That is no better than chance, so it has nothing to lose."
ALL_THE_SAME = "Its answer is the same for every image, so none can change."


def beats_chance(predictions: Array, truth: Array) -> bool:
    """Whether predictions agree with the truth clearly more than the same ones shuffled would."""
    if len(truth) == 0:
        return False
    size = max(predictions.max(), truth.max()) + 1
    predicted_shares = np.bincount(predictions, minlength=size) / len(truth)
    true_shares = np.bincount(truth, minlength=size) / len(truth)
    chance = float(predicted_shares @ true_shares)
    third_order = float((predicted_shares * true_shares) @ (predicted_shares + true_shares))
    variance = max(0, chance + chance**2 - third_order) / len(truth)
    return clearly_above(float(np.mean(predictions == truth)), chance, variance)


def clearly_above(score: float, chance: float, variance: float) -> bool:
    """Whether `score` beats `chance` by three standard errors, and a twentieth of the way to 1."""
    return bool(score > chance + max(3 * np.sqrt(variance), (1 - chance) / 20))


def beats_shuffled(gains: Sequence[float]) -> bool:
    """Whether items score clearly higher, by these `gains`, than with another item's answer."""
    return len(gains) > 0 and bool(np.mean(gains) > 3 * np.std(gains) / np.sqrt(len(gains)))


def clearly_gains(gains: Array) -> bool:
    """Whether so many more images gain than lose that luck does it once in a thousand times."""
    from scipy.special import bdtrc

    better, worse = int(np.sum(gains > 0.02)), int(np.sum(gains < -0.02))
    return better > 0 and bool(bdtrc(better - 1, better + worse, 0.5) < 1e-3)
