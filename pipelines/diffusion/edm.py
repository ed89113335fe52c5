"""Noise levels and preconditioning from Karras et al. 2022, "Elucidating the Design Space" (EDM)."""

from collections.abc import Callable

import torch
from torch import Tensor


def compute_karras_sigmas(steps: int, sigma_min: float, sigma_max: float, rho: float = 7.0) -> Tensor:
    """EDM Eq. 5: return `steps` noise levels descending from `sigma_max`, followed by 0."""
    ramp = torch.linspace(0, 1, steps)
    sigmas: Tensor = torch.lerp(torch.tensor(sigma_max ** (1 / rho)), torch.tensor(sigma_min ** (1 / rho)), ramp) ** rho
    return torch.cat([sigmas, sigmas.new_zeros(1)])


def apply_preconditioning(
    network: Callable[[Tensor, Tensor], Tensor], x: Tensor, sigma: Tensor, sigma_data: float
) -> Tensor:
    """EDM Eq. 7: denoise `x` with a `network` whose input and target both have unit variance."""
    c_in = (sigma**2 + sigma_data**2).rsqrt()
    c_skip, c_out = (sigma_data * c_in) ** 2, sigma * sigma_data * c_in
    return c_skip * x + c_out * network(c_in * x, sigma.log() / 4)


def compute_loss_weight(sigma: Tensor, sigma_data: float) -> Tensor:
    """EDM Eq. 8: return the weight that equalizes the initial loss across noise levels."""
    weight: Tensor = (sigma**2 + sigma_data**2) / (sigma * sigma_data) ** 2
    return weight
