"""Replays the default audit on the scores of a full one, to see what its early stops cost.

Each replay takes the same images in another order.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

import invwidgets as iw
from invwidgets.audits.result import Audit
from invwidgets.audits.storage import load_audit
from invwidgets.data.loading import load_data
from invwidgets.models.loading import load_model
from invwidgets.validation import Array

LIMITS, REPLAYS = (0.01, 0.03, 0.05), 5


def replayed(full: Audit, labels: Array, **options: Any) -> Audit:
    """An audit of items that carry the scores of the `full` one, and have those `labels`."""
    columns, suite = [full._findings.reference], []
    for found in filter(None, (row.findings for row in full._findings.rows)):
        axis = found.limits.axis
        places = {value: len(columns) + at for at, value in enumerate(axis.values.tolist())}
        places[axis.identity] = 0
        columns += list(found.table.swept)
        suite.append(iw.Sweep(partial(_moved, places), axis.values, axis.name, "", axis.identity))
    items = np.column_stack([*columns, np.arange(len(labels))]).astype(np.float32)
    options |= {"layout": "raw", "score": lambda outputs, *_: outputs, "samples": len(labels)}
    return iw.audit(lambda rows: rows[:, :1], (items, labels), suite, progress=False, **options)


def _moved(places: dict[Any, int], rows: Tensor, value: float) -> Tensor:
    return rows.roll(-places[value], 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="as for invwidgets audit")
    parser.add_argument("data", metavar="DATA", help="a folder with a subfolder for each class")
    parser.add_argument(
        "full", metavar="FILE", type=Path, help="of the full audit; made if missing"
    )
    parser.add_argument("--samples", type=int)
    options = parser.parse_args()
    if not options.full.exists():
        model = load_model(options.model, None)
        iw.audit(model, options.data, stop_early=False, samples=options.samples).save(options.full)
    full, classes = Audit(load_audit(options.full)), load_data(options.data).labels
    assert classes is not None
    replay = partial(replayed, full, classes.codes[full._findings.indices])
    print("| Limit | Share of the full passes | Rows settled in full | Settled alike early |")
    for limit in LIMITS:
        whole = replay(max_drop=limit, stop_early=False)
        early = [replay(max_drop=limit, seed=seed) for seed in range(REPLAYS)]
        settled = [name for name in whole if whole[name].label != "inconclusive"]
        same = sum(each[name].label == whole[name].label for each in early for name in settled)
        share = np.mean([each.passes for each in early]) / whole.passes
        print(f"| {100 * limit:g} | {share:.0%} | {len(settled)} | {same / REPLAYS:g} |")


if __name__ == "__main__":
    main()
