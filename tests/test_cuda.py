"""The CUDA path against the CPU."""

import numpy as np
import pytest

import invwidgets as iw
from tests.helpers import assert_same, blobs, drifting, of_features, quietly, small_net

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("l1_ratio", [0.1, 1.0])
def test_paths(l1_ratio):
    cpu, gpu = (iw.sparse_path(*blobs(), l1_ratio=l1_ratio, device=d) for d in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu.weights, cpu.weights, atol=1e-8)


@pytest.mark.parametrize("width", [24, 400])
def test_features(width):
    assert_same(*(of_features(*drifting(d=width), device=d) for d in ("cpu", "cuda")), 1e-7)


def test_a_module_stays_on_its_device(fashion):
    model = small_net()
    cpu, gpu = (quietly(model, fashion, device=device) for device in ("cpu", "auto"))
    np.testing.assert_allclose(gpu.matrix(), cpu.matrix(), atol=0.01)
    assert not model[0].weight.is_cuda


def test_a_function_that_needs_the_cpu(fashion):
    net = small_net().eval()[:6]
    cpu, gpu = (quietly(lambda x: net(x), fashion, device=device) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu.matrix(), cpu.matrix(), atol=0.01)
