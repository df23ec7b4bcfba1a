"""A whole built-in analysis against the same numbers from torch, scikit-learn and ckatorch."""

from functools import partial

import numpy as np
import torch
from torch import nn

import invwidgets as iw
from benchmarks import inputs, solvers
from benchmarks.similarity import pair_by_pair
from benchmarks.timing import race, report, seconds
from invwidgets.models.builtin import load_builtin
from invwidgets.validation import Array


def whole() -> None:
    """The defaults: 2,000 images and 31 rotations."""
    run = partial(iw.analyze, "no-augmentation", device="cpu", cache=False, progress=False)
    result = run()
    (ours,) = race(run, laps=3)
    found: dict[str, Array] = {}
    without_cka = seconds(lambda: found.update(_by_hand(result)))
    theirs = without_cka + seconds(lambda: found.update(cka=pair_by_pair(found["features"])))
    expected = {"matrix": result.matrix(), "cka": result.cka(), "flips": result.behavior.flip_rate}
    for name, numbers in expected.items():
        np.testing.assert_allclose(found[name], numbers, atol=1e-3, err_msg=name)
    np.testing.assert_allclose(found["transfer"], result.transfer(), atol=0.005)
    report("A whole built-in analysis", ours, "torch, enet_path and ckatorch", theirs)
    print(f"  ckatorch takes all but {without_cka:.3g} s of that")


@torch.no_grad()
def _by_hand(result: iw.Result) -> dict[str, Array]:
    """It is handed the images, the split and the λs, and leaves out the rest of a result."""
    pixels, labels = (each[result.indices] for each in inputs.images(3000))
    model, fitted = load_builtin("no-augmentation"), ~result.held_out
    body, sweep = nn.Sequential(*list(model.children())[:-1]), iw.rotation()
    batches = torch.from_numpy(pixels[:, None] / np.float32(255)).split(250)
    raw = torch.stack([torch.cat([body(sweep.fn(b, v)) for b in batches]) for v in sweep.values])
    chosen, spread = (
        model.get_submodule("head")(raw).argmax(2).numpy(),
        raw[15, fitted].double().std(0, False),
    )
    features = (raw.double() / spread[spread > 0].square().mean().sqrt()).numpy()
    weights = np.stack(
        [solvers.scikit_learn(z[fitted], labels[fitted], result.lambdas, 1e-6) for z in features]
    )
    flat = weights.reshape(31, -1, 128)
    inner = np.tensordot(flat @ np.cov(features[15, fitted].T, bias=True), flat, ((1, 2), (1, 2)))
    sizes = inner.diagonal() + inner.diagonal()[:, None]
    shares, last = np.bincount(labels[fitted]) / fitted.sum(), weights[:, -1]
    biases = shares - np.einsum("tcd,td->tc", last, features[:, fitted].mean(1))
    held_out, truth = features[:, ~fitted], labels[~fitted]
    scores = ((held_out @ w.T + b).argmax(2) for w, b in zip(last, biases, strict=True))
    return {
        "features": raw.numpy(),
        "matrix": np.sqrt(np.maximum(sizes - 2 * inner, 0) / sizes),
        "flips": (chosen != chosen[15]).mean(1),
        "transfer": np.array([(said == truth).mean(1) for said in scores]),
    }
