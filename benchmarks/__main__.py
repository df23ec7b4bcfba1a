"""Runs the benchmarks: all, or those named. `python3 dev.py benchmark` installs the peers first."""

import argparse
import platform

import torch

from benchmarks import (
    audit,
    backbone,
    builtin,
    check,
    detection,
    explorer,
    listing,
    one_image,
    paths,
    scale,
    similarity,
    waits,
    widgets,
)

BENCHMARKS = {
    "paths": [paths.narrow, paths.wide],
    "cka": [similarity.narrow, similarity.wide],
    "extraction": [backbone.extraction],
    "backbone": [backbone.whole],
    "builtin": [builtin.whole],
    "check": [check.first_answer, check.overhead, check.growth],
    "detection": [detection.overhead, detection.growth],
    "audit": [audit.built_in],
    "listing": [listing.large_folder, listing.large_photo],
    "overlap": [backbone.overlap],
    "gpu": [backbone.on_gpu],
    "scale": [scale.growth],
    "memory": [scale.similarity],
    "waits": [waits.start, waits.drafts],
    "explorer": [explorer.changes],
    "image": [one_image.redraws],
    "widgets": [widgets.widgets],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"There is no {unknown.pop()}. Choose from: {', '.join(BENCHMARKS)}.")
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    print(
        f"{platform.platform()}, {torch.get_num_threads()} threads, {gpu}, "
        f"Python {platform.python_version()}, torch {torch.__version__}"
    )
    for name in names:
        for benchmark in BENCHMARKS[name]:
            benchmark()


if __name__ == "__main__":
    main()
