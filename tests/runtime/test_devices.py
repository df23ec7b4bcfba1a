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
def test_work_keeps_to_the_granted_cores_and_puts_the_setting_back(fashion, monkeypatch, explore):
    monkeypatch.setenv("CPU_LIMIT", "1.0")
    before, seen = torch.get_num_threads(), set()

    def model(images):
        seen.add(torch.get_num_threads())
        return coarse_pixels(images)

    quietly(model, fashion)
    explore(model, fashion, background=False).wait()
    assert (seen, torch.get_num_threads()) == ({1}, before)


def test_tensor_float_32_is_off_during_a_pass_and_put_back():
    assert torch.backends.cudnn.allow_tf32
    with computing_in("float32", torch.device("cuda")):
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32


def test_it_stays_off_until_the_last_of_two_overlapping_passes_ends():
    first, second = (computing_in("float32", torch.device("cuda")) for _ in range(2))
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    during = torch.backends.cudnn.allow_tf32
    second.__exit__(None, None, None)
    assert (during, torch.backends.cudnn.allow_tf32) == (False, True)
