"""What runs where is decided before the work, and a GPU is kept fed."""

import threading

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.ao import quantization

import invwidgets as iw
from invwidgets.data.images import ImageSet
from invwidgets.models.builtin import load_builtin
from invwidgets.runtime.devices import within_cores
from scripts.photos import write_photos
from tests.detection.scenes import NAMES, detector, scenes
from tests.detection.test_cures import Network
from tests.engine.models import Centered, Discs, discs, things
from tests.helpers import coarse_pixels, quietly, small_net
from tests.pretend_gpu import Crash, is_on_gpu, pretend_gpu

DIM, TURN = iw.brightness(values=[0.6, 1]), iw.rotation(-20, 20, 5)
QUIET = {"progress": False, "cache": False}
FEW = {"samples": 40, "task": "embedding", "stop_early": False, **QUIET}


def int8_net():
    parts = quantization.QuantStub(), nn.Conv2d(1, 2, 3), quantization.DeQuantStub(), nn.Flatten()
    model = nn.Sequential(*parts).eval()
    model.qconfig = quantization.get_default_qconfig()
    model = quantization.prepare(model)
    model(torch.linspace(0, 1, 4 * 784).view(4, 1, 28, 28))
    return quantization.convert(model)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["module", "function", "hidden", "traced"])
def test_an_int8_model_never_gets_a_tensor_of_the_gpu(form):
    net, example = int8_net(), torch.rand(2, 1, 28, 28)
    hiding = iter(lambda: net, None)
    model = {
        "module": lambda: net,
        "function": lambda: lambda x: net(x),
        "hidden": lambda: lambda x: next(hiding)(x),
        "traced": lambda: torch.jit.trace(net, example),
    }[form]()
    expected = iw.check(model, None, DIM, **FEW).scores
    with pretend_gpu():
        with pytest.raises(Crash):
            net(example.cuda())
        found = iw.check(model, None, DIM, **FEW)
        assert found.description.endswith("Device: cuda:0, but the CPU for the model.")
        if form == "module":
            with pytest.raises(ValueError, match="Its layers are quantized"):
                iw.check(model, None, DIM, device="cuda", **FEW)
    np.testing.assert_array_equal(found.scores, expected)


def test_a_transform_that_fails_there_at_one_value_is_placed_before_any_is_scored(pretended):
    places = []

    def odd(images, value):
        places.append((len(images) > 2, images.is_cuda))
        return torch.from_numpy(images.numpy() / 2) if value == 2 else images * (1 - value / 9)

    audit = iw.audit(coarse_pixels, None, [iw.Sweep(odd, [0, 1, 2, 3], identity=0), DIM], **FEW)
    assert (True, False) in places and (True, True) not in places
    assert audit.description.endswith("but the CPU for the transform 'odd'.")


def test_background_work_keeps_to_the_card_that_was_current(pretended):
    pretended.count, current = 2, set()

    def model(images):
        current.add(pretended.current())
        return coarse_pixels(images)

    with pretended.selecting(1):
        explorer = iw.explore(model, None, DIM, samples=60, task="embedding", background=True)
        explorer.wait()
        explorer.close()
    assert current == pretended.cards == {1}


@pytest.mark.backbones
def test_a_model_with_a_device_map_stays_where_it_is(fashion):
    from accelerate import dispatch_model

    model = dispatch_model(small_net(), {str(at): "cpu" for at in range(8)}, force_hooks=True)
    with pretend_gpu():
        result = quietly(model, fashion, DIM, lambdas=2)
        repair = iw.repair(result, model, fashion, action="refit", suite=[], progress=False)
        assert "but the CPU for the model" in str(result)
        assert not any(map(is_on_gpu, (*model.parameters(), *repair.model.parameters())))


@pytest.mark.parametrize("precision", ["highest", "high"])
def test_export_and_cudnns_flags_work_during_our_work_on_a_gpu_machine(monkeypatch, precision):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    torch.set_float32_matmul_precision(precision)
    try:
        with within_cores():
            monkeypatch.undo()
            assert not torch.backends.cudnn.allow_tf32
            assert torch.get_float32_matmul_precision() == "highest"
            with torch.backends.cudnn.flags(enabled=False):
                torch.export.export(nn.Flatten(), (torch.zeros(2, 3, 4),))
        assert torch.backends.cudnn.allow_tf32 and torch.backends.mkldnn.enabled
        assert torch.get_float32_matmul_precision() == precision
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_weights_run_and_train_as_float32(fashion, dtype):
    half, found = small_net().eval().to(dtype), []
    for model in (half, small_net().eval().to(dtype).float()):
        result = quietly(model, fashion, DIM, lambdas=2)
        options = {"epochs": 1, "learning_rate": 1e-6, "suite": [], "progress": False}
        tuned = iw.repair(result, model, fashion, action="fine_tune", **options)
        found.append((result.cka(), tuned.model[0].weight.detach()))
    np.testing.assert_array_equal(found[0][0], found[1][0])
    assert torch.equal(found[0][1], found[1][1]) and half[0].weight.dtype == dtype
    assert (found[0][1] != half[0].weight).float().mean() > 0.9


def test_a_model_that_names_its_half_type_says_so_and_is_not_trained(fashion):
    class Stubborn(nn.Sequential):
        def forward(self, images):
            return super().forward(images.bfloat16())

    model = Stubborn(*small_net().eval().bfloat16())
    result = quietly(model, fashion, DIM, lambdas=2)
    assert "The model runs in bfloat16" in str(result.notes)
    with pytest.raises(ValueError, match="small steps of training vanish"):
        iw.repair(result, model, fashion, action="fine_tune", suite=[], progress=False)


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_training_in_half_precision_keeps_its_weights_in_float32(fashion, precision):
    model, data = small_net().eval().to(getattr(torch, precision)), [e[:200] for e in fashion]
    result = quietly(model, data, DIM, lambdas=2, precision=precision)
    options = {"epochs": 2, "learning_rate": 1e-6, "suite": [], "progress": False}
    kinds = {False: set(), True: set()}  # of the outputs, by whether they are trained on
    model[0].register_forward_hook(lambda _, __, out: kinds[out.requires_grad].add(out.dtype))
    tuned = iw.repair(result, model, data, action="fine_tune", precision=precision, **options)
    weight = tuned.model[0].weight
    assert kinds == {False: {torch.float32}, True: {getattr(torch, precision)}}
    assert weight.dtype == torch.float32 and (weight != model[0].weight).float().mean() > 0.9


def test_training_that_would_not_have_room_is_the_cpus(fashion, pretended):
    model, options = small_net(), {"epochs": 1, "suite": [], "progress": False}
    result = quietly(model, fashion, DIM, lambdas=2, samples=100)
    pretended.free_bytes = 2**17
    pretended.lacks_memory = lambda name, each: name == "zeros_like" and each.ndim == 4
    tuned = iw.repair(result, model, fashion, action="fine_tune", **options)
    assert not torch.equal(tuned.model[0].weight, model[0].weight)


@pytest.mark.parametrize("sizes", [{"min": 1, "max": 16}, {"min": 8, "max": 12}, {"min": 8}])
def test_an_export_may_bound_its_batch(sizes, tmp_path):
    net, shapes = small_net().eval(), [{0: torch.export.Dim("batch", **sizes)}]
    program = torch.export.export(net, (torch.zeros(9, 1, 28, 28),), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "net.pt2")
    options = FEW | {"task": "classification", "preprocess": "none"}
    for model in (program, tmp_path / "net.pt2"):
        found = iw.check(model, None, TURN, **options).scores
        np.testing.assert_array_equal(found, iw.check(net, None, TURN, **options).scores)


@pytest.mark.filterwarnings("ignore")
def test_quantized_and_traced_models_are_repaired_or_say_what_to_pass(fashion, tmp_path):
    net, options = (
        load_builtin("no-augmentation"),
        {"action": "refit", "suite": [], "progress": False},
    )
    int8 = quantization.quantize_dynamic(net, {nn.Linear})
    repair = iw.repair(quietly(int8, fashion, TURN, lambdas=2), int8, fashion, **options)
    assert repair.model(torch.rand(2, 1, 28, 28)).shape == (2, 10)
    traced = torch.jit.trace(net, torch.rand(2, 1, 28, 28))
    result = quietly(traced, fashion, TURN, lambdas=2)
    assert "show no layers" in str(result.notes)
    with pytest.raises(ValueError, match="Repair the module that it was made from"):
        iw.repair(result, traced, fashion, **options).save(tmp_path / "traced.pt2")


def test_a_saved_repair_names_no_device(fashion, tmp_path):
    result = quietly(model := small_net(), fashion, DIM, lambdas=2, layer="2")
    repair = iw.repair(result, model, fashion, action="refit", suite=[], progress=False)
    repair.save(tmp_path / "repaired.pt2")
    nodes = torch.export.load(tmp_path / "repaired.pt2").graph.nodes
    assert [node for node in nodes if node.kwargs.get("device")] == []


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classification", "retrieval", "segmentation", "detection"])
def test_a_macs_gpu_runs_the_model_and_the_cpu_all_else(fashion, task):
    build, data, options = {
        "classification": (small_net, fashion, {}),
        "retrieval": (Centered, things(), {"task": "retrieval"}),
        "segmentation": (Discs, discs(130), {}),
        "detection": (OnAnyDevice, scenes(130, sizes=[(64, 80)]), {"head_classes": NAMES}),
    }[task]

    def run(model, **device):
        result = quietly(model, data, DIM, lambdas=3, **options, **device)
        actions = ["auto"] if task == "detection" else ["auto", "fine_tune"]
        asked = ({"action": each, **({"epochs": 1} if each != "auto" else {})} for each in actions)
        repairs = [iw.repair(result, model, data, suite=[], progress=False, **e) for e in asked]
        return str(result), np.r_[result.cka()[0], *(each.after.accuracy for each in repairs)]

    expected = run(build())[1]
    with pretend_gpu("mps") as gpu:
        assert "Device: cpu." in str(quietly(build(), data, DIM, lambdas=3, **options))
        assert not gpu.cards
        for said, found in (run(build(), device="mps"), run(build().to("mps"))):
            assert "Device: mps for the model, and the CPU for all else." in said
            np.testing.assert_allclose(found, expected, atol=1e-5)
        assert gpu.calls["conv2d"] + gpu.calls["linear"]


class OnAnyDevice(Network):
    def forward(self, images):
        self.head(self.backbone(images))
        found = detector(images.cpu())
        return [{key: each.to(images.device) for key, each in one.items()} for one in found]


@pytest.mark.parametrize("form", ["tensor", "dict", "summed"])
def test_a_score_of_ones_own_halves_its_batches_too(fashion, pretended, form):
    net = small_net().eval()

    def model(images):
        logits = net.to(images.device)(images)
        return (
            logits
            if form == "tensor"
            else {"y": logits, "z": logits.sum() if form == "summed" else None}
        )

    def score(outputs, _, targets):
        logits = outputs if form == "tensor" else outputs["y"]
        return logits.softmax(1)[range(len(targets)), targets]

    options = {"score": score, "samples": 40, "stop_early": False, "max_slice_drop": 1, **QUIET}
    expected = iw.check(model, fashion, DIM, **options).scores
    pretended.lacks_memory = lambda name, each: name == "conv2d" and len(each) > 8
    if form == "summed":
        with pytest.raises(MemoryError, match="cannot be joined"):
            iw.check(model, fashion, DIM, **options)
    else:
        np.testing.assert_allclose(iw.check(model, fashion, DIM, **options).scores, expected, 1e-5)


def test_a_function_may_answer_on_a_macs_gpu():
    expected = iw.check(coarse_pixels, None, TURN, **FEW).scores
    with pretend_gpu("mps"):
        found = iw.check(lambda x: coarse_pixels(x.to("mps")), None, TURN, **FEW).scores
    np.testing.assert_array_equal(found, expected)
    with pytest.raises(ValueError, match="no GPU of a Mac"):
        iw.check(coarse_pixels, None, TURN, device="mps", **FEW)


def test_a_gpu_takes_several_values_in_one_batch_and_the_cpu_never(fashion):
    sizes, net = [], load_builtin("no-augmentation")
    net.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    options = FEW | {"task": "classification", "preprocess": "none", "max_slice_drop": 1}
    expected = iw.check(net, fashion, TURN, **options)
    assert max(sizes) <= 40 and len(np.unique(expected.scores, axis=0)) > 3
    with pretend_gpu() as gpu:
        found = iw.check(net, fashion, TURN, **options)
        assert max(sizes) >= 4 * 32
        gpu.lacks_memory = lambda name, each: name == "conv2d" and len(each) > 50
        tight = iw.check(net, fashion, TURN, **options)
    np.testing.assert_array_equal(found.scores, expected.scores)
    np.testing.assert_array_equal(tight.scores, expected.scores)
    assert found.passes == expected.passes


@pytest.mark.parametrize("waits", [True, False])
def test_threads_decode_ahead_only_while_the_cores_are_free(tmp_path, monkeypatch, waits):
    photos, threads, decode = write_photos(tmp_path, 120, 64), [], ImageSet._decode
    options = FEW | {"samples": 120, "size": 100}
    expected = iw.check(coarse_pixels, photos, TURN, **options).scores

    def noting(*arguments):
        threads.append(threading.current_thread().name)
        return decode(*arguments)

    monkeypatch.setattr(ImageSet, "_decode", noting)
    ticks = iter(range(10**6))
    monkeypatch.setattr("invwidgets.features.reader.monotonic", lambda: next(ticks))
    monkeypatch.setattr(
        "invwidgets.features.reader.thread_time", lambda: 0 if waits else 2 * next(ticks)
    )
    np.testing.assert_array_equal(iw.check(coarse_pixels, photos, TURN, **options).scores, expected)
    ahead = sum(name.startswith("decoding") for name in threads)
    assert len(threads) == 120 and (ahead > 60 if waits else ahead == 0)


def test_onnx_takes_cudas_provider_where_there_is_one(pretended, monkeypatch, tmp_path):
    import onnx

    shape, helper = ["n", 1, 28, 28], onnx.helper
    ends = [helper.make_tensor_value_info(n, 1, s) for n, s in (("x", shape), ("y", ["n", 784]))]
    graph = helper.make_graph([helper.make_node("Flatten", ["x"], ["y"])], "g", ends[:1], ends[1:])
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, path := tmp_path / "flat.onnx")
    assert "but the CPU for the model" in iw.check(path, None, DIM, **FEW).description
    asked, session = [], onnxruntime.InferenceSession

    class WithCuda(session):
        def __init__(self, path, settings, providers):
            asked.append(providers[0])
            super().__init__(path, settings, providers[-1:])

        def get_providers(self):
            return [asked[-1][0]]

    monkeypatch.setattr(onnxruntime, "InferenceSession", WithCuda)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    assert iw.check(path, None, DIM, **FEW).description.endswith("Device: cuda:0.")
    iw.check(path, None, DIM, device="cpu", **FEW)
    assert asked == [
        ("CUDAExecutionProvider", {"device_id": 0, "use_tf32": 0}),
        "CPUExecutionProvider",
    ]
