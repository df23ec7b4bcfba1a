"""The CUDA solver: all values, classes and λ at once, in torch. It runs on any device.

It solves the problems of `solver_cpu`, in rounds. Each round takes, for every class that is not yet
solved, an active set of the features that are in use or most wanted. Accelerated proximal gradient
steps in float32 find the supports within it, and linear solves in float64 then make them exact.
The host waits for the device twice a round.
"""

import torch
from torch import Tensor

MAX_ROUNDS = 200

_DESCENT_STEPS, _NEWTON_STEPS = 60, 3
# After these rounds, what is left are weights too small for float32 to find.
_ROUNDS_IN_FLOAT32 = 8
_FEWEST_NEW_FEATURES = 96
_SOLVE_ELEMENTS = 2**24


def solve(
    gram: Tensor, cross: Tensor, l1: Tensor, l2: Tensor, tolerance: Tensor
) -> tuple[Tensor, Tensor]:
    """Weights (values, classes, k, d), and whether each converged (values, classes, k).

    Args:
        gram: (values, d, d).
        cross: (values, classes, d).
        l1, l2: (k,).
        tolerance: (values, d), the most by which each optimality condition may be off.
    """
    (values, classes, width), l1, l2 = cross.shape, l1[:, None], l2[:, None]
    weights = cross.new_zeros(values, classes, len(l1), width)
    for attempt in range(MAX_ROUNDS + 1):
        slope = cross[:, :, None] - (weights.flatten(1, 2) @ gram).view_as(weights) - l2 * weights
        violation = torch.where(weights == 0, slope.abs() - l1, (slope - l1 * weights.sign()).abs())
        converged = (violation <= tolerance[:, None, None]).all(3)
        value, label = (~converged.all(2)).nonzero().unbind(1)
        if len(value) == 0 or attempt == MAX_ROUNDS:
            break
        current = weights[value, label]
        in_use = (current != 0).any(1)
        used = int(in_use.sum(1).max())
        size = min(width, used + max(_FEWEST_NEW_FEATURES, used // 2))
        wanted = (violation[value, label] / tolerance[value, None].clamp(min=1e-300)).amax(1)
        active = wanted.masked_fill_(in_use, torch.inf).topk(size).indices
        dtype = torch.float32 if attempt < _ROUNDS_IN_FLOAT32 else torch.float64
        group = max(1, _SOLVE_ELEMENTS // (len(l1) * size**2))
        for part in (slice(first, first + group) for first in range(0, len(value), group)):
            rows, features = (value[part], label[part]), active[part]
            columns = features[:, None].expand(-1, len(l1), -1)
            start = current[part].gather(2, columns)
            found = _solve_on_active_sets(
                gram[rows[0][:, None, None], features[:, :, None], features[:, None]],
                cross[rows].gather(1, features)[:, None],
                l1,
                l2,
                start,
                dtype,
            )
            found = torch.where(converged[rows][..., None], start, found)
            weights[rows] = current[part].scatter(2, columns, found)
    return weights, converged


def _solve_on_active_sets(
    gram: Tensor, cross: Tensor, l1: Tensor, l2: Tensor, w: Tensor, dtype: torch.dtype
) -> Tensor:
    """Better weights than `w` (sets, k, m), for `gram` (sets, m, m) and `cross` (sets, 1, m)."""
    # With unit variances, features of any size fit into float32.
    variance = gram.diagonal(dim1=1, dim2=2)[:, None]
    spread = torch.where(variance > 0, variance, 1).sqrt()
    problem = gram / spread / spread.mT, cross / spread, l1 / spread, l2 / spread**2
    gram, cross, l1, l2 = (each.to(dtype) for each in problem)
    w = _descend(gram, cross, l1, l2, (w * spread).to(dtype)).double()
    for _ in range(_NEWTON_STEPS):
        w = _newton_step(*problem, w)
    return w / spread


def _descend(gram: Tensor, cross: Tensor, l1: Tensor, l2: Tensor, w: Tensor) -> Tensor:
    """FISTA, with each problem's momentum reset when it points uphill."""
    # Both norms bound the largest eigenvalue, so that every step descends.
    bound = torch.minimum(gram.norm(dim=(1, 2)), gram.abs().sum(2).amax(1))
    curvature = bound.clamp(min=1)[:, None, None]
    ahead, age = w, torch.zeros_like(w[..., :1])
    for _ in range(_DESCENT_STEPS):
        pull = torch.baddbmm(cross, ahead, gram, alpha=-1).addcmul_(curvature, ahead)
        new = (pull - pull.clamp(-l1, l1)) / (curvature + l2)
        move = new - w
        uphill = ((ahead - new) * move).sum(2, keepdim=True) > 0
        age = torch.where(uphill, 0, age + 1)
        ahead, w = new + age / (age + 3) * move, new
    return w


def _newton_step(gram: Tensor, cross: Tensor, l1: Tensor, l2: Tensor, w: Tensor) -> Tensor:
    """Step toward the optimum for the present signs, as far as the first weight to reach zero."""
    used = w != 0
    error = (cross - w @ gram - l2 * w - l1 * w.sign()) * used
    hessian = gram[:, None] * (used[..., None] & used[..., None, :])
    diagonal = hessian.diagonal(dim1=2, dim2=3)
    # The slight excess keeps copies of a feature from making the system singular.
    diagonal.copy_(torch.where(used, diagonal * (1 + 1e-12) + l2, 1))
    factor, failed = torch.linalg.cholesky_ex(hessian)
    step = torch.cholesky_solve(error[..., None], factor)[..., 0]
    step = torch.where(failed[..., None] == 0, step, 0)
    reach = torch.where(w * step < 0, -w / step, torch.inf)
    length = reach.amin(2, keepdim=True).clamp(max=1)
    return torch.where(reach <= length, 0, w + length * step)
