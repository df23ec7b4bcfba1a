"""Tries binder/ as far as that goes without Docker. It needs Linux, root, micromamba and iproute2.

    python3 dev.py binder

repo2docker reads the committed tree. Its base environment is built and updated with ours, and the
hooks run. Then a browser runs each notebook on a server that has one core and no network.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import venv
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import psutil

from scripts.lab import Lab, running_lab

ROOT = Path(__file__).parents[1]
WORK = ROOT / "build" / "binder"
TOOL, TREE, ENVIRONMENT = WORK / "repo2docker", WORK / "tree", WORK / "environment"

_SECONDS, _ALONE_GB, _TOGETHER_GB = 60, 1.2, 2


def run(*command: object, **options: object) -> str:
    """Run a command that must succeed, and return what it prints."""
    try:
        return subprocess.check_output(list(map(str, command)), text=True, **options)  # type: ignore[call-overload]
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.output}\n{error}")


def variables() -> dict[str, str]:
    """Those of a Binder session."""
    path = f"{ENVIRONMENT / 'bin'}{os.pathsep}{os.environ['PATH']}"
    return {"PATH": path, "MEM_LIMIT": str(2 * 2**30), "CPU_LIMIT": "1"}


def base_lock() -> Path:
    """The exact builds of repo2docker's base image, less those that a mirror lacks."""
    name = "environment.py-3.11-linux-64.lock"
    (lock,) = TOOL.glob(f"lib/*/site-packages/repo2docker/buildpacks/conda/{name}")
    kept = ["@EXPLICIT"]
    for line in lock.read_text().splitlines():
        if line.startswith("https://"):
            try:
                urlopen(line, timeout=60).close()
                kept.append(line)
            except HTTPError as error:
                print(f"Left out of the base image: {line.split('/')[-1].split('#')[0]}, {error}")
    (WORK / name).write_text("\n".join(kept))
    return WORK / name


def build() -> None:
    """The steps of repo2docker's Dockerfile."""
    shutil.rmtree(TREE, ignore_errors=True)
    run("git", "clone", "--quiet", ROOT, TREE)
    if not (TOOL / "bin" / "repo2docker").exists():
        venv.create(TOOL, with_pip=True)
        run(TOOL / "bin" / "pip", "install", "--quiet", "jupyter-repo2docker")
    dockerfile = run(TOOL / "bin" / "repo2docker", "--no-build", TREE, stderr=subprocess.STDOUT)
    for name in ("environment.yml", "postBuild", "start"):
        if f"binder/{name}" not in dockerfile:
            sys.exit(f"repo2docker does not use binder/{name}:\n{dockerfile}")
    shutil.rmtree(ENVIRONMENT, ignore_errors=True)
    into = ("--yes", "--prefix", ENVIRONMENT, "--file")
    run("micromamba", "create", *into, base_lock())
    run("micromamba", "env", "update", *into, TREE / "binder" / "environment.yml")
    run("bash", "binder/postBuild", cwd=TREE, env=os.environ | variables())


@contextmanager
def peak_memory(lab: Lab) -> Iterator[list[float]]:
    """The most GB that the server and its kernels hold at once, with shared pages counted once."""
    peak, stop, server = [0.0], threading.Event(), psutil.Process(lab.pid)

    def watch() -> None:
        while not stop.wait(0.25):
            with suppress(psutil.Error):
                family = [server, *server.children(recursive=True)]
                peak[0] = max(peak[0], sum(each.memory_full_info().pss for each in family) / 1e9)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield peak
    finally:
        stop.set()
        thread.join()


def measure(lab: Lab, names: list[str]) -> tuple[float, float]:
    """Run notebooks one after another, leaving each open. Returns the seconds and the GB."""
    seconds = 0.0
    shutil.rmtree(lab.folder.parent / "cache", ignore_errors=True)
    with peak_memory(lab) as peak, ExitStack() as stack:
        for name in names:
            notebook = stack.enter_context(lab.open(lab.folder / name))
            started = time.monotonic()
            notebook.run_all()
            seconds += time.monotonic() - started
            notebook.page.wait_for_timeout(5000)  # The still pictures are drawn in a lull.
            if trouble := notebook.troubles():
                sys.exit(f"{name}: {trouble}")
    return seconds, peak[0]


def try_notebooks() -> None:
    """This runs in a network namespace of its own."""
    run("ip", "link", "set", "lo", "up")
    core = min(os.sched_getaffinity(0))
    launcher = ["taskset", "-c", str(core), "bash", str(TREE / "binder" / "start"), "python"]
    with tempfile.TemporaryDirectory() as home:
        os.environ |= variables() | {"INVWIDGETS_CACHE": f"{home}/cache"}
        with running_lab(Path(home), python=launcher) as lab:
            shutil.copytree(TREE / "notebooks", lab.folder, dirs_exist_ok=True)
            found = {
                path.name: measure(lab, [path.name]) for path in sorted(lab.folder.glob("*.ipynb"))
            }
            largest = sorted(sorted(found, key=lambda name: found[name][1])[-3:])
            together = measure(lab, largest)[1]
    print("| Notebook | Seconds | GB, with the server |\n|---|---|---|")
    for name, (seconds, size) in found.items():
        print(f"| {name} | {seconds:.0f} | {size:.2f} |")
    print(f"| {', '.join(largest)} at once | | {together:.2f} |")
    if together > _TOGETHER_GB or any(s > _SECONDS or gb > _ALONE_GB for s, gb in found.values()):
        sys.exit(
            f"Over a target: {_SECONDS} s and {_ALONE_GB} GB each, {_TOGETHER_GB} GB for three."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Try binder/ without Docker.")
    parser.add_argument("--built", action="store_true", help="keep the environment of the last run")
    parser.add_argument("--offline", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.offline:
        return try_notebooks()
    if missing := [tool for tool in ("micromamba", "unshare", "ip") if not shutil.which(tool)]:
        sys.exit(f"This needs {' and '.join(missing)} on the path.")
    if not options.built:
        build()
    os.execvp("unshare", ["unshare", "--net", sys.executable, "-m", "scripts.binder", "--offline"])


if __name__ == "__main__":
    main()
