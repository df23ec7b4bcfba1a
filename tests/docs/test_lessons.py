"""The workshop's helpers, apart from the notebooks."""

import numpy as np
import pytest
import torch

import invwidgets as iw
from invwidgets import lessons
from tests.helpers import quietly


def test_only_the_two_right_cells_of_the_matrix_pass(capsys):
    result = quietly("no-augmentation", None, iw.rotation(), samples=100, lambdas=3)
    for value in result.matrix().ravel():
        lessons.grade("2.1", value, result)
    lessons.grade("2.1", result.matrix()[result.values == 0, result.values == 10], result)
    *passed, of_an_array = ["Right" in line for line in capsys.readouterr().out.splitlines()]
    assert of_an_array
    assert np.argwhere(np.reshape(passed, (31, 31))).tolist() == [[15, 25], [25, 15]]


def test_an_exercise_of_ones_own_gets_its_hint_and_no_error(capsys):
    for answer in (..., 2, 3, "two"):
        lessons.check(answer, lambda a: a - 2 == 0, "Count again.")
    assert capsys.readouterr().out.splitlines()[1:] == [
        "✓ Right.",
        *["✕ Not yet. Count again."] * 2,
    ]


@pytest.mark.parametrize("own", ["cat/1.jpg", "Bag/mine.png", "labels.csv"])
def test_photos_are_never_written_among_a_learners_files(own, tmp_path):
    (tmp_path / own).parent.mkdir(exist_ok=True)
    (tmp_path / own).write_text("mine")
    before = set(tmp_path.rglob("*"))
    with pytest.raises(FileExistsError, match="Name a new folder"):
        lessons.save_photos(tmp_path)
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.slow
def test_the_samples_are_the_same_each_time_and_leave_the_random_state_alone():
    state = torch.get_rng_state()
    for make in (lessons.color_sample, lessons.stand_ins):
        (first, _), (again, _) = make(), make()
        assert torch.equal(first[-1].weight, again[-1].weight)
    assert torch.equal(torch.get_rng_state(), state)
