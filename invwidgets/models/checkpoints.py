"""Reads the weights of a trainer's checkpoint without running its code, and loads them."""

import re
import threading
import zipfile
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor, nn

# A model that we have loaded holds a sentence on its weights in an attribute of this name.
NOTE_ATTRIBUTE = "invwidgets_checkpoint"
# A repaired model keeps the fingerprints of the images that it has seen in an attribute of this
# name. Its files have them in a buffer, or in their metadata.
SEEN_ATTRIBUTE = "repaired_on"

# Of several sets of weights that fit, the earliest of these is taken, as timm does it.
_USUAL_NAMES = ("state_dict_ema", "model_ema", "state_dict", "model_state_dict", "model", "module")
_EMA = re.compile(r"(?<![a-z])ema(?![a-z])", re.IGNORECASE)
_HEAD = re.compile(r"(^|\.)(fc\.|head|classifier)")
_DEPTH, _KEYS_NAMED = 3, 4
# The older format of torch cannot be searched for the classes that it names. These are the usual.
_USUAL_CLASSES = (
    *("argparse.Namespace", "numpy.dtype"),
    *("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"),
)
# torch's list of allowed classes is one for all threads.
_loading = threading.Lock()


@dataclass(frozen=True, eq=False)
class _Weights:
    """The tensors of one dict in a checkpoint whose keys start with `prefix`, without that."""

    place: str  # the dict's keys from the top, with dots between
    prefix: str
    tensors: dict[str, Tensor]

    @property
    def name(self) -> str:
        return ".".join(filter(None, [self.place, self.prefix.removesuffix(".")]))

    @property
    def is_ema(self) -> bool:
        return _EMA.search(self.name) is not None

    @property
    def rank(self) -> tuple[bool, int, int]:
        parts = (self.place.rpartition(".")[2], self.prefix.partition(".")[0])
        names = (*_USUAL_NAMES, "")
        first, second = (names.index(each) if each in names else len(names) for each in parts)
        return not self.is_ema, first, second


class Checkpoint:
    """The dicts of tensors in a file that torch or safetensors wrote."""

    def __init__(self, path: Path) -> None:
        content = _read(path)
        self._name, self._dicts = path.name, dict(_dicts_of_tensors(content, "", _DEPTH))
        if not self._dicts:
            raise ValueError(
                f"{path} holds no state dict, but perhaps a whole model, whose code is not run. "
                "Save model.state_dict()."
            )
        self._has_ema = any(
            _EMA.search(str(key)) and isinstance(value, dict | list) and len(value) > 0
            for key, value in content.items()
        )
        self._seen = ""
        if path.suffix.lower() == ".safetensors":
            with safe_open(path, "pt") as file:
                self._seen = (file.metadata() or {}).get(SEEN_ATTRIBUTE, "")
        self._image_settings = _image_settings(content.get("args"))

    def input_channels(self, model: nn.Module) -> int | None:
        """How many channels the weights give the first convolution of `model`, if it has one."""
        first = next(
            (name for name, part in model.named_modules() if isinstance(part, nn.Conv2d)), ""
        )
        found = (
            value.shape[1]
            for tensors in self._dicts.values()
            for key, value in sorted(tensors.items(), key=lambda item: len(item[0]))
            if first and f".{key}".endswith(f".{first}.weight")
        )
        return next(found, None)

    @property
    def head_outputs(self) -> int:
        """How many classes its head has, since a fine-tuned one has its own number."""
        tensors = max(self._dicts.values(), key=len)
        matrices = {key: value for key, value in tensors.items() if value.ndim == 2}
        # Some formats sort their keys, so a head's name counts for more than its position.
        named = [key for key, value in tensors.items() if _HEAD.search(key) and value.ndim >= 2]
        outermost = [key for key in named if _depth(key) == min(map(_depth, named))]
        candidates = outermost or list(matrices)
        return len(tensors[candidates[-1]]) if candidates else 0

    def load_into(self, model: nn.Module) -> None:
        """Load the weights that fit `model`, which must not be the user's own object.

        Of a wrapper, such as one that normalizes, the weights may also fit the network inside.
        """
        for target in _wrapped_networks(model):
            wanted = target.state_dict()
            found = list(self._candidates(wanted))
            fitting = [each for each in found if not _misfits(each, wanted)]
            if fitting := sorted(fitting, key=lambda each: each.rank):
                break
        else:
            wanted = model.state_dict()
            nearest = max(
                self._candidates(wanted), key=lambda each: len(each.tensors.keys() & wanted)
            )
            where = f" in {nearest.name!r}" if nearest.name else ""
            raise ValueError(
                f"The checkpoint does not fit the model. Of the weights{where} of {self._name}, "
                f"{'; '.join(_misfits(nearest, wanted))}. Name the architecture that it was "
                "trained with."
            )
        taken, *others = fitting
        if others and others[0].rank == taken.rank:
            raise ValueError(
                f"{self._name} holds {taken.name!r} and {others[0].name!r}, and both fit the "
                "model. Save the state dict that you mean by itself."
            )
        target.load_state_dict(taken.tensors, strict=False)
        vars(model)[NOTE_ATTRIBUTE] = self._note(fitting, found)
        if self._seen:
            vars(model)[SEEN_ATTRIBUTE] = np.frombuffer(bytes.fromhex(self._seen), "<i8")

    def _candidates(self, wanted: Mapping[str, Any]) -> Iterator[_Weights]:
        """Each dict whole, and each part of it that a shared prefix makes look like `wanted`."""
        first = next(iter(wanted), "")
        for place, tensors in self._dicts.items():
            if not any("_orig_mod." in key for key in wanted):  # torch.compile adds it.
                tensors = {key.replace("_orig_mod.", ""): value for key, value in tensors.items()}
            prefixes = [key.removesuffix(first) for key in tensors if key.endswith(f".{first}")]
            for prefix in ("", *prefixes):
                keys = [key for key in tensors if key.startswith(prefix)]
                yield _Weights(place, prefix, {k.removeprefix(prefix): tensors[k] for k in keys})

    def _note(self, fitting: list[_Weights], found: list[_Weights]) -> str:
        taken, *others = fitting
        kind = "EMA weights" if taken.is_ema else "weights"
        note = f"The model has the {kind} of {self._name}"
        note += f", from {taken.name!r}" if taken.name else ""
        note += f", and not {_listed([each.name for each in others])}." if others else "."
        prefixes = tuple(each.prefix for each in fitting if each.place == taken.place)
        keys = (key.replace("_orig_mod.", "") for key in self._dicts[taken.place])
        if unused := [key for key in keys if not key.startswith(prefixes)]:
            note += f" These have no place in the model, and are left out: {_listed(unused)}."
        if not taken.is_ema and (self._has_ema or any(each.is_ema for each in found)):
            note += " Its EMA weights are no state dict that fits the model."
        if self._image_settings:
            note += (
                f" It was trained with {self._image_settings}, which is not applied here. If the "
                "input in the description differs, pass size= and preprocess=."
            )
        return note


def _read(path: Path) -> Any:
    path.stat()  # A missing file gets the usual message.
    try:
        if path.suffix == ".safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        with _loading:
            names: Collection[str] = _USUAL_CLASSES
            if zipfile.is_zipfile(path):
                names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
            with torch.serialization.safe_globals([(_stand_in(name), name) for name in names]):
                return torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception as error:  # The unpickler has many ways to refuse.
        raise ValueError(
            f"{path} is not a file of weights that can be read without running its code, or it is "
            "cut short. Save one with torch.save(model.state_dict(), path)."
        ) from error


def _stand_in(name: str) -> type:
    """What is called in place of a class or function that a checkpoint names, and does nothing.

    torch fills only its own kinds of container, so most objects become one of those.
    """
    if name.startswith("numpy"):
        return _Ignored
    return _AsList if name == "collections.deque" else _AsDict


class _Ignored:
    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _AsDict:
    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


class _AsList:
    def __new__(cls, *arguments: object) -> Any:
        return []


def _image_settings(arguments: object) -> str:
    """In words, what a trainer's stored `arguments` say about the model's input."""
    stored = getattr(arguments, "__dict__", {})
    if isinstance(arguments, dict) and arguments:
        stored = arguments
    names = ("img_size", "input_size", "mean", "std", "crop_pct")
    return ", ".join(f"{name} {stored[name]}" for name in names if stored.get(name) is not None)


def _wrapped_networks(model: nn.Module) -> Iterator[nn.Module]:
    """`model`, and each module inside it that still holds all of its parameters."""
    count = len(list(model.parameters()))
    return (part for part in model.modules() if len(list(part.parameters())) == count)


def _dicts_of_tensors(content: Any, place: str, depth: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each dict within `content` that holds tensors by name, with the keys that lead to it."""
    if not isinstance(content, dict) or depth < 0:
        return
    named = {key: value for key, value in content.items() if isinstance(key, str)}
    tensors = {key: value for key, value in named.items() if isinstance(value, Tensor)}
    if tensors:
        kept = [key for key in named if key in tensors or key.endswith("_extra_state")]
        yield place, {key: named[key] for key in kept}
    for key, value in named.items():
        yield from _dicts_of_tensors(value, f"{place}.{key}" if place else key, depth - 1)


def _misfits(weights: _Weights, wanted: Mapping[str, Any]) -> list[str]:
    """In words, each way in which `weights` differ from the `wanted` state dict."""
    given = weights.tensors
    # Old checkpoints lack a batch norm's counter, which evaluation does not read.
    missing = [key for key in wanted if key not in given and "num_batches_tracked" not in key]
    extra = [key for key in given if key not in wanted]
    reshaped = [
        f"{key} is {tuple(given[key].shape)} and not {tuple(value.shape)}"
        for key, value in wanted.items()
        if key in given
        and isinstance(value, Tensor)
        and not nn.parameter.is_lazy(value)
        and given[key].shape != value.shape
    ]
    faults = {"are missing": missing, "have no place": extra, "have another shape": reshaped}
    return [f"{len(keys)} {fault} ({_listed(keys)})" for fault, keys in faults.items() if keys]


def _depth(key: str) -> int:
    """How deep in a model the head that `key` names lies."""
    match = _HEAD.search(key)
    return key.count(".", 0, match.end(1) if match else None)


def _listed(keys: list[str]) -> str:
    return ", ".join([*keys[:_KEYS_NAMED], "…"] if len(keys) > _KEYS_NAMED else keys)
