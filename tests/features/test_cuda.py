"""The CUDA path against the CPU: on a real GPU where there is one, and else on a pretend one."""

import threading
from importlib import metadata

import numpy as np
import pytest
import torch
from distributed import Client
from scipy import ndimage
from torch import nn

import invwidgets as iw
from invwidgets.analysis import stages
from invwidgets.cli import doctor, main, speed_test
from invwidgets.features.spill import SpillStore
from invwidgets.sparse import fit
from invwidgets.surveys import worker
from invwidgets.transforms.builtin import SWEEPS
from tests.detection.scenes import detector, scenes
from tests.engine.models import IMAGES, LEVELS, TAGS, Centered, Discs, discs, gauge, tagger, things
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

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("gpu")]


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
    with monkeypatch.context() as patch:  # It must end before the pretend GPU's own patches do.
        patch.setattr(torch.Tensor, "pin_memory", lambda t: sent.append(len(t)) or pin(t))
        patch.setattr(SpillStore, "keep", lambda store, z: kept.append(z.is_cuda) or keep(store, z))
        quietly(small_net(), fashion, device="cuda", preprocess="none")
    assert (sent, kept) == ([250, 150], [True] * 3)


def test_running_out_of_memory_for_real(fashion, gpu):
    if gpu:
        pytest.skip("there is no real GPU")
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
def test_measures_of_tensors_on_the_gpu(measure, gpu):
    x, y = related(200, 8, 5)
    there = torch.tensor(x, device="cuda")
    assert measure(there, y) == pytest.approx(measure(x, y))
    if gpu:
        gpu.free_bytes, gpu.lacks_memory = 2**12, lambda name, tensor: True
        assert measure(there, y) == pytest.approx(measure(x, y))


@pytest.mark.parametrize("measure", ["cka", "procrustes"])
def test_the_depth_profile(fashion, gpu, measure):
    def profile(device):
        return iw.depth_profile(
            small_net(), fashion, measure=measure, device=device, progress=False
        ).matrix

    expected = profile("cpu")
    np.testing.assert_allclose(profile("cuda"), expected, atol=1e-4)
    if gpu:
        gpu.free_bytes = 2**15
        gpu.lacks_memory = lambda _, each: each.dtype == torch.float64 and each.numel() > 4000
        np.testing.assert_allclose(profile("cuda"), expected, atol=1e-4)


MEAN = torch.full((1, 1, 1), 0.2)


def in_scipy(images, angle):
    return ndimage.rotate(images.numpy(), angle, (2, 3), False, order=1) if angle else images


class WithTensors(nn.Module):
    """One tensor is a plain attribute, which can be moved. With `hidden`, another cannot be."""

    def __init__(self, hidden=False):
        super().__init__()
        self.net, self.gain, self.hidden = small_net(), torch.full((1, 1, 1), 0.9), hidden

    def forward(self, images):
        return self.net(images * self.gain - (MEAN if self.hidden else 0))


class MakesATensor(WithTensors):
    def forward(self, images):
        return self.net(images + torch.full((1, 1, 1), 0.1, device=images.device))


def exported_on_the_cpu():
    shapes = [{0: torch.export.Dim.AUTO}]
    return torch.export.export(
        MakesATensor().eval(), (torch.rand(2, 1, 28, 28),), dynamic_shapes=shapes
    ).module()


@pytest.fixture(scope="module")
def exported():
    return exported_on_the_cpu()


USERS_CODE = {
    "preprocess": ("preprocess", lambda: small_net(), {"preprocess": lambda x: x.mul_(2) - MEAN}),
    "sweep": (
        "the transform 'in_scipy'",
        small_net,
        {"sweep": iw.Sweep(in_scipy, [-9, 0, 9], identity=0)},
    ),
    "attribute": ("", WithTensors, {}),
    "global": ("the model", lambda: WithTensors(hidden=True), {}),
    "export": ("the model", None, {"task": "classification"}),
}


@pytest.mark.parametrize("kind", USERS_CODE)
def test_what_works_on_the_cpu_works_under_auto(exported, fashion, kind):
    part, build, options = USERS_CODE[kind]
    model, data = build() if build else exported, (fashion[0][:150], fashion[1][:150])
    options = {"sweep": iw.rotation(-10, 10, 3), "progress": False} | options
    cpu, auto = (iw.analyze(model, data, **options, lambdas=3, device=d) for d in ("cpu", "auto"))
    np.testing.assert_allclose(auto.cka(), cpu.cka(), atol=1e-3)
    check = iw.check(model, data, **options)
    for said in (str(auto), check.description):
        assert (f"Device: cuda:0, but the CPU for {part}." if part else "Device: cuda:0.") in said
    if part:
        with pytest.raises(ValueError, match=f"(?i){part} fails on the GPU"):
            iw.check(model, data, **options, device="cuda")


def test_a_fault_that_the_cpu_has_too_is_not_blamed_on_the_gpu(fashion):
    with pytest.raises(ZeroDivisionError):
        quietly(small_net(), fashion, iw.Sweep(lambda *_: 1 / 0, [1, 2]), device="cuda")
    with pytest.raises(ValueError, match="The model failed on images of shape"):
        quietly(small_net(), fashion, size=20, device="cuda")


def test_a_card_without_kernels_is_passed_over(fashion, pretended):
    pretended.has_kernels = False
    assert "Device: cpu. torch finds a GPU, but cannot compute" in str(
        quietly(small_net(), fashion)
    )
    with pytest.raises(ValueError, match="no kernel image"):
        quietly(small_net(), fashion, device="cuda")


def test_the_cpu_fits_on_a_thread_unless_the_gpu_is_asked_for_or_faster(fashion, monkeypatch):
    fits, together = [], stages.fit_paths
    monkeypatch.setattr(
        stages,
        "fit_path",
        lambda m, *rest: (
            fits.append((m.gram.is_cuda, threading.current_thread().name)) or fit.fit_path(m, *rest)
        ),
    )
    monkeypatch.setattr(
        stages, "fit_paths", lambda m, *rest: fits.append(len(m)) or together(m, *rest)
    )
    auto = quietly(small_net(), fashion)
    assert not any(on_gpu for on_gpu, _ in fits)
    assert sum(name.startswith("invwidgets-fit") for _, name in fits) == 3
    fits.clear()
    assert_same(quietly(small_net(), fashion, device="cuda"), auto, 1e-6)
    assert 3 in fits and all(each == 3 or each[0] for each in fits)
    assert not fit.fits_on_gpu(torch.device("cuda"), 2048, 31 * 10 * 20, False)


def test_the_batched_solver_seldom_waits_for_the_device(pretended):
    features, labels = blobs(n=600, d=400, classes=5)
    iw.sparse_path(features, labels, device="cuda")
    assert pretended.calls["baddbmm"] > 100 and pretended.waits < 40


@pytest.mark.parametrize("operation", ["grid_sample", "conv2d"])
@pytest.mark.parametrize("error", [torch.OutOfMemoryError, RuntimeError])  # TorchScript's is plain.
def test_batches_are_halved_when_memory_runs_out(fashion, pretended, operation, error):
    hit = []

    def lacks_memory(name, tensor):
        image_axis = 1 if operation == "grid_sample" else 0  # It takes images as channels.
        hit.append(name == operation and tensor.shape[image_axis] > 40)
        return hit[-1]

    expected = quietly(small_net(), fashion, device="cpu")
    pretended.lacks_memory, pretended.error = lacks_memory, error
    assert_same(quietly(small_net(), fashion, device="cuda"), expected, 1e-4)
    assert any(hit)


def test_fits_that_would_not_have_room_are_the_cpus_from_the_start(fashion, pretended):
    expected = quietly(small_net(), fashion, device="cpu")
    pretended.lacks_memory = lambda name, _: name == "baddbmm"
    with pytest.raises(MemoryError, match='use device="cpu"'):
        quietly(small_net(), fashion, device="cuda")
    pretended.free_bytes, pretended.lacks_memory = 2**19, lambda name, _: name == "std_mean"
    found = quietly(small_net(), fashion)
    assert_same(found, expected, 1e-4)
    assert "too little free memory for the layers" in str(found.notes)


@pytest.mark.parametrize("task", ["retrieval", "segmentation"])
def test_other_tasks_are_diagnosed_and_cured_there(task):
    model, data = (Centered(), things()) if task == "retrieval" else (Discs(), discs())
    sweep, found = iw.brightness(0.6, 1, 2), []
    for device in ("cpu", "cuda"):
        result = quietly(model, data, sweep, task=task, lambdas=3, device=device)
        options = {"suite": [], "progress": False, "device": device}
        cheap = iw.repair(result, model, data, **options)
        tuned = iw.repair(result, model, data, action="fine_tune", epochs=1, **options)
        assert not any(
            each.is_cuda for each in (*cheap.model.parameters(), *tuned.model.parameters())
        )
        found.append([result.diagnosis.new_head, *cheap.after.accuracy, *tuned.after.accuracy])
    np.testing.assert_allclose(*found, atol=0.02)


def test_a_repair_runs_there_also_with_little_memory(fashion, gpu, tmp_path):
    model, options = small_net(), {"suite": [], "progress": False}
    result = quietly(model, fashion, lambdas=3)
    repairs = [
        iw.repair(result, model, fashion, action="fine_tune", epochs=1, device="cpu", **options)
    ]
    if gpu:
        gpu.lacks_memory = lambda name, tensor: name == "conv2d" and len(tensor) > 10
    repairs.append(iw.repair(result, model, fashion, action="fine_tune", epochs=1, **options))
    torch.testing.assert_close(*(each.model[-1].weight for each in repairs), atol=2e-3, rtol=0)
    refit = iw.repair(result, model, fashion, action="refit", **options)
    assert not any(
        each.is_cuda for each in (*refit.model.parameters(), *repairs[1].model.parameters())
    )


def segmenter(images):
    return torch.cat([0.4 - images, images - 0.4], 1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"task": "embedding"},
        {"task": "retrieval"},
        {"task": "verification"},
        {"task": "segmentation"},
        {"score": lambda outputs, _, targets: outputs.argmax(1) == targets},
    ],
    ids=lambda options: options.get("task", str(list(options))),
)
def test_the_check_uses_the_device(fashion, gpu, options):
    model, data = small_net(), fashion
    if options.get("task") == "segmentation":
        model, data = segmenter, (fashion[0][:40], np.uint8(fashion[0][:40] > 100))
    cpu, auto = (
        iw.check(
            model, data, iw.rotation(steps=3), **options, stop_early=False, device=d, progress=False
        )
        for d in ("cpu", "auto")
    )
    np.testing.assert_allclose(auto.drop, cpu.drop, atol=0.01)
    assert auto.description.endswith("Device: cuda:0.")
    assert gpu is None or gpu.calls["grid_sample"]


@pytest.mark.parametrize("task", ["multilabel", "regression", "detection"])
def test_the_other_tasks_score_there_as_on_the_cpu(task):
    def boxes(images):
        found = detector(images.cpu())
        return [{key: each.to(images.device) for key, each in one.items()} for one in found]

    model, data, kind = {
        "multilabel": (tagger, (IMAGES, TAGS), task),
        "regression": (gauge, (IMAGES, LEVELS), iw.tasks.Regression(0.05)),
        "detection": (boxes, scenes(30), task),
    }[task]
    options = {"task": kind, "stop_early": False, "progress": False}
    cpu, auto = (
        iw.check(model, data, iw.rotation(steps=3), device=d, **options) for d in ("cpu", "auto")
    )
    np.testing.assert_allclose(auto.mean_scores, cpu.mean_scores, atol=0.01)
    assert auto.description.endswith("Device: cuda:0.")


def test_the_doctors_benchmark_times_an_audit_an_analysis_and_the_solvers(capsys, monkeypatch):
    resnet = speed_test.untrained_resnet()
    assert sum(each.numel() for each in resnet.parameters()) == 23_508_032 + 2049 * 10
    small = nn.Sequential(nn.Conv2d(3, 3, 7, 7), nn.Flatten(), nn.Linear(48, 10))
    monkeypatch.setattr(speed_test, "_SIDE", 28)
    monkeypatch.setattr(speed_test, "untrained_resnet", lambda: small)
    monkeypatch.setattr(speed_test, "solver_features", lambda *_: blobs())
    monkeypatch.setitem(doctor._TIMED, "cuda", (60, 3))
    assert main(["doctor", "--benchmark"]) == 0
    audit, analysis, solvers = capsys.readouterr().out.splitlines()[-3:]
    assert audit.startswith("Audit") and "180 passes on cuda" in analysis
    assert " s on cuda, and " in solvers


def test_the_audit_uses_the_device():
    cpu, auto = (
        iw.audit("no-augmentation", samples=40, stop_early=False, device=d, progress=False)
        for d in ("cpu", "auto")
    )
    assert auto.description.endswith("Device: cuda:0.")
    for name in ("rotation", "blur", "noise", "jpeg"):
        np.testing.assert_allclose(auto[name].drop, cpu[name].drop, atol=0.03)


def test_deterministic_mode_does_not_raise(fashion):
    torch.use_deterministic_algorithms(True)
    try:
        found = quietly(coarse_pixels, fashion, device="cuda", measure="svcca")
    finally:
        torch.use_deterministic_algorithms(False)
    assert_same(found, quietly(coarse_pixels, fashion, device="cpu"), 1e-4)


def test_a_surveys_workers_take_the_gpus_in_turn(pretended, monkeypatch, tmp_path):
    pretended.count, taken, analyze = 2, set(), worker.analyze
    both = threading.Barrier(2)

    def noting(*arguments, **options):
        taken.add(torch.cuda.current_device())
        both.wait(60)
        return analyze(*arguments, **options)

    monkeypatch.setattr(worker, "analyze", noting)
    with Client(processes=False, n_workers=2, threads_per_worker=1, dashboard_address=None) as dask:
        options = {"samples": 60, "lambdas": 2, "folder": tmp_path, "progress": False}
        survey = iw.survey(
            ["untrained", "raw-pixels"], None, iw.rotation(steps=2), client=dask, **options
        )
    assert (taken, survey.failures) == ({0, 1}, {})


def test_the_doctor_holds_the_device_against_the_cpu(gpu, capsys, monkeypatch):
    assert main(["doctor"]) == 0
    printed = capsys.readouterr().out
    assert all(
        part in printed
        for part in (f"torch {metadata.version('torch')}", "Device: cuda:0.", "Cache: /", "agrees")
    )
    sample = nn.functional.grid_sample
    monkeypatch.setattr(
        nn.functional,
        "grid_sample",
        lambda x, *a, **k: sample(x, *a, **k) * (0.3 if x.is_cuda else 1),
    )
    assert main(["doctor"]) == 1
