"""Each notebook runs without a browser: with wrong and right answers, and then again as it is."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

import invwidgets as iw

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))

# What the text says, tried in the notebook's own kernel after its last cell.
CLAIMS = {
    "01": """
assert 0.905 <= check.reference_score < 0.915 and 0.3 < check.drop.max() < 0.32
assert all(control.drop < 0.02 for control in check._findings.controls) and check._findings.controls
pictures = lambda: turntable._grid.cards[0]["groups"][0]["pictures"]
assert pictures()[0]["caption"] in ("Sandal", "Sneaker", "Ankle boot")
held = []
for turntable.image in [turntable.image, *range(10)]:
    marks = []
    for turntable.angle in (-15, 0, 15):
        marks.append(pictures()[1]["marked"])
    held.append(marks)
assert held[0][1:] == [False, True] and [False] * 3 in held
assert len(turntable._grid.cards) == 2
early = iw.check("no-augmentation", sweep=sweep, max_drop=0.03)
assert 30 < early.scalars()["images"] < 70 and answer_1_1.drop.max() < 0.01
rows = live.wait().table().set_index("transform")
assert rows.label["rotation"] == "within" and rows["drop"]["translation"] > 0.2
assert (rows.label == "not applicable").sum() == 2 and len(tiles) == 1600
shirts = blurred.slices.iloc[0]
assert (blurred.label, shirts.slice) == ("outside", "Shirt") and shirts["drop"] > 0.3
assert 0.04 < blurred.drop[1] < 0.07
assert np.allclose(answer_1_2, (1, 1.2))
assert color_audit["white_balance"].drop[0] > 0.05 and color_audit["rotation"].label == "within"
""",
    "02": """
assert all(abs(np.corrcoef(*points)[0, 1] - 0.816) < 0.001 for points in quartet.values())
assert result.weights.shape[-1] == 128 and abs(matrix[15, 30] - 0.35) < 0.02
assert matrix[0, 30] < matrix[15].max() and matrix.max() < 0.38
rows = table.loc[four]
lost = rows.accuracy - rows.worst_accuracy
assert np.ptp(rows.accuracy) < 0.02 and (lost[:3] > 0.2).all() and lost.iloc[3] < 0.03
assert np.sign(rows[["low", "high"]]).values.tolist() == [[0, 0], [-1, 0], [0, 1], [-1, 1]]
turned, survey = table.query("transform == 'rotation'"), iw.load_survey()
assert len(turned) == 200 and np.ptp(turned.query("accuracy > 0.85").worst_accuracy) > 0.3
peaks = turned.index.to_series().map(lambda name: survey.matrix(name)[15].max())
ranges = peaks.groupby(turned.computed_label).quantile([0.1, 0.9]).round(2).tolist()
assert ranges == [0.14, 0.25, 0.24, 0.47]
""",
    "03": """
assert features.shape[1] > 100
right = ((features @ path.weights.transpose(0, 2, 1) + path.bias[:, None]).argmax(2) == labels)
assert 10 <= (path.weights != 0).sum(2).mean(1)[(right.mean(1) >= 0.85).argmax()] <= 14
assert 0.4 < cosine_divergence(first, second) < 0.6 and apart < 1e-9
assert np.ptp([np.mean((features @ w.T).argmax(1) == labels) for w in (first, second)]) < 0.02
names = ("response", "cosine", "l2", "jaccard")
peaks = [[each.matrix(name)[5].max() for name in names] for each in (steady, plain)]
assert np.allclose(peaks, [[0.22, 0.35, 0.59, 0.61], [0.36, 0.48, 0.69, 0.72]], atol=0.012)
assert abs(answer_3_2 - 0.12) < 0.006
assert abs(plain.associativity("cosine", merge="magnitude") - 0.17) < 0.006
assert iw.load_survey().table().associativity.quantile([0.1, 0.5, 0.9]).round(2).tolist() == [
    0.02, 0.08, 0.18
]
ex.model, ex.divergence = "one-sided-rotation", jaccard
assert ex.wait().matrix()[5:, 5:].max() < 0.5 * ex.wait().matrix()[0, 5:].min()
assert np.allclose(ex.wait().matrix(jaccard), ex.wait().matrix("jaccard"))
""",
    "04": """
assert min(iw.point_clouds(**{k: 2}).plain for k in ("rotate", "scale", "shift")) > 1 - 1e-9
assert iw.point_clouds(stretch=3).plain < 0.99
assert abs(iw.cka(a, b) - 0.95) < 0.01 and abs(iw.cka(a, b, debiased=True)) < 0.05
assert np.allclose([suspect(3 * x, y), suspect(x + 5, y)], suspect(x, y))
assert np.isclose(suspect(x, x), 1)
report = iw.testing.check_similarity(suspect)
assert len(report.passed) == 9 and not report.passed["centering"]
survey = iw.load_survey()
turned = survey.table().query("transform == 'rotation'")
lowest = turned.name.map(lambda name: survey.matrix(name, "cka")[15].min())
assert lowest.groupby(turned.computed_label).median().round(2).tolist() == [0.95, 0.89]
first = iw.analyze("no-augmentation", sweep=iw.rotation(steps=3))
assert abs(first.cka()[1].min() - 0.82) < 0.006
""",
    "05": """
survey = iw.load_survey()
rated = survey.table().query("computed_label != 'near chance'")
rated["cell"] = [survey.matrix(name)[survey._summary(name).cell] for name in rated.name]
typical = rated.groupby(["transform", "computed_label"])[["cell", "associativity"]].median()
assert np.allclose(typical.T, [
    [0.14, 0.23, 0.20, 0.32, 0.25, 0.38], [0.02, 0.04, 0.09, 0.11, 0.11, 0.15]
], atol=0.006)
assert "0 of 12" in repr(examples) and "0 of 12" in repr(evidence)
for study in (examples, evidence):
    for _ in range(12):
        assert "right answers" not in str(examples._grid.cards[0].get("header"))
        study.answer("variant")
assert "right answers" in examples._grid.cards[0]["header"]
assert examples._download.text.count('"answer"') == 24
""",
    "06": """
import re
accuracy = lambda preview: float(re.search(r"Right on ([\\d.]+)", str(preview))[1])
assert accuracy(wrong) < accuracy(right) - 10
assert before.label == "outside" and 0.2 < before.drop.max() < 0.3
assert 0.35 < result.diagnosis.new_head / result.diagnosis.lost < 0.7
off = iw.repair(result, model, photos, off=4)
worst = [each.accuracy.min() for each in (off.before, off.after, repair.after, answer_6_1.after)]
assert worst[1] < worst[0] + 0.03 < worst[2] < worst[3] > worst[0] + 0.15, worst
assert answer_6_2.label == "outside" and answer_6_2.drop.max() < before.drop.max()
""",
}

# What learners plausibly give, with a part of the hint that they should get.
WRONG = {
    "1.1": {
        "check": "no-augmentation",
        "iw.check('full-rotation', sweep=sweep, max_drop=0.2)": "20 points",
        "iw.check('full-rotation', sweep=iw.rotation(-5, 5, 3), max_drop=0.02)": "sweep",
        "iw.check('full-rotation', sweep=sweep, max_drop=0.02, samples=50)": "inconclusive",
        "iw.check('full-rotation', max_drop=0.02, samples=50)": "other angles",
        "'within'": "iw.check returns",
    },
    "1.2": {
        "(0.9, 1.2)": "still open",
        "[0.8, 1.2]": "not shown to hold",
        "(1.1, 1.2)": "untransformed tiles",
        "(1, 1.1)": "A box above yours",
        "1.2": "two numbers",
    },
    "2.1": {
        "matrix[0, 10]": "−15° with −5°",
        "matrix[15, 24]": "0° with 9°",
        "matrix[15, 5]": "−10° with 0°",
        "matrix[15, 15]": "on the diagonal",
        "round(matrix[15, 25], 2)": "unrounded",
        "matrix[15]": "one number",
    },
    "2.2": {"four[0]": "both sides", "four[1]": "negative", "four[3]": "both sides", "2": "name"},
    "3.1": {
        "lambda a, b: ...": "three dots",
        "lambda a, b: 1 - jaccard(a, b)": "Subtract",
        "lambda a, b: np.mean((a != 0) != (b != 0))": "divide by",
        "lambda a, b: 1 - np.sum((a > 0) & (b > 0)) / np.sum((a > 0) | (b > 0))": "negative",
        "lambda a, b: 1 - np.count_nonzero(a * b) / np.count_nonzero(a + b)": "cancel",
        "lambda a, b: np.mean([*map(jaccard, np.atleast_2d(a), np.atleast_2d(b))])": "whole array",
        "lambda a, b: 1 - sum((a != 0) & (b != 0)) / sum((a != 0) | (b != 0))": "several numbers",
        "lambda a, b: 1 - np.sum(a & b) / np.sum(a | b)": "True and False",
        "0.5": "a function",
    },
    "3.2": {
        "plain.associativity('cosine', merge='magnitude')": "no-augmentation",
        "steady.associativity()": "magnitude",
        "'lower'": "one number",
    },
    "4.1": {
        "x + 5": "hardly",
        "x * [9, 1, 1, 1, 1]": "true CKA",
        "x[::-1]": "true CKA",
        "x[:, 0]": "shape",
    },
    "4.2": {
        "suspect": "centering",
        "lambda x, y: suspect(x - x.mean(0), y)": "in the same way",
        "lambda x, y: 1.0": "fails",
        "lambda x, y: mended(np.subtract(x, x.mean(0), out=x), y)": "caller's arrays",
        "lambda x, y: suspect(x - x.mean(1), y - y.mean(1))": "one for each column",
        "lambda x, y: suspect(*(z - z.mean(1, keepdims=True) for z in (x, y)))": "other axis",
        "lambda x, y: mended(x - x.mean(axs=0), y)": "Call it yourself",
        "mended(x, y)": "without brackets",
    },
    "5.1": {
        "0.72": "two parts",
        "0.04": "Divide",
        "0.08 / 0.36": "two parts",
        "0.68": "by luck",
        "12.5": "percent",
        "'0.125'": "number",
    },
    "5.2": {"-1": "never looks", "0": "never looks", "True": "one number"},
    "6.1": {"repair": "head at most", "'fine_tune'": "iw.repair returns"},
    "6.2": {
        "before": "another model",
        "iw.check(answer_6_1.model, photos, sweep, stop_early=False)": "another model",
        "iw.check(torch.export.export(model, (torch.rand(2, 1, 28, 28),), dynamic_shapes=[{0: "
        "torch.export.Dim.DYNAMIC}]).module(), photos, sweep, stop_early=False)": "file's scores",
        "iw.check(loaded, photos, sweep)": "stopped early",
        "iw.check(loaded, photos, iw.rotation(steps=3))": "another sweep",
        "loaded": "iw.check returns",
    },
}
FOR_ANY_EXERCISE = ("None", "object()", "float('nan')")


def with_answers(cells):
    """Each cell, and after each solution its code, its grading, and that of the wrong answers.

    With each comes what it should print, or None.
    """
    for at, cell in enumerate(cells):
        tags = cell.metadata.get("tags", ())
        yield cell, "Not yet|Not answered" if "exercise" in tags else None
        if "solution" in tags:
            grading = cells[at - 1].source.splitlines()[-1]
            number, name = re.fullmatch(r'lessons.grade\("(.*?)", (\w+).*', grading).groups()
            assert name == f"answer_{number.replace('.', '_')}"
            code = re.search(r"```python\n(.*?)```", cell.source, re.DOTALL)[1]
            yield new_code_cell(f"{code}{grading}"), "✓ Right"
            for wrong, hint in (WRONG[number] | dict.fromkeys(FOR_ANY_EXERCISE, "")).items():
                yield new_code_cell(grading.replace(name, wrong)), f"✕ Not yet.*{re.escape(hint)}"


def printed(cell, stream="stdout"):
    return "".join(each.text for each in cell.get("outputs", []) if each.get("name") == stream)


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_it_runs_twice_its_exercises_are_graded_and_its_claims_hold(path, tmp_path):
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    for target in re.findall(r"\]\((\S+\.ipynb)\)", "".join(c.source for c in notebook.cells)):
        assert (path.parent / target).exists()
    (tmp_path / "photos").mkdir()
    again = [new_code_cell(cell.source) for cell in notebook.cells if cell.cell_type == "code"]
    answered = list(with_answers(notebook.cells))
    claims = new_code_cell(f"import numpy as np\n{CLAIMS[path.name[:2]]}")
    notebook.cells = [*(cell for cell, _ in answered), claims, *again]
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    assert [expected for _, expected in answered].count("✓ Right") == 2
    for cell, expected in answered:
        if expected:
            assert re.search(expected, printed(cell)), cell.source
            assert "Error" not in printed(cell)
    assert not list((tmp_path / "photos").iterdir())
    # Exercise 6.2 checks a repair on the images that it has seen, and announces the warning.
    warned = {"flatters it" in text for cell in notebook.cells if (text := printed(cell, "stderr"))}
    assert warned == ({True} if path.name.startswith("06") else set())
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    ours = [
        at
        for at, data in enumerate(shown)
        if data.get("text/plain", "").startswith("<invwidgets") and "image/png" not in data
    ]
    assert ours
    assert all(len(shown[at + 1].get("image/png", "")) > 15_000 for at in ours)


OWN_MODEL = """
from pathlib import Path
import numpy as np
from PIL import Image

class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = torch.nn.Conv2d(3, 8, 4, stride=4), torch.nn.Linear(8 * 2 * 2, 2)

    def forward(self, batch):
        return self.head(self.body(batch).relu().view(batch.size(0), -1))

model, photos = Network(), Path("photos")
with torch.no_grad():  # It tells red from blue.
    for parameter in model.parameters():
        parameter.mul_(0.01)
    model.body.weight[0, 0] = model.body.weight[1, 2] = 1
    model.head.weight[1, :4] = model.head.weight[0, 4:8] = 1
for number in range(200):
    name, tint = [("red", (127, 0, 0)), ("blue", (0, 0, 127))][number % 2]
    pixels = np.random.default_rng(number).integers(128, size=(30, 40, 3)) + tint
    (photos / name).mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype("uint8")).save(photos / name / f"{number}.jpg")
size = 8"""


OWN_TASK = f"""
import sys; sys.path.append({str(Path(__file__).parents[2])!r})
from tests.engine.models import *
size, sweep = None, iw.brightness(0.5, 1, 3)
"""
OWN_MODELS = {
    "color": f'{OWN_MODEL}\nsetup, cure, sweep = {{}}, "refit", iw.rotation(-15, 15, steps=3)',
    "retrieval": OWN_TASK
    + 'model, photos, setup, cure = Centered(), things(), {"task": "retrieval"}, "adapt"',
    "segmentation": OWN_TASK
    + 'model, photos, setup, cure = Discs(), discs(), {"task": "segmentation"}, "refit"',
    "detection": OWN_TASK
    + "from tests.detection.scenes import *\n"
    + 'model, photos, setup, cure = detector, scenes(160), {"task": "detection"}, "threshold"',
}


@pytest.mark.slow
@pytest.mark.parametrize("own", OWN_MODELS)
def test_the_last_notebook_takes_ones_own_model_of_any_task(tmp_path, own):
    notebook = nbformat.read(NOTEBOOKS[-1], 4)
    (first,) = (cell for cell in notebook.cells if "lessons.stand_ins()" in cell.source)
    first.source = first.source.partition("model, photos =")[0] + OWN_MODELS[own]
    kept = [(c, said) for c, said in with_answers(notebook.cells) if "✕" not in (said or "")]
    if own == "detection":  # A plain function cannot be fine-tuned.
        kept = [(cell, said) for cell, said in kept if '"fine_tune"' not in cell.source]
    notebook.cells = [*(cell for cell, _ in kept), new_code_cell("repairer.wait()")]
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    solutions = [cell for cell, said in kept if said == "✓ Right"]
    assert [printed(cell).strip() for cell in solutions] == ["✓ Right."] * (
        2 - (own == "detection")
    )


def test_every_entry_of_a_menu_is_explained():
    gallery, explorer = iw.gallery(), iw.explore(samples=50, lambdas=2, state={"steps": 2})
    menus = [
        [
            *gallery._inputs.widgets["matrix"]._options_labels,
            "share lost in transfer",
            "associativity",
        ],
        explorer._controls.inputs.widgets["transform"]._options_labels,
    ]
    for path, entries in zip(NOTEBOOKS[1:3], menus, strict=True):
        text = path.read_text("utf-8").replace("*", "").lower()
        assert [each for each in entries if each.lower() not in text] == []
    gallery.close()
    explorer.close()


# The field's words. A notebook puts each in italics where it explains it.
TERMS = (
    *("model", "class", "label", "training", "accuracy", "transform", "sweep", "invariant"),
    *("variant", "fit", "point", "magnitude", "entry", "calibration", "isotropic"),
    *("interval", "audit", "augmentation", "padding", "resampling", "fragile", "feature", "weight"),
    *("head", "divergence", "invariance matrix", "reference model", "verdict", "flip rate"),
    *("probe", "seed", "λ", "sparse", "path", "combined", "associativity", "CKA", "debiased", "κ"),
    *("rater", "held out", "held-out", "diagnosis", "fine-tuning", "dense", "batch", "layer"),
    *("CNN", "network", "classifier", "linear", "logistic", "gradient", "convolutional", "epoch"),
    *("logit", "embedding", "optimum", "penalty", "elastic", "correlation", "kernel alignment"),
)
SPELLED_OUT = {"held-out": "held out", "kernel alignment": "CKA", "convolutional": "CNN"}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_each_term_is_explained_in_the_paragraph_that_first_uses_it(path):
    cells = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown"]
    text = re.sub(r"```.*?```|`.*?`|\[.*?\]\(.*?\)", "", "\n\n".join(cells), flags=re.DOTALL)
    paragraphs = [each for each in text.split("\n\n") if not each.startswith("#")]
    unexplained = []
    for term in TERMS:
        first = next(
            (at for at, p in enumerate(paragraphs) if re.search(rf"(?i)\b{term}", p)), None
        )
        if first is not None:
            so_far = "\n".join(paragraphs[: first + 1]).replace("**", "")
            explained = " ".join(re.findall(r"\*(.+?)\*", so_far)).lower()
            if SPELLED_OUT.get(term, term).lower() not in explained:
                unexplained.append(term)
    assert unexplained == []
