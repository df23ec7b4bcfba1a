import re
from pathlib import Path

import hoggorm
import numpy as np
import pandas as pd
import pytest
import torch
from ckatorch import cka_base
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.stats import ortho_group

import invwidgets as iw
from invwidgets.similarity import hsic
from tests.helpers import drifting, of_features, related

FORMS = [(kernel, debiased) for kernel in ("linear", "rbf") for debiased in (False, True)]


@pytest.mark.parametrize(("kernel", "debiased"), FORMS)
@pytest.mark.parametrize("shape", [(81, 5, 9), (41, 200, 300), (1101, 700, 500)])
def test_agrees_with_ckatorch(kernel, debiased, shape):
    x, y = related(*shape)
    expected = cka_base(torch.tensor(x), torch.tensor(y), kernel, debiased, threshold=0.7)
    assert iw.cka(x, y, kernel, debiased, 0.7) == pytest.approx(float(expected), abs=1e-8)


def test_rbf_follows_its_definition():
    x, y = related(40, 3, 4)
    center = np.eye(40) - 1 / 40
    k, m = (
        center @ np.exp(-d / (2 * 0.5**2 * np.median(d))) @ center
        for d in (cdist(z, z, "sqeuclidean") for z in (x, y))
    )
    expected = np.sum(k * m) / np.linalg.norm(k) / np.linalg.norm(m)
    assert iw.cka(x, y, "rbf", threshold=0.5) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(("kernel", "debiased"), FORMS)
def test_invariances(kernel, debiased):
    x, y = related(60, 6, 4)
    before = x.copy()

    def measure(changed):
        return iw.cka(changed, y, kernel, debiased)

    value = measure(x)
    assert iw.cka(x, x, kernel, debiased) == pytest.approx(1)
    for same in (x @ ortho_group.rvs(6, random_state=0), x + 1e6, x * 1e-20, x * -1e20, x[:, ::-1]):
        assert measure(same) == pytest.approx(value, abs=1e-7)
    assert iw.cka(x * [30, 1, 1, 1, 1, 1], x, kernel, debiased) < 0.7
    np.testing.assert_array_equal(x, before)


def test_vectors_give_the_squared_correlation():
    x, y = (column[:, 0] for column in related(50, 1, 1))
    assert iw.cka(x, y) == pytest.approx(np.corrcoef(x, y)[0, 1] ** 2)


def test_debiasing_removes_the_likeness_of_unrelated_wide_features():
    x, y = np.random.default_rng(0).normal(size=(2, 100, 2048)).astype(np.float32)
    assert iw.cka(x, y) > 0.9
    assert abs(iw.cka(torch.tensor(x, requires_grad=True), y, debiased=True)) < 0.05


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [{"n": 600, "d": 8}, {"n": 120, "d": 200}], ids=str)
def test_the_sweep_matrix_equals_cka_pair_by_pair(shape, dtype):
    features, labels, values = drifting(**shape)
    features = (features + 100).astype(dtype)
    result = of_features(features, labels, values, lambdas=3)
    for debiased in (False, True):
        expected = [[iw.cka(x, y, debiased=debiased) for x in features] for y in features]
        atol = 1e-6 if dtype == np.float32 else 1e-11
        np.testing.assert_allclose(result.cka(debiased=debiased), expected, atol=atol)


def test_agrees_with_the_rv_coefficient():
    x, y = related(70, 9, 120)
    assert iw.cka(x, y) == pytest.approx(hoggorm.RVcoeff([x - x.mean(0), y - y.mean(0)])[0, 1])


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


KINDS = {
    "list": np.ndarray.tolist,
    "integers": lambda z: z.astype(np.int16),
    "float16": lambda z: z.astype(np.float16),
    "big-endian": lambda z: z.astype(">f4"),
    "read-only": read_only,
    "column-major": np.asfortranarray,
    "reversed": lambda z: z[:, ::-1],
    "matrix": lambda z: z.view(np.matrix),
    "tensor with a gradient": lambda z: torch.tensor(z, requires_grad=True) * 1,
    "bfloat16": lambda z: torch.tensor(z).bfloat16(),
    "sparse tensor": lambda z: torch.tensor(z).to_sparse(),
    "sparse matrix": sparse.csr_array,
    "frame": pd.DataFrame,
    "mixed frame": lambda z: pd.DataFrame(z).astype({0: "Int64", 1: "float32"}),
    "maps": lambda z: z.reshape(-1, 3, 2, 4),
    "channels last": lambda z: torch.tensor(z).view(-1, 2, 4, 3).permute(0, 3, 1, 2),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("measure", [iw.cka, iw.svcca, iw.pwcca, iw.procrustes])
def test_every_form_of_input(measure, kind, monkeypatch):
    monkeypatch.setattr(hsic, "_COLUMNS", 7)
    x, y = (np.round(5 * z) for z in related(130, 24, 5))
    expected, given = measure(x, y), KINDS[kind](x.copy())
    assert measure(given, y) == pytest.approx(expected, abs=1e-10)
    assert repr(given) == repr(KINDS[kind](x.copy()))


def test_a_series_and_flags_are_vectors():
    x, y = (column[:, 0] for column in related(50, 1, 1))
    assert iw.cka(pd.Series(x), y > 0) == pytest.approx(np.corrcoef(x, y > 0)[0, 1] ** 2)


@pytest.mark.parametrize("shape", [(200, 4, 3), (30, 50, 40)])
@pytest.mark.parametrize(("kernel", "debiased"), FORMS)
def test_float32_far_from_zero_or_one(shape, kernel, debiased):
    x, y = (np.round(8 * z) / 8 for z in related(*shape))
    for changed in (x + 1e6, x * 1e-20, x * 1e20):
        found = iw.cka(changed.astype(np.float32), y, kernel, debiased)
        assert found == pytest.approx(iw.cka(x, y, kernel, debiased), abs=1e-6)


X, Y = related(60, 3, 4)
HOLED = np.where(np.arange(60)[:, None] == 17, np.nan, X)


@pytest.mark.parametrize(
    "measure", [iw.cka, iw.svcca, iw.pwcca, iw.procrustes, iw.cka_interval, iw.cka_test]
)
@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.full((60, 3), 0.1), Y, "x is constant"),
        (X, Y[:59], "x has 60 rows and y has 59"),
        (X, HOLED, "y contain NaN or infinity, first in row 17"),
        (np.nan_to_num(HOLED, nan=np.inf), Y, "first in row 17"),
        (pd.DataFrame(HOLED).astype("Float64"), Y, "first in row 17"),
        (pd.DataFrame(X).assign(name="cat"), Y, "column 'name' of x"),
        (pd.DataFrame(X), pd.DataFrame(Y)[::-1], "another order"),
        (X[:1], Y[:1], "Give at least"),
        (X[:, :0], Y, "a column"),
        (X * 1j, Y, "real numbers"),
    ],
)
def test_bad_input(measure, x, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        measure(x, y)


def test_the_manuals_examples_run(capsys):
    page = (Path(__file__).parents[2] / "docs" / "similarity.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    printed = capsys.readouterr().out
    assert printed.startswith("0.95")
    assert "7 of 9 properties hold" in printed


@pytest.mark.parametrize("measure", [iw.cka, iw.procrustes, iw.svcca, iw.pwcca])
@pytest.mark.parametrize("columns", [1, 5])
def test_reversed_arrays_give_what_their_copies_give(measure, columns):
    x, y = np.random.default_rng(0).normal(size=(2, 80, columns))
    for view in (x[::-1], x[:, ::-1], x[::-1, ::-1]):
        assert measure(view, y) == pytest.approx(measure(view.copy(), y))
