"""The examples of the README and the manual run, and their links lead somewhere."""

import doctest
import inspect
import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from ipywidgets import Widget

import invwidgets as iw
from invwidgets import lessons
from invwidgets.cli import main
from invwidgets.models.builtin import load_builtin
from invwidgets.transforms.builtin import SWEEPS
from scripts import manual
from tests.workshop import test_zoo

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / name for name in ("README.md", "CHANGELOG.md", "benchmarks/README.md")]
PAGES += sorted((ROOT / "docs").rglob("*.md"))


def all_blocks(page, language):
    text = page.read_text("utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def blocks(page, language):
    """The blocks that need no pretrained model, and no other library's transforms."""
    found = all_blocks(page, language)
    return [block for block in found if "timm" not in block and "albumentations" not in block]


def commands(page):
    lines = (line for b in blocks(page, "sh") for line in b.replace("\\\n", "").splitlines())
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def our_commands(page):
    return [words[1:] for words in commands(page) if words[0] == "invwidgets"]


OTHER_COMMANDS = [words for page in PAGES for words in commands(page) if words[0] != "invwidgets"]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    lessons.save_photos(folder)
    shutil.move(folder / "T-shirt or top", folder / "T-shirt-top")
    return folder


@pytest.fixture
def readers_files(photos, tmp_path, monkeypatch):
    """Enters a folder with what the examples take the reader to have, and gives their variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CPU_LIMIT", "1")  # A survey then starts one worker.
    Path("photos").symlink_to(photos)
    Path("nets.py").write_text(
        "from invwidgets.models.builtin import load_builtin\n"
        "build = lambda: load_builtin('untrained')\n"
    )
    Path("checkpoints").mkdir()
    for name in ("no-augmentation", "full-rotation"):
        torch.save(load_builtin(name).state_dict(), f"checkpoints/{name}.pt")
    return {
        "iw": iw,
        "model": load_builtin("full-rotation"),
        "build": lambda: load_builtin("untrained"),
    }


@pytest.fixture
def namespace(page, request, tmp_path, monkeypatch):
    """What the examples of `page` start with. A how-to page gets nothing, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    stands_alone = page.parent.name == "how-to" and page.name != "surveys.md"
    return {} if stands_alone else request.getfixturevalue("readers_files")


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_python_examples_run(page, namespace):
    try:
        for block in blocks(page, "python"):
            exec(block, namespace)
        for name in [name for name in namespace if name.startswith("test_")]:
            namespace[name]()
    finally:
        Widget.close_all()


@pytest.mark.backbones
def test_the_examples_of_other_libraries_run(readers_files, capsys):
    (block,) = (b for page in PAGES for b in all_blocks(page, "python") if "albumentations" in b)
    exec(block, readers_files)
    printed = capsys.readouterr().out
    assert "Of 4 transforms" in printed
    assert "failed" not in printed


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if our_commands(p)], ids=lambda p: p.name)
def test_the_shell_examples_run(page, namespace):
    for words in our_commands(page):
        assert main(words) == 0, words


@pytest.mark.parametrize("words", OTHER_COMMANDS, ids=" ".join)
def test_the_other_commands_exist(words):
    """They build environments or take hours, so they are looked up and not run."""
    assert Path(words[0]).name in ("python", "python3"), "say here how to test this command"
    if words[1] == "-m":
        assert find_spec(words[2])
    else:
        usage = subprocess.run([sys.executable, ROOT / words[1]], capture_output=True, text=True)
        assert f"{words[1]} {words[2]} " in usage.stderr


EXTENDED = """
import sys
import numpy as np
import torch
import invwidgets as iw
assert iw.__file__.startswith(sys.argv[1])

explorer = iw.explore("untrained", samples=100, lambdas=3, state={"transform": "tint", "steps": 3})
explorer.divergence = "size"
result, (drift,) = explorer.wait(), explorer.view("drift").cards[1:]
assert result.values.tolist() == iw.tint(steps=3).values.tolist() == [0, 0.25, 0.5]
first, _, last = (result.weights**2).sum((1, 2, 3))
assert np.isclose(result.matrix("size")[0, 2], abs(first - last) / (first + last))
assert drift["names"] == ["1 − CKA"]
result.save("result")
iw.load("result").to_html("page.html")
assert np.array_equal(iw.load("result").matrix("size"), result.matrix("size"))
old = iw.load(sys.argv[2])
assert np.isnan(old.matrix("size")).all() and "lacks the size divergence" in old.notes[-1]

class Gauge:
    input_shape = (None, 8, 8, 3)
    def predict_on_batch(self, images):
        assert images.shape[1:] == (8, 8, 3)
        return images.mean((1, 2))

grades = np.arange(200) % 10
levels = (grades + np.linspace(0.45, 0.55, 200)).astype(np.float32) / 10
data = np.tile(levels[:, None, None, None], (1, 3, 16, 16)), grades
nearness = lambda means: -abs(10 * means[:, :1] - 0.5 - torch.arange(10))
options = {"task": iw.tasks.Grading(output=nearness), "progress": False}
dim = iw.brightness(values=[0.5, 1])
for found in (
    iw.check(Gauge(), data, dim, stop_early=False, **options),
    iw.audit(Gauge(), data, [dim], stop_early=False, **options)["brightness"],
    iw.analyze(Gauge(), data, dim, lambdas=2, **options).check(),
):
    assert np.allclose(found.drop, [0.7, 0]), found.drop
"""


@pytest.mark.slow
def test_the_worked_examples_are_whole(tmp_path):
    shutil.copytree(ROOT / "invwidgets", tmp_path / "invwidgets")
    changes = all_blocks(ROOT / "docs" / "development.md", "diff")
    assert [change.count("+++ invwidgets/") for change in changes] == [2, 2, 3, 3, 1]
    for change in changes[:2]:  # A task, and a kind of model: one new file, and one line.
        new, other = change.split("--- invwidgets/")
        assert new.startswith("--- /dev/null") and len(re.findall(r"^[+-](?!\+)", other, re.M)) == 1
    for change in changes:
        subprocess.run(["git", "apply", "-p0"], input=change.encode(), cwd=tmp_path, check=True)
    old = ROOT / "tests" / "samples" / "result-v1.iw"
    subprocess.run([sys.executable, "-c", EXTENDED, tmp_path, old], cwd=tmp_path, check=True)


@pytest.mark.parametrize("language", ["python", "sh"])
def test_the_only_examples_left_out_are_those_that_test_backbones_runs(language):
    left_out = [b for page in PAGES for b in all_blocks(page, language) if "timm" in b]
    section = (ROOT / "docs" / "your-model.md").read_text("utf-8").partition("## Checkpoints")[2]
    assert left_out == [section.split(f"```{language}\n")[1].split("```")[0]]


def test_every_block_of_code_is_of_a_kind_that_is_run_or_needs_no_run():
    kinds = {
        kind for page in PAGES for kind in re.findall(r"(?m)^```(\w+)", page.read_text("utf-8"))
    }
    assert kinds <= {"python", "pycon", "sh", "text", "diff"}


@pytest.mark.slow
def test_the_site_builds_with_a_search_and_no_broken_link(tmp_path):
    manual.build_site(tmp_path)
    assert "max_slice_drop" in (tmp_path / "site/search/search_index.json").read_text("utf-8")


def test_the_api_page_is_fresh_and_names_everything_public():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert page == manual.reference(), "Run: python3 dev.py manual"
    assert {*re.findall(r"### iw\.(\w+)", page), "Result"} == set(iw.__all__)


PUBLIC = [f"iw.{n}" for n in iw.__all__ if n not in ("tasks", "testing", "Result", "Survey")]
PUBLIC += [f"iw.testing.{name}" for name in iw.testing.__all__]
PUBLIC += [f"lessons.{name}" for name in manual.LESSONS]
served = test_zoo.served  # It stands in for the download of `repository_model`.


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
def test_each_docstring_has_an_example_that_runs(name, tmp_path, monkeypatch, request):
    if name == "iw.repository_model":
        request.getfixturevalue("served")
    monkeypatch.chdir(tmp_path)
    names = {"iw": iw, "np": np, "lessons": lessons}
    text = inspect.getdoc(attrgetter(name)(SimpleNamespace(**names)))
    test = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    try:
        failed, attempted = doctest.DocTestRunner().run(test)
        assert attempted and not failed
    finally:
        Widget.close_all()


def test_the_list_of_transforms_has_every_built_in_one():
    page = (ROOT / "docs" / "your-model.md").read_text("utf-8")
    listed = page.split("## Transforms")[1].partition("Each takes")[0]
    assert set(SWEEPS) == set(re.findall(r"`(\w+)`", listed))


def test_the_readme_leads_to_every_page():
    targets = re.findall(r"\]\(([^)#:]*\.md)", PAGES[0].read_text("utf-8"))
    assert {ROOT / target for target in targets} == set(PAGES[1:])
