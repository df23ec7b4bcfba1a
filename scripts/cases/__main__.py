"""Develop and judge the verdict and the diagnosis on real models. The stages are in order.

    python -m scripts.cases extract SPLIT FOLDER MODEL [TRANSFORM ...]
    python -m scripts.cases measure SPLIT
    python -m scripts.cases calibrate
    python -m scripts.cases judge SPLIT

The first keeps features in build/cases. The second writes SPLIT.csv beside this file, which is all
that the last two need.
"""

import argparse
from pathlib import Path

from scripts.cases.extraction import VALUES, extract
from scripts.cases.judging import calibrate, judge
from scripts.cases.measuring import measure

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    stages = parser.add_subparsers(required=True)
    for function in (extract, measure, calibrate, judge):
        stage = stages.add_parser(function.__name__)
        stage.set_defaults(run=function)
        if function is not calibrate:
            stage.add_argument("split", choices=["development", "final"])
        if function is extract:
            stage.add_argument("folder", type=Path)
            stage.add_argument("spec", metavar="MODEL")
            stage.add_argument("transforms", nargs="*", default=list(VALUES))
    options = vars(parser.parse_args())
    options.pop("run")(**options)
