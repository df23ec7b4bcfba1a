"""Places the paper's criteria among those of the 600 reference CNNs."""

import json
from functools import cache
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

# Each grows with the change, and all but associativity are taken at the sweep's worst value.
Criterion: TypeAlias = Literal["response", "cosine", "transfer", "associativity", "cka"]

FILE = Path(__file__).parent / "reference.json"


@cache
def percentiles() -> dict[Criterion, list[float]]:
    """Each criterion's 1st to 99th percentile among the reference models."""
    return json.loads(FILE.read_text("utf-8"))


def rank(criterion: Criterion, value: float) -> int:
    """How many in a hundred of the reference models change less than `value`, from 0 to 99."""
    return int(np.searchsorted(percentiles()[criterion], value))


def rank_in_words(criterion: Criterion, *values: float) -> str:
    """As "more change than 85 % of the reference models", with a share for each of `values`."""
    if not np.isfinite(values).all():
        return "not comparable with the reference models"
    ranks = [rank(criterion, value) for value in values]
    if max(ranks) < 50:
        shares = " and ".join(f"{99 - each} %" for each in ranks)
        return f"less change than {shares} of the reference models"
    shares = " and ".join(f"{each} %" for each in ranks)
    return f"more change than {shares} of the reference models"
