"""The examples of the README and the manual run, and their links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from ipywidgets import Widget

import invwidgets as iw
from invwidgets.cli import main
from invwidgets.models.builtin import load_builtin

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, kind):
    """Those that need a pretrained model are run by test_backbones.py."""
    found = re.findall(rf"^```{kind}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [block for block in found if "timm" not in block]


@pytest.fixture
def readers_files(tmp_path, monkeypatch):
    """What the examples take the reader to have."""
    from invwidgets.lessons import save_photos

    monkeypatch.chdir(tmp_path)
    save_photos("photos")
    shutil.move("photos/T-shirt or top", "photos/T-shirt-top")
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


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_examples_run(page, readers_files):
    try:
        for block in blocks(page, "python"):
            exec(block, readers_files)
    finally:
        Widget.close_all()
    for block in blocks(page, "sh"):
        for line in block.replace("\\\n", "").splitlines():
            if line.startswith("invwidgets "):
                assert main(shlex.split(line, comments=True)[1:]) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    text = page.read_text("utf-8")
    assert set(re.findall(r"^```(\w+)", text, re.MULTILINE)) <= {"python", "sh", "text"}
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        file = page.parent / (target or page.name)
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_api_page_names_everything_public():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    assert not [name for name in iw.__all__ if not re.search(rf"[`.]{name}\b", text)]
