"""Holds the diagnosis of an embedding or a segmenter against the repair's gain on new images.

    python -m scripts.diagnosis_agreement MODEL DATA TEST --task retrieval
    python -m scripts.diagnosis_agreement MODEL DATA TEST --masks MASKS TEST_MASKS --ignore 11

Each of the camera's sweeps under which the model loses two points is one case.
"""

import argparse
from typing import Any

import numpy as np

import invwidgets as iw
from invwidgets.models.loading import load_model
from invwidgets.wording import points
from scripts.repair_agreement import at_its_ends

_NEAR = 0.03


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "data", "test"):
        parser.add_argument(name)
    parser.add_argument("--task", default="retrieval")
    parser.add_argument("--masks", nargs=2)
    parser.add_argument("--ignore", type=int, default=255)
    parser.add_argument("--size", type=int, nargs=2)
    given = parser.parse_args()
    model, data, test = load_model(given.model, None), given.data, given.test
    options: dict[str, Any] = {"task": given.task, "size": given.size, "progress": False}
    if given.masks:
        data, test = zip((data, test), given.masks, strict=True)
        options["task"] = iw.tasks.Segmentation(ignore=given.ignore)
    action, errors = "refit" if given.masks else "adapt", []
    print("| Transform | Lost | Foretold | Gained |\n|---|---|---|---|")
    for sweep in map(at_its_ends, iw.camera()):
        result = iw.analyze(model, data, sweep, **options)
        if (diagnosis := result.diagnosis).advice != "nothing":
            repair = iw.repair(result, model, data, action=action, test=test, suite=[], **options)
            gain = repair.table().change[0]
            errors.append(abs(diagnosis.new_head - gain))
            figures = map(points, (diagnosis.lost, diagnosis.new_head, gain))
            print(f"| {sweep.name} | {' | '.join(figures)} |", flush=True)
    near = np.sum(np.array(errors) <= _NEAR)
    print(f"{near} of {len(errors)} within 3 points; mean error {points(float(np.mean(errors)))}")


if __name__ == "__main__":
    main()
