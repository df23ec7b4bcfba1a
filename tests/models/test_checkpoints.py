"""Checkpoints as trainers save them."""

import argparse
import collections
import datetime
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from invwidgets.models.checkpoints import NOTE_ATTRIBUTE, Checkpoint
from invwidgets.models.loading import load_model
from tests.helpers import quietly, small_net


def weights(value, prefix=""):
    return {
        prefix + key: torch.full_like(each, value) for key, each in small_net().state_dict().items()
    }


class Settings(dict):
    """A dict of a trainer's own class, as Lightning's hyperparameters are."""


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


CLUTTER = {
    "args": argparse.Namespace(lr=0.1, out=Path("runs")),
    "best": np.float64(0.9),
    "losses": np.arange(3.0),
    "recent": collections.deque([1.0], 5),
    "seen": collections.defaultdict(list, a=[1]),
    "hyper_parameters": Settings(lr=0.1),
    "started": datetime.datetime(2020, 1, 1),
    "optimizer": {"state": {0: {"exp_avg": torch.zeros(3)}}, "param_groups": [{"lr": 0.1}]},
    "rng": torch.zeros(8, dtype=torch.uint8),
}

# In each, the weights to take are the ones.
FORMS = {
    "plain": (weights(1), "the weights of a.ckpt."),
    "parallel and compiled": (weights(1, "module._orig_mod."), "from 'module'"),
    "Lightning": (
        {"state_dict": weights(1, "model.") | {"loss.weight": torch.ones(10)}} | CLUTTER,
        "from 'state_dict.model'. These have no place in the model, and are left out: loss.weight",
    ),
    "Lightning with EMA": (
        {"state_dict": weights(2, "net.") | weights(1, "ema.module.")},
        "EMA weights of a.ckpt, from 'state_dict.ema.module', and not state_dict.net",
    ),
    "timm": (
        {"state_dict": weights(2), "state_dict_ema": weights(1, "module.")} | CLUTTER,
        "EMA weights of a.ckpt, from 'state_dict_ema.module', and not state_dict",
    ),
    "torchvision's references": (
        {"model": weights(2), "model_ema": weights(1, "module.") | {"n_averaged": torch.tensor(5)}},
        "EMA weights",
    ),
    "no EMA yet": (
        {"model": weights(1), "model_ema": None},
        "the weights of a.ckpt, from 'model'.",
    ),
    "EMA as a list": (
        {"model": weights(1), "ema": {"decay": 0.9, "shadow_params": list(weights(2).values())}},
        "Its EMA weights are no state dict",
    ),
    "settings of the input": (
        {"state_dict": weights(1), "args": argparse.Namespace(img_size=32, mean=[0.5], std=None)},
        "trained with img_size 32, mean [0.5], which is not applied",
    ),
    "another key": ({"net": weights(1), "acc": 91.2}, "from 'net'"),
    "half precision": ({key: each.half() for key, each in weights(1).items()}, "the weights"),
}


def loaded(path):
    model = small_net()
    Checkpoint(path).load_into(model)
    return model


def assert_ones(model):
    assert all((each == 1).all() for each in model.state_dict().values())


@pytest.mark.parametrize("form", FORMS)
def test_a_trainers_checkpoint_loads_and_says_which_weights(tmp_path, form):
    content, note = FORMS[form]
    torch.save(content, tmp_path / "a.ckpt")
    model = loaded(tmp_path / "a.ckpt")
    assert_ones(model)
    assert note in getattr(model, NOTE_ATTRIBUTE)


def test_safetensors_and_the_older_format_load(tmp_path):
    save_file(weights(1, "model."), tmp_path / "a.safetensors")
    old = {"state_dict": weights(1), "args": argparse.Namespace(lr=1), "best": np.float32(1)}
    torch.save(old, tmp_path / "a.pth.tar", _use_new_zipfile_serialization=False)
    for name in ("a.safetensors", "a.pth.tar"):
        assert_ones(loaded(tmp_path / name))


def test_weights_fit_the_network_inside_a_wrapper(tmp_path):
    torch.save(weights(1, "module."), tmp_path / "a.pt")
    wrapper = torch.nn.ModuleDict({"net": small_net()})
    wrapper.register_buffer("mean", torch.zeros(1))
    Checkpoint(tmp_path / "a.pt").load_into(wrapper)
    assert_ones(wrapper["net"])
    assert wrapper.mean == 0


@pytest.mark.backbones
@pytest.mark.parametrize("channels", [1, 13])
def test_a_timm_model_gets_its_channels_and_classes_from_the_file(tmp_path, channels):
    import timm

    model = timm.create_model("resnet10t", in_chans=channels, num_classes=4).eval()
    save_file(model.state_dict(), tmp_path / "a.safetensors")
    images = torch.ones(2, channels, 32, 32)
    assert torch.equal(
        load_model("timm:resnet10t", tmp_path / "a.safetensors")(images), model(images)
    )


def test_the_note_reaches_the_result(tmp_path):
    state = small_net().state_dict()
    torch.save({"state_dict": state, "state_dict_ema": state}, tmp_path / "a.pt")
    result = quietly(loaded(tmp_path / "a.pt"), samples=40, lambdas=2)
    assert "EMA weights" in " ".join(result.notes)


def test_no_code_runs_and_torch_is_left_as_it_was(tmp_path):
    allowed = set(torch.serialization.get_safe_globals())
    torch.save({"state_dict": weights(1), "hook": Payload(tmp_path / "ran")}, tmp_path / "a.pt")
    assert_ones(loaded(tmp_path / "a.pt"))
    assert os.listdir(tmp_path) == ["a.pt"]
    assert set(torch.serialization.get_safe_globals()) == allowed


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({k: v for k, v in weights(1).items() if k != "4.bias"}, r"1 are missing \(4\.bias\)"),
        (weights(1) | {"8.weight": torch.ones(2)}, r"1 have no place \(8\.weight\)"),
        (weights(1, "m.") | {"m.7.bias": torch.ones(3)}, r"7\.bias is \(3,\) and not \(10,\)"),
        ({"student": weights(1), "teacher": weights(2)}, "'student' and 'teacher', and both fit"),
        (small_net(), "perhaps a whole model"),
        ([1, 2], "no state dict"),
    ],
)
def test_what_does_not_fit_is_named(tmp_path, content, message):
    torch.save(content, tmp_path / "a.pt")
    with pytest.raises(ValueError, match=message):
        loaded(tmp_path / "a.pt")


def test_a_cut_file_is_refused(tmp_path):
    torch.save(weights(1), tmp_path / "a.pt")
    save_file(weights(1), tmp_path / "a.safetensors")
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-200])
        with pytest.raises(ValueError, match="cut short"):
            Checkpoint(path)
