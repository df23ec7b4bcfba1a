import numpy as np
import torch

import invwidgets as iw

COUNT = 800
# Each row holds its class, how much of a nudge it can bear, and noise that tells rows apart.
LABELS = np.arange(COUNT) % 2
ROWS = np.column_stack([LABELS, np.random.default_rng(0).random(COUNT), np.zeros((COUNT, 3))])
DATA = ROWS.astype(np.float32), LABELS


def model_with(*weaknesses):
    """Wrong on the share of rows that each nudge's value times its weakness gives."""

    def model(rows):
        is_wrong = rows[:, 1] < rows[:, 2:] @ torch.tensor(weaknesses)
        return (2 * rows[:, :1] - 1) * (1 - 2 * is_wrong[:, None].float())

    return model


def nudge(column, values=(0, 0.25, 0.5, 1)):
    def nudged(rows, value):
        rows[:, 2 + column] = value
        return rows

    return iw.Sweep(nudged, values, "abc"[column], identity=0)


SUITE = [nudge(column) for column in range(3)]
OPTIONS = {"layout": "raw", "head_classes": [0, 1], "max_drop": 0.02, "progress": False}


def audit(model, data=DATA, sweeps=SUITE, baseline=None, **options):
    """An audit of raw rows, whose losses are known."""
    return iw.audit(model, data, sweeps, baseline, **OPTIONS | options)


def labels_of(answer):
    return dict(answer.table()[["transform", "label"]].to_numpy().tolist())
