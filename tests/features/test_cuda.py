"""The CUDA path against the CPU."""

import numpy as np
import pytest
import torch

import invwidgets as iw
from invwidgets.features.spill import SpillStore
from invwidgets.transforms.builtin import SWEEPS
from tests.helpers import (
    assert_same,
    blobs,
    coarse_pixels,
    drifting,
    of_features,
    quietly,
    related,
    seeded,
    small_net,
)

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


@pytest.mark.parametrize("name", SWEEPS)
def test_transforms(name):
    images, sweep = seeded(lambda: torch.rand(4, 3, 32, 32)), SWEEPS[name]()
    cpu, gpu = (sweep.fn(images.to(d), sweep.values[0].item()) for d in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu.cpu(), cpu, atol=1e-4)


def test_images_travel_once_and_features_stay(fashion, monkeypatch):
    sent, kept, pin, keep = [], [], torch.Tensor.pin_memory, SpillStore.keep
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda t: sent.append(len(t)) or pin(t))
    monkeypatch.setattr(
        SpillStore, "keep", lambda shelf, z: kept.append(z.is_cuda) or keep(shelf, z)
    )
    quietly(small_net(), fashion, device="cuda")
    assert (sent, kept) == ([250, 150], [True] * 3)


def test_running_out_of_memory_for_real(fashion):
    share = torch.cuda.mem_get_info()[0] // 100

    def greedy(images):
        torch.empty(len(images) * share, dtype=torch.uint8, device="cuda")
        return coarse_pixels(images)

    gpu, cpu = quietly(greedy, fashion), quietly(coarse_pixels, fashion, device="cpu")
    np.testing.assert_allclose(gpu.matrix(), cpu.matrix(), atol=1e-3)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_reduced_precision(fashion, precision):
    cpu = quietly(small_net(), fashion, device="cpu")
    gpu = quietly(small_net(), fashion, device="cuda", precision=precision)
    np.testing.assert_allclose(gpu.cka(), cpu.cka(), atol=0.01)


def test_the_explorer(explore):
    cpu, gpu = (explore(device=device).wait() for device in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu.matrix(), cpu.matrix(), atol=1e-3)


@pytest.mark.parametrize(
    "measure", [iw.cka, iw.svcca, iw.pwcca, iw.procrustes, iw.cka_interval, iw.cka_test]
)
def test_measures_of_tensors_on_the_gpu(measure):
    x, y = related(200, 8, 5)
    assert measure(torch.tensor(x, device="cuda"), y) == pytest.approx(measure(x, y))


def test_the_depth_profile(fashion):
    cpu, gpu = (iw.depth_profile(small_net(), fashion, device=d) for d in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu.matrix, cpu.matrix, atol=1e-4)
