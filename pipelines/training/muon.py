"""Muon (Jordan et al. 2024) for convolution weights, which `torch.optim.Muon` does not support."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Bring every singular value near 1 by Newton-Schulz iteration."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if is_tall else matrix
    x = x / (x.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return x.T if is_tall else x


class Muon(torch.optim.Optimizer):
    """Orthogonalized Nesterov momentum, scaled to match the update magnitude of AdamW."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.95})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                if not self.state[weight]:
                    self.state[weight]["average"] = torch.zeros_like(weight)
                momentum = self.state[weight]["average"].lerp_(weight.grad, 1 - group["momentum"])
                direction = weight.grad.lerp(momentum, group["momentum"]).permute(0, 2, 3, 1)
                update = _orthogonalize(direction.flatten(1).to(self.dtype))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                scale = 0.2 * max(update.shape) ** 0.5
                weight.add_(update.reshape(direction.shape).permute(0, 3, 1, 2), alpha=-group["lr"] * scale)
