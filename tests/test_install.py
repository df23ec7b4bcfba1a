"""The package outside its checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

OFFLINE = ("-q", "--no-deps", "--no-index", "--no-build-isolation")
DATA_SUFFIXES = {".js", ".css", ".npz", ".json", ".csv", ".iws", ".gz"}

USE = """
import sys
import invwidgets as iw
assert iw.__file__.startswith(sys.argv[1]), iw.__file__
assert len(iw.gallery().shown) == 600
assert iw.check("no-augmentation", progress=False).label == "outside"
explorer = iw.explore(samples=100, lambdas=3, sweep=iw.rotation(steps=3))
for explorer.model in iw.builtin_models():
    explorer.wait()
assert "iw-views" in explorer.view("cka")._esm
explorer.wait().to_html("report.html")
bench = iw.explore_audit(sweeps=[iw.rotation(steps=3)], samples=200)
assert bench.wait().label == "outside"
for bench.step in "image", "why", "cure":
    assert not bench._bench._notice.value
bench._bench._image.wait()
bench.close()
"""

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (ROOT / ".git").exists() or os.name == "nt", reason="needs a clone"),
]


def python(folder, *arguments, **variables):
    """Run Python in `folder`, with no program but git on its path."""
    tools = folder / "bin"
    if not tools.exists():
        tools.mkdir()
        (tools / "git").symlink_to(shutil.which("git"))
    environment = os.environ | {"PATH": str(tools), "PYTHONPATH": str(folder / "site")} | variables
    subprocess.run([sys.executable, *arguments], check=True, cwd=folder, env=environment)


def install(package, folder):
    """Install into `folder`/site, and see that its command hands out the notebooks."""
    site = folder / "site"
    python(folder, "-m", "pip", "install", *OFFLINE, "--no-compile", "--target", site, package)
    python(folder, site / "bin" / "invwidgets", "lab", "--show-config")
    copied = {path.name for path in folder.glob("invwidgets-notebooks/*")}
    assert copied == {path.name for path in ROOT.glob("notebooks/*.ipynb")}
    return site


def test_a_wheel_works_elsewhere_without_node(tmp_path):
    python(tmp_path, "-m", "pip", "wheel", *OFFLINE, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    site = install(wheel, tmp_path)
    python(tmp_path, "-c", USE, site)
    assert list((site / "invwidgets" / "sparse" / "__pycache__").glob("*.nbi")), "no numba cache"


def test_an_install_from_git_has_every_file_and_the_built_front_end(tmp_path):
    site = install(f"git+{ROOT.as_uri()}", tmp_path)
    command = ["git", "ls-tree", "-r", "--name-only", "HEAD", "invwidgets"]
    committed = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    assert not [name for name in committed if not (site / name).is_file()]
    # A file that git ignores would be in a developer's checkout, and missing here.
    data = [path for path in (ROOT / "invwidgets").rglob("*") if path.suffix in DATA_SUFFIXES]
    assert not [path for path in data if not (site / path.relative_to(ROOT)).is_file()]
    # Nothing can be written, even by root: a file stands where each folder would have to be made.
    for folder in {path.parent for path in site.rglob("*.py")}:
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
        (folder / "__pycache__").touch()
    nowhere = str(site / "invwidgets" / "__pycache__" / "home")
    homes = ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "INVWIDGETS_CACHE")
    python(tmp_path, "-c", USE, site, **dict.fromkeys(homes, nowhere))
