"""Holds a repair's report against its saved file, on images that nothing has seen.

    python -m scripts.repair_agreement MODEL DATA TEST [--action fine_tune] [--samples 2000]

It audits the model on DATA, repairs it for the three worst transforms, and saves it. Another
process, which cannot import invwidgets, then runs that file on the folder TEST.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import invwidgets as iw
from invwidgets.data.images import ImageSet
from invwidgets.data.loading import load_data
from invwidgets.data.sampling import order_of
from invwidgets.modalities.images import ImageModality
from invwidgets.models.adapters import adapt
from invwidgets.models.loading import load_model
from invwidgets.options import StudyOptions
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array
from invwidgets.wording import points
from scripts.repository.figures import show

_WITHOUT_INVWIDGETS = """
import sys, torch
sys.modules["invwidgets"] = None
model = torch.export.load(sys.argv[1]).module()
inputs = torch.load(sys.argv[2])
with torch.no_grad():
    answers = [torch.cat([model(batch).argmax(1) for batch in each.split(37)]) for each in inputs]
torch.save(torch.stack(answers), sys.argv[2])
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "data", "test"):
        parser.add_argument(name)
    parser.add_argument("--action", default="auto")
    parser.add_argument("--samples", type=int, default=2000)
    options = parser.parse_args()
    model, data = load_model(options.model, None), options.data
    ends = {each.name: at_its_ends(each) for each in iw.camera()}
    audit = iw.audit(model, data, ends, samples=200, stop_early=False, progress=False)
    worst = [ends[name] for name in sorted(ends, key=lambda n: -np.nanmax(audit[n].drop))[:3]]
    result = iw.analyze(model, data, worst[0], samples=options.samples, progress=False)
    repair = iw.repair(result, model, data, worst, action=options.action, progress=False)
    print(repair)

    images, prepared = load_data(options.test), adapt(model, torch.device("cpu"))
    assert isinstance(images, ImageSet) and images.labels is not None
    taken = order_of(images, 0).part(slice(options.samples))
    pipeline = ImageModality(images, prepared, StudyOptions())
    pixels, truth = pipeline.load(taken.indices), np.array(images.labels.names)[taken.codes]
    reported, lines = repair.table().query("kind == 'repaired'"), []
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        file, batches = Path(folder) / "model.pt2", Path(folder) / "inputs.pt"
        print(repair.save(file))
        for sweep, row in zip(worst, reported.itertuples(), strict=True):
            inputs = [pipeline.model_inputs(pixels, sweep, v) for v in sweep.values.tolist()]
            torch.save(inputs, batches)
            subprocess.run([sys.executable, "-c", _WITHOUT_INVWIDGETS, file, batches], check=True)
            old = [torch.cat([prepared.call(b).argmax(1) for b in x.split(100)]) for x in inputs]
            before, after = (
                _at_worst(np.array(repair.classes)[each.numpy()] == truth)
                for each in (torch.stack(old), torch.load(batches))
            )
            gains = after.astype(float) - before
            found = f"{points(gains.mean())} ± {points(1.96 * gains.std() / len(gains) ** 0.5)}"
            said = f"{points(row.change)} ({points(row.low)} to {points(row.high)})"
            lines.append([sweep.name, said, found])
    show(["Transform", "Reported gain", "The file's gain"], lines)


def at_its_ends(sweep: Sweep) -> Sweep:
    """`sweep` at its two ends, and at its identity."""
    values = [value for value in sweep.values.tolist()[1:-1] if value == sweep.identity]
    values = [sweep.values[0], *values, sweep.values[-1]]
    return Sweep(sweep.fn, values, sweep.name, sweep.unit, sweep.identity)


def _at_worst(right: Array) -> Array:
    return right[right.mean(1).argmin()]


if __name__ == "__main__":
    main()
