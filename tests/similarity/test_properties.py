"""The properties of CKA, and the tool that checks them on anyone's function."""

import numpy as np
import pytest
import torch
from ckatorch import cka_base

import invwidgets as iw
from invwidgets.similarity import cka, properties
from invwidgets.testing import check_similarity


def textbook(x, y, center=lambda z: z - z.mean(0), power=2):
    x, y = center(x), center(y)
    size = np.linalg.norm
    return size(x.T @ y) ** power / (size(x.T @ x) * size(y.T @ y))


def in_place(z):
    z -= z.mean(0)
    return z


def streamed(x, y):
    stream = iw.StreamingCKA(debiased=False)
    for rows in np.array_split(np.arange(len(x)), 3):
        stream.update(x[rows], y[rows])
    return stream.value()


def failures(fn, **options):
    return {name for name, passed in check_similarity(fn, **options).passed.items() if not passed}


@pytest.mark.parametrize("name", properties._CHECKS)
@pytest.mark.parametrize("form", ["features", "gram", "streaming"])
def test_each_property_on_the_waves_and_on_seeded_inputs(name, form, monkeypatch):
    monkeypatch.setattr(cka, "is_tall", lambda *_: form == "features")
    check = properties._CHECKS[name][1]
    for seed in range(3):
        for kind, x, y in properties.example_pairs(seed):
            assert check(streamed if form == "streaming" else iw.cka, x, y, 1e-11) == "", kind


def test_the_waves_give_the_textbook_values():
    for _, x, y in properties.example_pairs(0):
        assert iw.cka(x, y) == pytest.approx(textbook(x, y), abs=1e-13)
        assert 0.01 < textbook(x, y) < 0.999


@pytest.mark.parametrize(
    ("bug", "caught_by"),
    [
        (lambda x, y: textbook(x, y, center=lambda z: z), {"centering", "vectors"}),
        (lambda x, y: textbook(x, y, center=in_place), {"purity"}),
        (lambda x, y: textbook(x, y, power=1), {"identity", "vectors", "isotropic scaling"}),
        (lambda x, y: textbook(x, y) ** 0.5, {"vectors"}),
        (lambda x, y: 1.0, {"vectors", "column scaling"}),
        (lambda x, y: textbook(x[:, : len(x)], y[:, : len(y)]), {"wide form"}),
    ],
    ids=["no centering", "in place", "missing square", "root", "constant", "wide"],
)
def test_planted_bugs_fail_just_what_they_break(bug, caught_by):
    assert failures(bug) == caught_by


def test_the_wrong_axis_is_caught():
    def by_rows(z):
        return z - z.mean(1, keepdims=True)

    assert failures(lambda x, y: textbook(x, y, by_rows)) >= {"centering", "vectors", "rotation"}


def test_sound_functions_pass():
    assert check_similarity(textbook)
    assert check_similarity(lambda x, y: cka_base(torch.from_numpy(x), torch.from_numpy(y)))


@pytest.mark.parametrize("options", [{"debiased": True}, {"kernel": "rbf"}])
def test_the_other_forms_differ_only_on_vectors(options):
    assert failures(lambda x, y: iw.cka(x, y, **options)) == {"vectors"}


def test_the_report_names_each_property_and_survives_errors():
    report = check_similarity(lambda x, y: textbook(x, y) if len(x) > x.shape[1] else 1 / 0)
    assert not report
    lines = repr(report).splitlines()
    assert lines[0] == "pass  identity: features against themselves give 1."
    assert lines[-2].startswith("FAIL  wide form")
    assert "ZeroDivisionError" in lines[-2]
    assert lines[-1] == "8 of 9 properties hold."
    assert failures(lambda x, y: np.nan) == set(report.passed) - {"purity"}
    with pytest.raises(TypeError, match="must be a function"):
        check_similarity(0.5)
