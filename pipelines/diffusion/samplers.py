"""Deterministic samplers. `denoise(x, sigma, step)` returns the denoised estimate; `sigmas` ends with 0."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor

Denoiser = Callable[[Tensor, float, int], Tensor]


def sample_euler(denoise: Denoiser, x: Tensor, sigmas: Sequence[float]) -> Tensor:
    """Euler steps on dx/dσ = (x − D(x; σ)) / σ (EDM Eq. 1 and 3)."""
    for step, (sigma, next_sigma) in enumerate(pairwise(sigmas)):
        x = _step_toward(denoise(x, sigma, step), x, next_sigma / sigma)
    return x


def sample_dpmpp_2m(denoise: Denoiser, x: Tensor, sigmas: Sequence[float]) -> Tensor:
    """DPM-Solver++(2M) (Lu et al. 2022, Algorithm 2): Euler steps on an estimate extrapolated from the previous one."""
    previous_estimate = None
    for step, (sigma, next_sigma) in enumerate(pairwise(sigmas)):
        target = estimate = denoise(x, sigma, step)
        if previous_estimate is not None and next_sigma > 0:
            ratio = math.log(sigmas[step - 1] / sigma) / math.log(sigma / next_sigma)
            target = estimate + (estimate - previous_estimate) / (2 * ratio)
        x, previous_estimate = _step_toward(target, x, next_sigma / sigma), estimate
    return x


def _step_toward(estimate: Tensor, x: Tensor, noise_fraction: float) -> Tensor:
    return estimate.lerp(x, noise_fraction) if noise_fraction else estimate


SAMPLERS = {"euler": sample_euler, "dpmpp_2m": sample_dpmpp_2m}
