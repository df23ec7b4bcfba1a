"""The command `invwidgets lab`, which opens the example notebooks."""

import argparse
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `invwidgets lab` to `parser`."""
    parser.epilog = "Other options go to JupyterLab; write their values as --port=8890."
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=Path("invwidgets-notebooks"),
        help="where to put the notebooks; files that are there stay (default: %(default)s)",
    )


def run(options: argparse.Namespace, rest: list[str]) -> int:
    """Copy the notebooks that the folder lacks, and open the first."""
    if importlib.util.find_spec("jupyterlab") is None:
        raise ValueError(
            'JupyterLab is not installed. Run: pip install jupyterlab "ipykernel!=7.0.*"'
        )
    # A wheel carries the notebooks inside the package, and a checkout beside it.
    root = next(folder for folder in (_PACKAGE, _PACKAGE.parent) if (folder / "notebooks").is_dir())
    notebooks = sorted(root.glob("notebooks/*.ipynb"))
    options.folder.mkdir(parents=True, exist_ok=True)
    for notebook in notebooks:
        if not (options.folder / notebook.name).exists():
            shutil.copyfile(notebook, options.folder / notebook.name)
    command = [
        *(sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={options.folder.resolve()}"),
        *(f"--LabApp.default_url=/lab/tree/{notebooks[0].name}", *rest),
    ]
    if os.name == "posix":
        os.execv(command[0], [*command, "--allow-root"] if os.geteuid() == 0 else command)
    with subprocess.Popen(command) as server:
        # JupyterLab gets Ctrl-C too, and asks to confirm.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        return server.wait()
