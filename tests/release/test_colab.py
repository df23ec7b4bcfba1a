"""Against the versions that googlecolab/backend-info listed on 19 August 2026."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
WIDGETS = (
    "anywidget==0.9.21 ipykernel==6.17.1 ipython==7.34.0 ipywidgets==7.7.1 jupyter_client==7.4.9 "
    "traitlets==5.7.1"
)
OTHERS = (
    "cloudpickle==3.1.2 dask==2026.7.1 lazy-loader==0.5 matplotlib==3.10.0 numba==0.61.2 "
    "numpy==2.1.3 pandas==2.2.3 pillow==11.3.0 platformdirs==4.11.3 psutil==5.9.5 "
    "pycocotools==2.0.11 pyyaml==6.0.3 safetensors==0.8.0 scikit-learn==1.6.1 scipy==1.16.3 "
    "tifffile==2026.8.16 timm==1.0.28 torch==2.11.0 torchvision==0.26.0 tqdm==4.67.3 "
    "transformers==5.15.0"
)
CELL = """
import invwidgets as iw, ipykernel, ipywidgets
from IPython.display import display
assert (ipykernel.__version__, ipywidgets.__version__) == ("6.17.1", "7.7.1")
bench = iw.explore_audit(sweeps=[iw.rotation(-30, 30, 3)], samples=200)
display(bench)
for bench.step in "image", "why", "cure":
    assert not bench._bench._notice.value
bench._bench.cures.start()
bench._bench.cures.shown.add_to_explorer()
assert bench.wait()["rotation"].label
"""
RUN = """
import sys, nbclient, nbformat
notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(sys.argv[1])])
nbclient.execute(notebook, kernel_name="python3")
print(list(notebook.cells[0].outputs[0].data))
"""


def test_installing_replaces_nothing_that_colab_has():
    there, extras = (
        dict(each.split("==") for each in f"{WIDGETS} {OTHERS}".split()),
        PROJECT["optional-dependencies"],
    )
    wanted = [*PROJECT["dependencies"], *extras["timm"], *extras["transformers"]]
    wanted += [each for each in extras["lab"] if each.startswith("ipykernel")]
    found = {each.name: each.specifier for each in map(Requirement, wanted)}
    assert found.keys() - there.keys() == {"imagecodecs"}
    assert [name for name in found if name in there and there[name] not in found[name]] == []


@pytest.mark.backbones  # It downloads.
@pytest.mark.slow
def test_the_workbench_runs_in_colabs_kernel(tmp_path):
    needed = [
        *WIDGETS.split(),
        "backcall",
        "decorator",
        "entrypoints",
        "ipython_genutils",
        "nest_asyncio",
        "pickleshare",
    ]
    install = ["-m", "pip", "install", "--no-deps", "--target", tmp_path, *needed]
    subprocess.run([sys.executable, *install], check=True)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    ran = subprocess.run(
        [sys.executable, "-c", RUN, CELL], env=environment, capture_output=True, text=True
    )
    assert "widget-view" in ran.stdout, ran.stderr[-2000:]
