"""What must change a content key, what must not, and what has none."""

import copy
import io
import os
import pickle
import subprocess
import sys
from types import ModuleType

import numpy as np
import pytest
import torch
from torch import nn

import invwidgets as iw
from invwidgets.models.builtin import load_builtin
from invwidgets.runtime import hashing
from invwidgets.runtime.hashing import content_key

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit:DeprecationWarning")

HEADER = """
import collections, dataclasses, enum, functools, os, pathlib, threading, time, types
import numpy as np, torch
from torch import nn
"""
NET = """
class Options:
    gain = 1
    def __init__(self): self.shift = 0
    def apply(self, x): return x * self.gain + self.shift + OFFSET
class Net(nn.Module):
    scale, calls = 1, 0
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(2, 2), nn.BatchNorm1d(2)
        nn.init.ones_(self.linear.weight), nn.init.zeros_(self.linear.bias)
        self.order, self.table, self.tags = [0, 1], {"a": [1]}, {"a", "b", "c"}
        self.mask, self.options, self.unregistered = np.ones(2), Options(), [nn.Dropout()]
        self.lock, self.sizes, self.passes = threading.Lock(), [], 0
    def forward(self, x):
        Net.calls += len(x)
        self.passes += 1
        self.sizes.append(len(x))
        with self.lock:
            return self.finish(self.options.apply(self.linear(x)))
    def finish(self, x): return x * GAIN
    def restore(self, path): self.load_state_dict(torch.load(path), STRICT)
GAIN, OFFSET, STRICT = 1, 0, True
model = Net()
"""
X = torch.ones(2, 2)


def run(source, filename="<cell>"):
    """The globals of a notebook that ran `source`."""
    names = {"__name__": "__main__", "X": X}
    exec(compile(HEADER + source, filename, "exec"), names)
    return names


def keys_around(source, change):
    names = run(source)
    before = content_key(names["model"])
    exec(change, names)
    after = content_key(names["model"])
    assert before and after
    return before, after


@pytest.mark.parametrize(
    "change",
    [
        "model.linear.weight.data[0, 0] += 1e-6",
        "model.norm.running_mean += 1",
        "model.norm.eps = 0.1",
        "model.double()",
        "model.order.reverse()",
        "model.table['a'][0] = 1.0",
        "model.tags.add('d')",
        "model.mask[1] = 0",
        "model.options.shift = 1",
        "model.unregistered[0].eval()",
        "Options.gain = 2",
        "Options.apply = lambda self, x: x",
        "Net.scale = 2",
        "GAIN = 2",
        "OFFSET = 1",
        "model.linear.register_forward_hook(lambda module, x, y: -y)",
        "model.register_forward_pre_hook(lambda module, x: None)",
        "model.linear.forward = lambda x: x",
    ],
)
def test_a_change_to_a_module_changes_its_key(change):
    before, after = keys_around(NET, change)
    assert before != after


@pytest.mark.parametrize(
    "change",
    [
        "nn.Module.eval(model)",
        "model(X).sum().backward()",
        "model.requires_grad_(False)",
        "model.register_forward_hook(print).remove()",
        "model = Net()",
        "STRICT = False",
        "import colorsys; unrelated = 1",
    ],
)
def test_an_irrelevant_change_keeps_a_modules_key(change):
    before, after = keys_around(NET, change)
    assert before == after


FUNCTIONS = {
    "code": ("model = lambda x: x + 1", "model = lambda x: x - 1"),
    "constant": ("model = lambda x: x + 1", "model = lambda x: x + 1.0"),
    "default": ("def model(x, k=1): return x * k", "model.__defaults__ = (2,)"),
    "keyword": ("def model(x, *, k=1): return x * k", "model.__kwdefaults__['k'] = 2"),
    "closure": ("make = lambda k: lambda x: x * k\nmodel = make(1)", "model = make(2)"),
    "global": ("K = [1]\nmodel = lambda x: [x * K[0] for _ in 'a']", "K[0] = 2"),
    "helper": ("K = 1\ndef f(x): return f(x) * K\nmodel = lambda x: f(x)", "K = 2"),
    "attribute": ("def model(x): return x * model.k\nmodel.k = 1", "model.k = 2"),
    "module": ("m = types.ModuleType('mine'); m.k = 1\nmodel = lambda x: x * m.k", "m.k = 2"),
    "whole module": ("m = types.ModuleType('mine'); m.k = 1\nmodel = lambda x: vars(m)", "m.k = 2"),
    "library function": ("f = torch.relu\nmodel = lambda x: f(x)", "f = torch.tanh"),
    "ufunc": ("f = np.sin\nmodel = lambda x: f(x)", "f = np.cos"),
    "decorated": ("K = 1\n@torch.no_grad()\ndef model(x): return x * K", "K = 2"),
    "partial": ("model = functools.partial(torch.mul, other=1)", "model.keywords['other'] = 2"),
    "method": (NET + "net = model; model = net.finish", "net.order.pop()"),
    "mode": ("net = nn.Dropout()\nmodel = lambda x: net(x)", "net.eval()"),
    "script's mode": (
        "net = torch.jit.script(nn.Dropout())\nmodel = lambda x: net(x)",
        "net.eval()",
    ),
    "constructor": (
        "K = 1\nclass A:\n def __init__(self): self.k = K\nmodel = lambda x: A().k",
        "K = 2",
    ),
    "slots": (
        "class A:\n __slots__ = 'k', 'j'\n def __call__(self, x): return self.k\nmodel = A()",
        "model.k = 2",
    ),
    "hidden from pickle": (
        "class A:\n def __getstate__(self): return {}\nmodel = A()",
        "model.k = 2",
    ),
    "reflection": (
        "K = 1\nclass A:\n def ab(self): return K\n"
        " def __call__(self, x): return getattr(self, 'a' + x)()\nmodel = A()",
        "K = 2",
    ),
    "property": ("K = 1\nclass A:\n k = property(lambda self: K)\nmodel = A()", "K = 2"),
    "dataclass": (
        "@dataclasses.dataclass\nclass A:\n k: int = 1\nmodel = A()",
        "model.k = 2",
    ),
    "namedtuple": ("A = collections.namedtuple('A', 'k')\nmodel = A(1)", "model = A(2)"),
    "enum": ("A = enum.Enum('A', 'a b')\nmodel = A.a", "model = A.b"),
    "defaultdict": ("model = collections.defaultdict(list)", "model[1]"),
    "generator": ("model = torch.Generator()", "torch.rand(1, generator=model)"),
    "numpy generator": ("model = np.random.default_rng(0)", "model.random()"),
    "read counter": ("n = 0\ndef model(x):\n global n\n n += 1\n return x * n", "model(X)"),
    "read list": ("s = []\ndef model(x):\n s.append(1)\n return x * len(s)", "model(X)"),
    "list read elsewhere": (
        "s = []\nsize = lambda: len(s)\ndef model(x):\n s.append(1)\n return size()",
        "model(X)",
    ),
    "read attribute": (NET + "Net.finish = lambda self, x: x * self.passes", "model(X)"),
    "tensor's add": ("t = torch.ones(1)\nmodel = lambda x: t.add(x)", "t += 1"),
    "tensor attribute's add": (
        "class A:\n t = torch.ones(1)\n def __call__(self, x): return self.t.add(x)\nmodel = A()",
        "A.t += 1",
    ),
}


@pytest.mark.parametrize("case", FUNCTIONS)
def test_whatever_code_reads_is_in_its_key(case):
    before, after = keys_around(*FUNCTIONS[case])
    assert before != after


@pytest.mark.parametrize(
    "source",
    [
        "seen = []\ndef model(x):\n seen.append(len(x))\n time.sleep(0)\n return x",
        "n = 0\ndef model(x):\n global n\n n += len(x)\n return x",
        "def make(n, seen):\n def f(x):\n  nonlocal n\n  n += 1\n  seen.append(x)\n return f\n"
        "model = make(0, [])",
        "def model(x):\n import wave\n return np.linalg.norm(x.numpy())",
    ],
)
def test_running_a_function_keeps_its_key(source):
    before, after = keys_around(source, "model(X)")
    assert before == after


def test_the_place_of_code_is_not_in_its_key():
    here, there = run(NET), run("\n\n\n" + NET, "other.py")
    assert content_key(here["model"]) == content_key(there["model"]) is not None


@pytest.mark.parametrize(
    "source",
    [
        "model = lambda x: open('gain').read()",
        "model = lambda x: torch.load('absent.pt')",
        "from numpy import load as get\nmodel = lambda x: get('absent.npy')",
        "model = lambda x: pathlib.Path('gain').read_text()",
        f"model = lambda x: np.any_reader({__file__!r})",
        f"files = {{'a': {__file__!r}}}\nmodel = lambda x: np.any_reader(files['a'])",
        "model = lambda x: os.environ['GAIN']",
        "from os import environ\nmodel = lambda x: environ['GAIN']",
        "def model(x):\n from os import getenv\n return getenv('GAIN')",
        "def model(x):\n import my_settings",
        "model = lambda x: time.time()",
        "model = lambda x: globals()['K']",
        "model = lambda x: eval('K')",
        "model = functools.lru_cache(lambda x: x)",
        "model = nn.ReLU(); model.stream = (x for x in 'ab')",
        NET + "Net.finish = lambda self, x: self.restore('weights.pt')",
        "model = nn.Linear(2, 2, device='meta')",
        "model = []\nfor _ in range(5000): model = [model]",
        "class A(dict):\n def __reduce_ex__(self, protocol): raise OSError\nmodel = A()",
    ],
)
def test_what_cannot_be_known_has_no_key(source):
    assert content_key(run(source)["model"]) is None


def test_what_is_too_large_has_no_key(monkeypatch):
    assert content_key(torch.zeros(1).expand(10**10)) is None
    assert content_key([0] * 200)
    monkeypatch.setattr(hashing, "MAX_VALUES", 100)
    assert content_key([0] * 200) is None


def test_containers_differ_by_type_and_shape():
    values = [1, 1.0, True, "1", b"1", [1], (1,), {1}, {1: None}, [[1]], [[], 1], [1, []], None]
    values += [np.ones(1), np.ones((1, 1)), np.ones(1, "f4"), torch.ones(1), np.array([1], object)]
    keys = [content_key(value) for value in values]
    assert all(keys) and len(set(keys)) == len(values)


def test_a_key_holds_the_versions_of_the_libraries_in_use_only(monkeypatch):
    models = [nn.ReLU(), run("model = lambda x: np.sin(x)")["model"]]
    before = [content_key(model) for model in models]
    real = hashing.library_version
    monkeypatch.setattr(
        hashing, "library_version", lambda name: "0" if name.startswith("numpy") else real(name)
    )
    monkeypatch.setitem(sys.modules, "timm", ModuleType("timm"))
    assert content_key(models[0]) == before[0]
    assert content_key(models[1]) not in (before[1], None)


def test_a_patch_of_a_librarys_class_changes_the_key(monkeypatch):
    before = content_key(nn.ReLU())
    monkeypatch.setattr(nn.ReLU, "forward", lambda self, x: x)
    assert content_key(nn.ReLU()) not in (before, None)


def test_a_models_name_covers_the_folder_that_it_names(tmp_path, monkeypatch):
    monkeypatch.setitem(hashing._LIBRARY_OF_PREFIX, "hf", "torch")
    (tmp_path / "weights").write_text("a")
    before = content_key(f"hf:{tmp_path}")
    (tmp_path / "weights").write_text("ab")
    assert content_key(f"hf:{tmp_path}") not in (before, None)


def test_our_own_models_and_sweeps_have_keys():
    values = [load_builtin(name) for name in ("untrained", "all-three", "raw-pixels")]
    values += ["untrained", iw.rotation().fn, iw.rotation(border="crop").fn, iw.blur()]
    keys = [content_key(value) for value in values]
    assert all(keys) and len(set(keys)) == len(values)
    assert [content_key(copy.deepcopy(value)) for value in values] == keys


def _reloaded(module):
    file = io.BytesIO()
    torch.jit.save(module, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "convert",
    [
        torch.jit.script,
        lambda net: _reloaded(torch.jit.trace(net, X)),
        lambda net: torch.jit.freeze(torch.jit.script(net)),
        torch.fx.symbolic_trace,
        pytest.param(lambda net: torch.export.export(net, (X,)).module(), marks=pytest.mark.slow),
    ],
)
def test_converted_modules_go_by_their_graph_and_weights(convert):
    def key(weight, slope):
        net = nn.Sequential(nn.Linear(2, 20, bias=False), nn.LeakyReLU(slope)).eval()
        nn.init.constant_(net[0].weight, weight)
        converted = convert(net)
        before = content_key(converted)
        converted(X), converted(X)
        assert before and content_key(converted) == before
        return before

    assert key(1, 0.1) == key(1, 0.1)
    assert len({key(1, 0.1), key(2, 0.1), key(1, 0.1 + 1e-9)}) == 3


@pytest.mark.slow
def test_estimators_go_by_what_they_learned():
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, StandardScaler

    def fitted(labels, function=np.sin):
        forest = RandomForestClassifier(2, random_state=0)
        steps = FunctionTransformer(function), StandardScaler(), forest
        return make_pipeline(*steps).fit(np.eye(4), labels)

    model = fitted([0, 0, 1, 1])
    key = content_key(model)
    model.predict(np.eye(4))
    assert key and key == content_key(model) == content_key(fitted([0, 0, 1, 1]))
    assert key == content_key(pickle.loads(pickle.dumps(model)))
    assert content_key(fitted([0, 1, 0, 1])) not in (key, None)
    assert content_key(fitted([0, 0, 1, 1], lambda x: x)) not in (key, None)


def test_hashing_leaves_the_model_as_it_is():
    model = load_builtin("untrained").train()

    def attributes():
        return [{name: id(value) for name, value in vars(m).items()} for m in model.modules()]

    before = attributes()
    assert content_key(model)
    assert attributes() == before


@pytest.mark.slow
def test_a_key_is_the_same_in_another_process():
    source = NET + "model.register_forward_hook(lambda module, x, y: y if 'a' in {'a', 'b'} else x)"
    report = "\nfrom invwidgets.runtime.hashing import content_key\nprint(content_key(model))"
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    command = [sys.executable, "-c", HEADER + source + report]
    printed = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert printed.stdout.strip() == content_key(run(source)["model"])


@pytest.mark.backbones
@pytest.mark.parametrize("library", ["timm", "torchvision", "transformers"])
def test_the_libraries_models_have_steady_keys(library):
    package = pytest.importorskip(library)
    if library == "timm":
        model = package.create_model("vit_tiny_patch16_224")
    elif library == "torchvision":
        model = package.models.resnet18()
        assert content_key(package.models.ResNet18_Weights.DEFAULT.transforms())
    else:
        model = package.ViTModel(package.ViTConfig(hidden_size=24, num_hidden_layers=1))
        assert content_key(package.ViTImageProcessor())
    key = content_key(model)
    model.eval()(torch.zeros(1, 3, 224, 224))
    assert key and key == content_key(model) == content_key(copy.deepcopy(model))
