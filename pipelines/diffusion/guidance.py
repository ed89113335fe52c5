"""Classifier-free guidance, and guides that correct a denoiser's estimate."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from torch import Tensor

from .samplers import Denoiser


class Step(NamedTuple):
    number: int
    total: int

    @property
    def fraction(self) -> float:
        """0 at the first step and 1 at the last. A single step counts as the first."""
        return self.number / max(self.total - 1, 1)


class Guide[Chunk](Protocol):
    @property
    def order(self) -> int:
        """Guides are applied in ascending order, regardless of their position in the list."""

    @property
    def changes_without_events(self) -> bool:
        """If this is false for all guides, the previous frame is repeated through windows without events."""

    def prepare(self, chunk: Chunk) -> None:
        """Called once before each chunk is sampled."""

    def correct(self, estimate: Tensor, sigma: float, step: Step) -> Tensor:
        """Return the corrected denoised estimate."""


def apply_classifier_free_guidance(
    conditional: Denoiser, unconditional: Denoiser, scale: float, sigma_range: tuple[float, float] = (0, math.inf)
) -> Denoiser:
    """Ho and Salimans 2022: extrapolate from the unconditional estimate by `scale`, for sigmas in `sigma_range`."""

    def denoise(x: Tensor, sigma: float, step: int) -> Tensor:
        estimate = conditional(x, sigma, step)
        is_active = sigma_range[0] <= sigma <= sigma_range[1]
        return unconditional(x, sigma, step).lerp(estimate, scale) if is_active else estimate

    return denoise


def apply_guides[Chunk](denoise: Denoiser, guides: Sequence[Guide[Chunk]], chunk: Chunk, steps: int) -> Denoiser:
    """Prepare `guides` for `chunk`, and return a denoiser that passes each estimate through them."""
    ordered = sorted(guides, key=lambda guide: guide.order)
    for guide in ordered:
        guide.prepare(chunk)

    def denoise_with_guides(x: Tensor, sigma: float, step: int) -> Tensor:
        estimate = denoise(x, sigma, step)
        for guide in ordered:
            estimate = guide.correct(estimate, sigma, Step(step, steps))
        return estimate

    return denoise_with_guides
