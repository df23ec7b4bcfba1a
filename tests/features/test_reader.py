"""Batches, precision, and the faster form of a network."""

import numpy as np
import pytest
import torch
from torch import nn

import invwidgets as iw
from invwidgets.features import extractor
from invwidgets.features.cache import FeatureCache
from invwidgets.options import StudyOptions
from invwidgets.study import open_study
from tests.helpers import assert_same, coarse_pixels, quietly, seeded, small_net


class Residual(nn.Module):
    def __init__(self, quirk):
        super().__init__()
        self.quirk, self.head = quirk, nn.Linear(8 * 4, 5)
        self.conv1, self.conv2 = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3, padding=1, bias=False)
        self.norm1, self.norm2 = nn.BatchNorm2d(8), nn.BatchNorm2d(8)
        for norm in (self.norm1, self.norm2):
            for values in (norm.running_mean, norm.running_var, norm.weight.data, norm.bias.data):
                values.uniform_(0.5, 2)

    def forward(self, images):
        raw = self.conv1(images)
        first = self.norm1(raw).relu()
        maps = self.norm2(self.conv2(first)) + (raw if self.quirk == "used twice" else first)
        maps = nn.functional.adaptive_avg_pool2d(maps, 2)
        return self.head(maps.view(len(maps), -1) if self.quirk == "view" else maps.flatten(1))


@pytest.mark.parametrize(
    ("quirk", "layer", "norms_left"),
    [("", None, 0), ("", "conv1", 1), ("", "norm2", 0), ("used twice", None, 2), ("view", None, 2)],
)
def test_a_fused_network_gives_the_same(monkeypatch, quirk, layer, norms_left):
    model = seeded(lambda: Residual(quirk))
    images = seeded(lambda: torch.rand(20, 3, 12, 12))
    study = open_study(model, images, StudyOptions(layer=layer, device="cpu"))
    plain = study.reader(iw.rotation(), FeatureCache()).extractor(images)
    monkeypatch.setattr(extractor, "LARGE_NETWORK_VALUES", 0)
    fused = study.reader(iw.rotation(), FeatureCache()).extractor
    torch.testing.assert_close(tuple(fused(images)), tuple(plain))
    for network, expected in ((fused._call, norms_left), (study.model.call, 2), (model, 2)):
        assert sum(isinstance(part, nn.BatchNorm2d) for part in network.modules()) == expected


def test_batches_halve_until_they_fit(fashion):
    refused = []

    def model(images, room=40):
        if len(images) > room:
            refused.append(len(images))
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        return coarse_pixels(images)

    assert_same(quietly(model, fashion), quietly(coarse_pixels, fashion))
    assert refused == [250, 125, 50]
    with pytest.raises(MemoryError, match="too little free memory for one image"):
        quietly(lambda images: model(images, 0 if len(refused) > 3 else 2), fashion)


def test_reduced_precision_is_opt_in(fashion):
    model, kinds = small_net(), []
    model[4].register_forward_hook(lambda _, __, output: kinds.append(output.dtype))
    exact = quietly(model, fashion)
    assert set(kinds) == {torch.float32}
    reduced = quietly(model, fashion, precision="bfloat16")
    assert (kinds[-1], reduced.settings["precision"]) == (torch.bfloat16, "bfloat16")
    assert 0 < np.abs(reduced.cka() - exact.cka()).max() < 0.01
    with pytest.raises(ValueError, match="Unknown precision"):
        quietly(model, fashion, precision="half")


@pytest.mark.parametrize("channels", [1, 3])
def test_a_model_that_flattens_with_view_takes_any_transforms_output(channels):
    class Flattening(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head = nn.Conv2d(channels, 4, 3), nn.Linear(4 * 14 * 14, 2)

        def forward(self, batch):
            return self.head(self.body(batch).view(len(batch), -1))

    def through_numpy(batch, value):
        pixels = batch.numpy().transpose(0, 2, 3, 1).copy() * value
        return torch.from_numpy(pixels).permute(0, 3, 1, 2)

    images = np.random.default_rng(0).random((20, channels, 16, 16))
    sweeps = [*iw.camera(), iw.Sweep(through_numpy, [0.5, 1], identity=1)]
    audit = iw.audit(Flattening(), images, sweeps, task="classification", progress=False)
    assert len(audit.table()) == len(sweeps) and "failed" not in set(audit.table().label)
