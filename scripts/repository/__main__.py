"""Rebuild the zoo and its figures, from Debian's dataset-fashion-mnist.

    .venv/bin/python -m scripts.repository STAGE ...

The stages are in order. Their work lies in build/repository, and the two long ones resume.
"""

import argparse
from collections.abc import Callable

from invwidgets.surveys.cluster import connected
from invwidgets.workshop.zoo.catalog import RECIPES_FILE
from scripts.repository import figures
from scripts.repository.ordinary_probes import ordinary_probes
from scripts.repository.packing import pack
from scripts.repository.plan import draw, write_entries
from scripts.repository.repairs import builtin_repairs, repairs
from scripts.repository.runs import runs
from scripts.repository.training import train_all


def survey() -> None:
    """Survey all runs, on one set of workers."""
    with connected(None, None, 64) as client:
        for run in runs().values():
            run.survey(client)


STAGES: dict[str, Callable[[], None]] = {
    "plan": lambda: write_entries(RECIPES_FILE, draw(1, 200)),
    "train": train_all,
    "survey": survey,
    "pack": pack,
    "judges": figures.judges,
    "defaults": figures.defaults,
    "probes": ordinary_probes,
    "builtin-repairs": builtin_repairs,
    "repairs": repairs,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Rebuild the zoo and its figures.")
    parser.add_argument("stages", nargs="+", choices=STAGES)
    for stage in parser.parse_args().stages:
        STAGES[stage]()
