"""Each notebook runs without a browser: as it is handed out, and then with its solutions."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))

# What the text says, tried in the notebook's own kernel after its last cell.
CLAIMS = {
    "01": """
assert 0.905 <= result.behavior.reference_accuracy < 0.915 and result.weights.shape[-1] == 128
pictures = lambda: turntable._grid.cards[0]["groups"][0]["pictures"]
assert pictures()[0]["caption"] in ("Sandal", "Sneaker", "Ankle boot")
held = []
for turntable.image in [turntable.image, *range(10)]:
    marks = []
    for turntable.angle in (-15, 0, 15):
        marks.append(pictures()[1]["marked"])
    held.append(marks)
assert held[0][1:] == [False, True] and [False] * 3 in held
ex.model = "full-rotation"
assert 0.1 < ex.wait().matrix().mean() < 0.8 * result.matrix().mean()
assert ex.wait().behavior.accuracy.min() > 0.85
ex.model = "one-sided-rotation"
assert ex.wait().matrix()[15:, 15:].max() < 0.5 * ex.wait().matrix()[0, 15:].min()
ex.transform, ex.steps, ex.model = "scaling", 7, "full-rotation"
assert ex.wait().behavior.accuracy.min() < 0.6
ex.model = "brightness-scale"
assert ex.wait().behavior.accuracy.min() > 0.8
""",
    "02": """
assert all(abs(np.corrcoef(*points)[0, 1] - 0.816) < 0.001 for points in quartet.values())
rows = table.loc[four]
lost = rows.accuracy - rows.worst_accuracy
assert np.ptp(rows.accuracy) < 0.02 and (lost[:3] > 0.2).all() and lost.iloc[3] < 0.03
assert np.sign(rows[["low", "high"]]).values.tolist() == [[0, 0], [-1, 0], [0, 1], [-1, 1]]
assert rows.high.iloc[3] >= 15
turned = table.query("transform == 'rotation'")
assert np.ptp(turned.query("accuracy > 0.85").worst_accuracy) > 0.3
assert (turned.query("high >= 15").computed_loss < 0.05).mean() > 0.5
assert (failing.fault == "one-sided").mean() >= 0.8
""",
    "03": """
assert features.shape[1] > 100 and 10 <= used[(accuracy >= 0.85).argmax()] <= 14
assert cosine_divergence(first, second) > 0.3 and first.all()
assert np.ptp([np.mean((features @ w.T).argmax(1) == labels) for w in (first, second)]) < 0.02
assert abs(cosine_divergence(path.weights, again.weights)) < 1e-9
plain = iw.analyze("no-augmentation", sweep=iw.rotation(steps=11))
names = ("response", "cosine", "l2", "jaccard")
shares = [ex.wait().matrix(name).mean() / plain.matrix(name).mean() for name in names]
assert 0.1 < shares[0] == min(shares) and max(shares) < 1
""",
    "04": """
assert min(iw.point_clouds(**{k: 2}).plain for k in ("rotate", "scale", "shift")) > 1 - 1e-9
assert iw.point_clouds(stretch=3).plain < 0.99
assert abs(iw.cka(a, b) - 0.95) < 0.01 and abs(iw.cka(a, b, debiased=True)) < 0.05
assert np.allclose([suspect(3 * x, y), suspect(x + 5, y)], suspect(x, y))
assert np.isclose(suspect(x, x), 1)
report = iw.testing.check_similarity(suspect)
assert len(report.passed) == 9 and not report.passed["centering"]
""",
    "05": """
assert len(study.ratings) == 0 and "0 of 12" in repr(study)
""",
    "06": """
assert result.behavior.reference_accuracy - result.behavior.accuracy[[0, -1]].min() > 0.1
assert result.check(max_drop=0.02).label == "outside"
off = iw.repair(result, model, photos, off=4)
worst = [each.accuracy.min() for each in (off.before, off.after, repair.after, solved["6.1"].after)]
assert worst[1] < worst[0] + 0.03 < worst[2] < worst[3], worst
""",
}


def with_solutions(cells):
    """After each solution, its code and then the check once more."""
    for at, cell in enumerate(cells):
        yield cell
        if "solution" in cell.metadata.get("tags", ()):
            number = re.search(r"exercise (\d\.\d)", cells[at - 1].source)[1]
            code = re.search(r"```python\n(.*?)```", cell.source, re.DOTALL)[1]
            kept = f"solved = globals().get('solved', {{}}) | {{{number!r}: answer}}"
            yield nbformat.v4.new_code_cell(f"{code}\n{kept}\n{cells[at - 1].source}")


def printed(cell, stream="stdout"):
    return "".join(each.text for each in cell.get("outputs", []) if each.get("name") == stream)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_it_runs_its_exercises_check_and_its_claims_hold(path, tmp_path):
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    for target in re.findall(r"\]\((\S+\.ipynb)\)", "".join(c.source for c in notebook.cells)):
        assert (path.parent / target).exists()
    notebook.cells = [
        *with_solutions(notebook.cells),
        nbformat.v4.new_code_cell(CLAIMS[path.name[:2]]),
    ]
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    checks = [
        printed(cell)[:12].strip() for cell in notebook.cells if "lessons.check" in cell.source
    ]
    assert checks == ["Not answered", "✓ Right."] * 2
    warned = [text for cell in notebook.cells if (text := printed(cell, "stderr"))]
    # Exercise 6.2 analyzes a repair on the images that it has seen, and announces the warning.
    assert ["flatters it" in text for text in warned] == [True] * path.name.startswith("06"), warned
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    ours = [
        at
        for at, data in enumerate(shown)
        if data.get("text/plain", "").startswith("<invwidgets") and "image/png" not in data
    ]
    assert ours
    assert all(len(shown[at + 1].get("image/png", "")) > 20_000 for at in ours)
