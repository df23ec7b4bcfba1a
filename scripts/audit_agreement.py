"""Compares an audit that stops early with the full one, and plants a regression for it to find."""

import argparse
from functools import partial

import torch
from torch import Tensor, nn

import invwidgets as iw
from invwidgets.models.loading import load_model
from invwidgets.transforms.sweep import axis_of

_IMAGES = 2000


class WhitensGray(nn.Module):
    """A model that takes the gray of an occlusion for white. No photo has that exact gray."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        is_gray = (images == 0.5).all(1, keepdim=True)
        return self.model(torch.where(is_gray, 1, images))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="as for invwidgets audit, without a recipe")
    parser.add_argument("data", metavar="DATA")
    options = parser.parse_args()
    model = load_model(options.model, None)
    audit = partial(iw.audit, data=options.data, samples=_IMAGES, progress=False)
    early, full = audit(model, cache=False), audit(model, stop_early=False)
    changing = {sweep.name: axis_of(sweep).changing.sum() for sweep in iw.camera()}
    print("| Transform | Label | In full | Loss in full | Share of the full passes |")
    for name in full:
        share = early[name].passes / (_IMAGES * changing[name])
        labels = f"{early[name].label} | {full[name].label}"
        print(f"| {name} | {labels} | {100 * full[name].drop.max():.1f} | {share:.1%} |")
    print(early, full, sep="\n", flush=True)
    print(audit(WhitensGray(model), baseline=full))


if __name__ == "__main__":
    main()
