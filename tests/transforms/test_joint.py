"""Joint sweeps, and the controls of geometric ones."""

import numpy as np
import pytest
import torch
from scipy import ndimage

import invwidgets as iw
from invwidgets.scores.suite import key_of
from invwidgets.transforms.geometric import border_alone, resampling_alone
from invwidgets.transforms.sweep import warp_at
from tests.checks.helpers import as_batch, check, full_check
from tests.helpers import coarse_pixels, quietly

IMAGES = torch.rand(2, 3, 21, 30, generator=torch.Generator().manual_seed(0))


def test_geometric_factors_make_one_warp_in_their_order():
    joint = (
        iw.rotation(values=[0, 30])
        * iw.brightness(values=[0.5, 1])
        * iw.translation(values=[0, 10])
        * iw.scaling(values=[1, 1.25])
    )
    cos, sin, middle = np.cos(np.pi / 6), np.sin(np.pi / 6), np.array([10, 14.5])
    # In (row, column): the output is unscaled, shifted back by 3 pixels, and turned back.
    turn = np.array([[cos, sin], [-sin, cos]])
    matrix, offset = turn / 1.25, middle - turn @ (middle / 1.25 + [0, 3])
    expected = [
        ndimage.affine_transform(plane, matrix, offset, order=1, mode="grid-constant")
        for plane in IMAGES[0].numpy()
    ]
    cell = np.ravel_multi_index((1, 0, 1, 1), (2, 2, 2, 2))
    np.testing.assert_allclose(joint.fn(IMAGES, cell)[0], 0.5 * np.array(expected), atol=1e-5)
    assert torch.equal(joint.fn(IMAGES, joint.identity), IMAGES)


def test_a_common_crop_hides_the_border_of_every_cell():
    joint = iw.rotation(steps=3, border="crop") * iw.translation(steps=3, border="crop")
    ramp = torch.linspace(0, 1, 60).expand(1, 1, 40, 60)
    assert all((joint.fn(ramp, cell).diff(dim=3) > 0).all() for cell in range(9))


def test_the_answer_is_a_grid_with_each_images_worst_case(fashion):
    from invwidgets.models.builtin import load_builtin

    first, second = iw.brightness(values=[0.3, 0.6]), iw.rotation(-20, 20, 3)
    answer, model = (
        full_check("no-augmentation", fashion, first * second),
        load_builtin("no-augmentation"),
    )
    right = np.array(
        [
            [
                model(second.fn(first.fn(as_batch(fashion[0]), a), b)).argmax(1).numpy()
                == fashion[1]
                for b in second.values
            ]
            for a in first.values
        ]
    )
    np.testing.assert_array_equal(answer.scores[..., np.argsort(answer.indices)], right)
    assert answer.worst_case == pytest.approx(right.all((0, 1)).mean())
    np.testing.assert_allclose(answer.drop, answer.reference_score - right.mean(2), atol=1e-12)
    assert (answer.safe_range, answer.breaks_at, answer.interval.shape) == (None, None, (2, 3, 2))
    assert answer.values[1, 2].tolist() == [0.6, 20]
    assert "With each image at its own worst cell" in answer.reason
    assert "safe" not in answer.reason


def test_grids_of_other_values_or_code_have_other_keys():
    def own(scale):
        return iw.Sweep.of(lambda value: lambda image: image * scale * value, [1, 2])

    joints = [
        iw.rotation(steps=3) * other
        for other in (iw.blur(0, 1, 2), iw.blur(0, 2, 2), own(1), own(2))
    ]
    assert len({key_of(each) for each in joints} - {""}) == 4


def test_what_cannot_be_a_grid_is_refused(fashion):
    with pytest.raises(ValueError, match="1,000,000 cells, and the limit is 2,000"):
        iw.rotation(steps=1000) * iw.scaling(steps=1000)
    with pytest.raises(ValueError, match="same border"):
        iw.rotation(border="reflect") * iw.scaling()
    with pytest.raises(TypeError):
        iw.rotation() * 2
    for take in (quietly, iw.explore, iw.survey):
        with pytest.raises(ValueError, match="only check"):
            take("untrained", fashion, iw.flip() * iw.flip(axis="y"))


def test_the_controls_change_no_geometry():
    y, x = torch.meshgrid(torch.linspace(0, 1, 40), torch.linspace(0, 1, 60), indexing="ij")
    ramps, sweep = torch.stack([x, y])[None], iw.rotation(fill=0.5)
    warp = warp_at(sweep, 15)
    np.testing.assert_allclose(resampling_alone(ramps, warp), ramps, atol=8e-3)
    assert (resampling_alone(IMAGES, warp) - IMAGES).abs().mean() > 0.05
    padding, bordered = (sweep.fn(ramps, 15) == 0.5).all(1)[0], border_alone(ramps, warp)
    assert (bordered[0, :, padding] == 0.5).all()
    assert torch.equal(bordered[..., 10:30, 10:50], ramps[..., 10:30, 10:50])


def two_kinds(first, second):
    """400 noisy images of 24 × 24, which differ by class as `first` and `second` do."""
    labels = np.arange(400) % 2
    noise = np.random.default_rng(0).random((400, 24, 24)) / 20
    return np.where(labels[:, None, None], second, first) + noise, labels


CHECKERS = np.indices((24, 24)).sum(0) % 2 * 0.9
LEFT = np.broadcast_to(np.arange(24) < 12, (24, 24)) * 0.5 + 0.2
CASES = {
    "resampling": (lambda x: x[..., 8:16, 8:16].std((1, 2, 3)) - 0.3, 0.45, CHECKERS, 100 / 48),
    "border": (lambda x: x[..., :2].mean((1, 2, 3)) - 0.5, 0.2, 0.8, 25),
    None: (lambda x: x[..., 14:16].mean((1, 2, 3)) - 0.45, LEFT, 0.9 - LEFT, 25),
}


@pytest.mark.parametrize("cause", CASES)
def test_a_loss_is_traced_to_resampling_or_the_border(cause):
    logit, first, second, shift = CASES[cause]
    answer = check(
        lambda x: logit(x)[:, None],
        two_kinds(first, second),
        iw.translation(0, shift, 2),
        head_classes=[0, 1],
    )
    assert answer.label == "outside"
    for each in ("resampling", "border"):
        assert (f"The {each} alone loses" in answer.reason) == (each == cause)
    assert any(note.startswith("Controls at") for note in answer.notes)


@pytest.mark.parametrize(
    "sweep", [iw.flip(), iw.blur(0, 9, 2), iw.rotation(0, 60, 2, interpolation="smooth")]
)
def test_there_is_no_control_where_resampling_cannot_be_to_blame(fashion, sweep):
    answer = check(coarse_pixels, fashion, sweep, task="embedding")
    assert answer.label == "outside"
    assert "Controls" not in " ".join(answer.notes)
