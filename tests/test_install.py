"""The package outside its checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

USE = """
import sys
import invwidgets as iw
assert iw.__file__.startswith(sys.argv[1]), iw.__file__
explorer = iw.explore(samples=100, sweep=iw.rotation(steps=3))
for explorer.model in iw.builtin_models():
    explorer.wait()
assert "iw-views" in explorer.view("cka")._esm
explorer.wait().to_html("report.html")
assert len(iw.gallery().shown) == 600
"""


@pytest.mark.skipif(not (ROOT / ".git").exists() or os.name == "nt", reason="needs a clone")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_works_elsewhere_without_node(tmp_path, source):
    tools, site = tmp_path / "bin", tmp_path / "site"
    tools.mkdir()
    (tools / "git").symlink_to(shutil.which("git"))

    def python(*arguments, **variables):
        environment = os.environ | {"PATH": str(tools)} | variables
        subprocess.run([sys.executable, *arguments], check=True, cwd=tmp_path, env=environment)

    offline = ("-q", "--no-deps", "--no-index", "--no-build-isolation")
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        python("-m", "pip", "wheel", *offline, ROOT)
        (package,) = tmp_path.glob("*.whl")
    python("-m", "pip", "install", *offline, "--target", site, package)
    python("-c", USE, site, PYTHONPATH=str(site))
    python(site / "bin" / "invwidgets", "lab", "--show-config", PYTHONPATH=str(site))
    copied = {path.name for path in tmp_path.glob("invwidgets-notebooks/*")}
    assert copied == {path.name for path in ROOT.glob("notebooks/*.ipynb")}
    assert list((site / "invwidgets" / "sparse" / "__pycache__").glob("*.nbi")), "no numba cache"
