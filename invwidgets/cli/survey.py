"""The command `invwidgets survey`, which tests many models."""

import argparse
import sys
from pathlib import Path

from invwidgets.cli import shared
from invwidgets.cli.terminal import print_line
from invwidgets.options import FitOptions, StudyOptions
from invwidgets.runtime.files import atomic_write
from invwidgets.transforms.builtin import camera, rotation

_SHOWN = (
    *("name", "verdict", "verdict_method", "probability"),
    *("accuracy", "worst_accuracy", "score", "check"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `invwidgets survey` to `parser`."""
    parser.epilog = (
        "Run it again to resume. Exit status: 0 if every model was analyzed, 1 if some failed, "
        "2 on any other error."
    )
    add = parser.add_argument
    add(
        "models",
        metavar="MODEL",
        nargs="+",
        help="each as for analyze, or a file of weights; or one folder of such files",
    )
    add("--out", metavar="FOLDER", required=True, help="where to keep the results")
    add("--data", help="a folder, ZIP file or CSV table; by default the built-in images")
    add("--architecture", metavar="MODEL", help="what files of weights are loaded into")
    add("--metadata", metavar="FILE", help="a CSV table with a column called name")
    add("--csv", metavar="FILE", help="write the table of all models")
    add("--plot", metavar="FILE.png", help="draw each model's score and worst loss")
    add("--audit", action="store_true", help="audit each model with camera(), and analyze none")
    add("--max-drop", type=float, default=0.01, metavar="SHARE", help="the check's; default: 0.01")
    add("--scheduler", metavar="ADDRESS", help="of a Dask cluster; by default workers start here")
    add("--workers", type=int, metavar="COUNT", help="how many to start here")
    add("--quiet", action="store_true", help="show no progress")
    shared.add_study_arguments(parser)


def run(options: argparse.Namespace) -> int:
    """Survey the models, print a line for each, and return the exit status."""
    sweep = shared.sweep_from(options)
    shared.check_outputs(
        options, ["csv", "plot"], [options.metadata, options.architecture, *options.models]
    )
    is_default = sweep.fn == rotation().fn and sweep.values.tolist() == rotation().values.tolist()
    if options.audit and not is_default:
        raise ValueError("--audit takes its own suite. Leave out the sweep's arguments.")

    import pandas as pd

    from invwidgets.surveys.run import survey

    models, metadata = options.models, None
    if options.metadata:
        metadata = pd.read_csv(options.metadata, dtype={"name": str}, encoding="utf-8-sig")
    result = survey(
        models[0] if len(models) == 1 else models,
        shared.data_of(options),
        camera() if options.audit else sweep,
        max_drop=options.max_drop,
        architecture=options.architecture,
        metadata=metadata,
        folder=options.out,
        client=options.scheduler,
        workers=options.workers,
        **shared.keywords_of(options, (StudyOptions, FitOptions)),
    )
    if options.csv:
        result.to_csv(options.csv)
    if options.plot and len(result.failures) < len(result):
        with atomic_write(options.plot) as file:
            result.plot().savefig(file, format=Path(options.plot).suffix[1:] or "png")
    table = result.table().filter(_SHOWN)
    if "verdict" in table:
        shown = pd.Series([record.shown_verdict for record in result._records.values()])
        table["verdict"] = shown.mask(
            (shown == "invariant") & (table["check"] == "outside"), "disputed"
        )
    lines = [f"{name} failed. {error}" for name, error in result.failures.items()]
    text = table.to_string(index=False, na_rep="", float_format="%.3f")
    print_line("\n".join([text, *lines]), sys.stdout)
    return 1 if result.failures else 0
