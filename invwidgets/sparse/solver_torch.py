"""The CUDA solver: all classes and all λ at once, in torch. It runs on any device.

It solves the problems of `solver_cpu`. Accelerated proximal gradient steps, one matrix product for
all problems, find each support. Batched linear solves on the supports then make them exact.
"""

import torch
from torch import Tensor

MAX_ROUNDS = 200

_DESCENT_STEPS = 50
_MOST_DROPS = 8
_SOLVE_ELEMENTS = 2**24


def solve(
    gram: Tensor,
    cross: Tensor,
    l1: Tensor,
    l2: Tensor,
    tolerance: Tensor,
    start: Tensor,
    rounds: int,
) -> tuple[Tensor, Tensor]:
    """Weights (classes, k, d) and whether each converged (classes, k); see `solver_cpu.solve`."""
    classes, rows = len(cross), len(l1)
    cross, weights = cross.repeat_interleave(rows, 0), start.repeat_interleave(rows, 0)
    l1, l2 = l1.repeat(classes)[:, None], l2.repeat(classes)[:, None]
    curvature = _curvature(gram)
    unsolved = torch.arange(len(weights), device=gram.device)
    for attempt in range(rounds + 1):
        problem = (gram, cross[unsolved], l1[unsolved], l2[unsolved])
        optimal = (_violation(*problem, weights[unsolved]) <= tolerance).all(1)
        unsolved = unsolved[~optimal]
        if len(unsolved) == 0 or attempt == rounds:
            break
        problem = (gram, cross[unsolved], l1[unsolved], l2[unsolved])
        weights[unsolved] = _finish(*problem, _descend(*problem, weights[unsolved], curvature))
    converged = torch.ones(len(weights), dtype=torch.bool, device=gram.device)
    converged[unsolved] = False
    return weights.view(classes, rows, -1), converged.view(classes, rows)


def _curvature(gram: Tensor) -> Tensor:
    """A diagonal (d,) that bounds `gram` from above, so that every step descends."""
    variance = torch.where(gram.diagonal() > 0, gram.diagonal(), 1)
    correlation = gram / variance.sqrt() / variance.sqrt()[:, None]
    # Both norms bound the largest eigenvalue.
    bound = torch.minimum(correlation.norm(), correlation.abs().sum(1).max())
    return variance * bound.clamp(min=1)


def _violation(gram: Tensor, cross: Tensor, l1: Tensor, l2: Tensor, w: Tensor) -> Tensor:
    """How far each weight (problems, d) is from its optimality condition."""
    slope = cross - w @ gram - l2 * w
    return torch.where(w == 0, slope.abs() - l1, (slope - l1 * w.sign()).abs())


def _descend(
    gram: Tensor, cross: Tensor, l1: Tensor, l2: Tensor, w: Tensor, curvature: Tensor
) -> Tensor:
    """FISTA, with each problem's momentum reset when it points uphill."""
    ahead, age = w, torch.zeros_like(l1)
    for _ in range(_DESCENT_STEPS):
        pull = torch.addmm(cross, ahead, gram, alpha=-1).addcmul_(curvature, ahead)
        new = (pull - pull.clamp(-l1, l1)) / (curvature + l2)
        move = new - w
        uphill = ((ahead - new) * move * curvature).sum(1, keepdim=True) > 0
        age = torch.where(uphill, 0, age + 1)
        ahead, w = new + age / (age + 3) * move, new
    return w


def _finish(gram: Tensor, cross: Tensor, l1: Tensor, l2: Tensor, w: Tensor) -> Tensor:
    """Step toward the optimum for the present signs, dropping weights that reach zero."""
    moving = torch.arange(len(w), device=w.device)
    for _ in range(_MOST_DROPS):
        size = int((w[moving] != 0).sum(1).max()) if len(moving) else 0
        if size == 0:
            break
        blocked = []
        for part in moving.split(max(1, _SOLVE_ELEMENTS // size**2)):
            w[part], stopped = _newton_step(gram, cross[part], l1[part], l2[part], w[part], size)
            blocked.append(part[stopped])
        moving = torch.cat(blocked)
    return w


def _newton_step(
    gram: Tensor, cross: Tensor, l1: Tensor, l2: Tensor, w: Tensor, size: int
) -> tuple[Tensor, Tensor]:
    """New weights, and which problems stopped short at a zero. Supports are padded to `size`."""
    support = w.abs().topk(size, dim=1).indices
    x = w.gather(1, support)
    used = x != 0
    error = ((cross - w @ gram).gather(1, support) - l2 * x - l1 * x.sign()) * used
    hessian = gram[support[:, :, None], support[:, None, :]] * (used[:, :, None] & used[:, None, :])
    diagonal = hessian.diagonal(dim1=1, dim2=2)
    # The slight excess keeps copies of a feature from making the system singular.
    diagonal.copy_(torch.where(used, diagonal * (1 + 1e-12) + l2, 1))
    factor, failed = torch.linalg.cholesky_ex(hessian)
    step = torch.cholesky_solve(error[:, :, None], factor)[:, :, 0]
    step = torch.where(failed[:, None] == 0, step, 0)
    reach = torch.where(x * step < 0, -x / step, torch.inf)
    length = reach.amin(1, keepdim=True).clamp(max=1)
    moved = torch.where(reach <= length, 0, x + length * step)
    return w.scatter(1, support, moved), length[:, 0] < 1
