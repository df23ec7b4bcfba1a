"""Builds .venv if needed, then runs one task. It needs nothing but Python 3.11 or later.

python3 dev.py lab [ARGS]     open the first notebook; ARGS go to JupyterLab
python3 dev.py test [ARGS]    obtain a browser and run the tests; ARGS go to pytest
python3 dev.py quick [ARGS]   run only the quick tests, which need no browser
python3 dev.py check          run the linters and type checkers; this one needs Node
python3 dev.py manual         build the manual as a site, in build/site
python3 dev.py benchmark [NAMES]   compare with the peers, in .venv-benchmarks
python3 dev.py binder         build binder/ without Docker, and run every notebook in it
python3 dev.py gpu            run the CUDA tests and the GPU benchmark, in .venv-benchmarks

One of these before lab, test or quick takes another environment, such as .venv-lowest:

--backbones   adds timm, torchvision and transformers; its tests download pretrained models
--lowest      has each dependency at its lower bound in pyproject.toml; run it with Python 3.11
--newest      has no pins; run it with the newest Python that torch supports
"""

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VARIANT = next((v for v in ("backbones", "lowest", "newest") if sys.argv[1:2] == [f"--{v}"]), "")
BACKBONES = VARIANT == "backbones"
PEERS = sys.argv[1:2] in (["benchmark"], ["gpu"])
# Each has pins of its own: torchvision needs the torch that it was built with, and adelie NumPy 1.
SUFFIX = f"-{VARIANT}" if VARIANT else "-benchmarks" if PEERS else ""
VENV = ROOT / f".venv{SUFFIX}"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
FIRST_NOTEBOOK = "01-first-look.ipynb"

# Compiles the solver into numba's cache, so that no kernel has to.
WARM_UP = "import invwidgets; invwidgets.analyze('untrained', samples=100, progress=False)"


def run(*command: object, cwd: Path = ROOT) -> None:
    """Run a command, and end with its status if it fails."""
    with subprocess.Popen([str(part) for part in command], cwd=cwd) as process:
        while process.poll() is None:
            try:
                process.wait()
            except KeyboardInterrupt:
                continue  # The command got it too, and JupyterLab first asks to confirm.
    if process.returncode:
        sys.exit(process.returncode)


def pins() -> str:
    """The constraints of this environment, for pip."""
    if VARIANT == "lowest":
        import tomllib  # An older Python lacks it, and must get as far as being told so.

        project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
        wanted = project["dependencies"] + project["optional-dependencies"]["lab"]
        lowest = (re.sub(r"(\[.*\])?>=([^,]+).*", r"==\2", each) for each in wanted)
        return "\n".join({each.partition("==")[0]: each for each in lowest}.values())
    return "" if VARIANT == "newest" else (ROOT / f"constraints{SUFFIX}.txt").read_text("utf-8")


def platform_without_torch() -> str:
    """What kind of machine this is, if torch has no build for it; otherwise empty."""
    if sys.maxsize < 2**32:
        return "32-bit Python"
    if platform.system() == "Darwin" and platform.machine() == "x86_64":
        return "Intel Macs, or an Intel Python under Rosetta"
    is_musl = platform.system() == "Linux" and platform.libc_ver()[0] != "glibc"
    return "Linux without glibc, such as Alpine" if is_musl else ""


def build(extra: str) -> None:
    """Install the package with `extra`, unless that was done since the requirements changed."""
    extra = SUFFIX[1:] if BACKBONES or PEERS else extra
    requirements = (ROOT / "pyproject.toml").read_bytes() + pins().encode()
    stamp = VENV / f"built-{extra}-{hashlib.sha256(requirements).hexdigest()[:12]}"
    if stamp.exists():
        return
    if machine := platform_without_torch():
        sys.exit(f"torch has no build for {machine}. Use another machine, or Binder.")
    print(f"Building {VENV}. This takes a few minutes, once.", flush=True)
    if sys.platform == "linux" and not any(VENV.glob("lib/*/site-packages/torch")):
        print(
            "On Linux, torch brings about 5 GB of CUDA libraries. The README says how to", end=" "
        )
        print("do without them.", flush=True)
    if not shutil.which("pip", path=BIN):
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    (VENV / "pins.txt").write_text(pins(), "utf-8")
    run(BIN / "python", "-m", "pip", "install", "-c", VENV / "pins.txt", "-e", f".[{extra}]")
    run(BIN / "python", "-c", WARM_UP)
    stamp.touch()


def lab(arguments: list[str]) -> None:
    build("lab")
    options = [f"--LabApp.default_url=/lab/tree/{FIRST_NOTEBOOK}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.append("--allow-root")
    run(BIN / "python", "-m", "jupyterlab", *options, *arguments, cwd=ROOT / "notebooks")


def test(arguments: list[str]) -> None:
    build("dev")
    run(BIN / "python", "-m", "scripts.browser")
    if BACKBONES:
        run(BIN / "python", "-m", "pytest", "-m", "backbones", *arguments)
    else:
        pytest_in_parallel(arguments)


def quick(arguments: list[str]) -> None:
    build("dev")
    pytest_in_parallel(["-m", "not slow and not browser", *arguments])


def pytest_in_parallel(arguments: list[str]) -> None:
    """Run pytest in two processes of one thread each. Most tests cannot use a second thread."""
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    spread = ("-n", "2", "--dist", "loadgroup", "--no-loadscope-reorder")
    run(BIN / "python", "-m", "pytest", *spread, *arguments)


def benchmark(names: list[str]) -> None:
    build("benchmarks")
    if not names or {"waits", "explorer", "image", "widgets"} & set(names):
        run(BIN / "python", "-m", "scripts.browser")
    run(BIN / "python", "-m", "benchmarks", *names)


def binder(arguments: list[str]) -> None:
    build("dev")
    run(BIN / "python", "-m", "scripts.browser")
    run(BIN / "python", "-m", "scripts.binder", *arguments)


def gpu(arguments: list[str]) -> None:
    build("benchmarks")
    run(BIN / "python", "-m", "pytest", "tests/features/test_cuda.py", *arguments)
    benchmark(["gpu"])


def manual(arguments: list[str]) -> None:
    build("dev")
    run(BIN / "python", "-m", "scripts.manual", *arguments)


def check(arguments: list[str]) -> None:
    npm = shutil.which("npm") or sys.exit("The front end's checks need Node.js 20 or later.")
    build("dev")
    run(BIN / "ruff", "check", ".", *arguments)
    run(BIN / "ruff", "format", "--check", ".")
    run(BIN / "mypy")
    run(BIN / "lint-imports", "--no-cache")
    run(npm, "ci", cwd=ROOT / "frontend")
    run(npm, "run", "check", cwd=ROOT / "frontend")


if __name__ == "__main__":
    tasks = {
        task.__name__: task for task in (lab, test, quick, check, manual, benchmark, binder, gpu)
    }
    task, *rest = sys.argv[1 + bool(VARIANT) :] or [""]
    if task not in tasks:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036 (this script runs before pip could say so)
        sys.exit("invwidgets needs Python 3.11 or later.")
    tasks[task](rest)
