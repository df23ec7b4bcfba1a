import pytest
import torch

from invwidgets.runtime.devices import computing_in
from tests.helpers import coarse_pixels, quietly


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("two_threads")
def test_work_keeps_to_the_granted_cores_and_puts_the_setting_back(
    fashion, monkeypatch, explore_features
):
    monkeypatch.setenv("CPU_LIMIT", "1.0")
    before, seen = torch.get_num_threads(), set()

    def model(images):
        seen.add(torch.get_num_threads())
        return coarse_pixels(images)

    quietly(model, fashion)
    explore_features(model, fashion, background=False).wait()
    assert (seen, torch.get_num_threads()) == ({1}, before)


def uses_tensor_float_32():
    """For matrix products and for convolutions, by the API of the torch in use."""
    if hasattr(torch.backends.cudnn, "conv"):
        parts = torch.backends.cuda.matmul, torch.backends.cudnn.conv
        return [each.fp32_precision == "tf32" for each in parts]
    return [torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32]


@pytest.mark.parametrize("precision", ["highest", "high", "medium"])
def test_tensor_float_32_is_off_during_a_pass_and_left_as_found(precision):
    torch.set_float32_matmul_precision(precision)
    try:
        before = uses_tensor_float_32()
        with computing_in("float32", torch.device("cuda")):
            assert uses_tensor_float_32() == [False, False]
        assert uses_tensor_float_32() == before == [precision != "highest", True]
        assert torch.get_float32_matmul_precision() == precision and torch.backends.cudnn.allow_tf32
    finally:
        torch.set_float32_matmul_precision("highest")


def test_it_stays_off_until_the_last_of_two_overlapping_passes_ends():
    first, second = (computing_in("float32", torch.device("cuda")) for _ in range(2))
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    during = uses_tensor_float_32()
    second.__exit__(None, None, None)
    assert (during, uses_tensor_float_32()) == ([False, False], [False, True])
