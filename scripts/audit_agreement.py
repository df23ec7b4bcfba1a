"""Compares an audit that stops early with the full one, and plants a regression for it to find."""

import argparse
from functools import partial

import torch
from torch import Tensor, nn

import invwidgets as iw
from invwidgets.models.loading import load_model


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
    audit = partial(iw.audit, data=options.data, samples=2000, progress=False)
    early, full = audit(model, cache=False), audit(model, stop_early=False)
    table = early.table().join(full.table().set_index("transform"), "transform", rsuffix="_full")
    changing = {sweep.name: (sweep.values != sweep.identity).sum() for sweep in iw.camera()}
    table["share"] = table.passes / (2000 * table["transform"].map(changing))
    print(table[["transform", "label", "label_full", "drop", "drop_full", "passes", "share"]])
    print(early, full, sep="\n", flush=True)
    print(audit(WhitensGray(model), baseline=full))


if __name__ == "__main__":
    main()
